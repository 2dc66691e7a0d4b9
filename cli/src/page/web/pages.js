// How full the heap's resident pages are, and whose blocks keep the sparse ones.

import { amount, label, share, size, TYPE, words } from "./columns.js";
import { card, figures, h, legend, note } from "./dom.js";
import { report } from "./source.js";
import { treeTable } from "./table.js";
import { bytes, counted, percent } from "./text.js";
import { grow } from "./tree.js";

/**
 * @typedef {{id: string, bytes: number, taken_bytes: number, pinned_bytes: number}} Cell
 * @typedef {import("./source.js").Listing & {bytes: number, pinned_bytes: number,
 *   empty_bytes: number, knows_residence: boolean, cells: Cell[]}} Pages
 */

export async function pages() {
  /** @type {Pages} */
  const it = await report("pages");
  const keys = legend([
    ["heap", "Full"],
    ["pinned", "Pinned by a few survivors"],
    ["line", "Empty"],
  ]);
  const columns = [
    words("Site", "name", label),
    TYPE,
    share("Pinned", "pinned_bytes", it.bytes),
    size("Trapped", "trapped_bytes"),
    amount("Survivors", "live_blocks"),
    size("Their size", "live_bytes"),
  ];
  const scale = note(`In address order. Each square is ${bytes(it.cells[0]?.bytes ?? 0)}.`);
  return [
    figures([
      ["Heap pages", bytes(it.bytes), counted(it.bytes / 4096, "page")],
      ["Pinned", bytes(it.pinned_bytes), percent(it.pinned_bytes, it.bytes)],
      ["Empty", bytes(it.empty_bytes), percent(it.empty_bytes, it.bytes)],
    ]),
    !it.knows_residence &&
      note("The snapshot does not say which pages are resident: these have blocks."),
    card("Page map", keys, h("div.pages", {}, ...it.cells.map(square)), scale),
    card(
      "Survivors on sparse pages",
      null,
      treeTable(grow(it.rows).roots, columns, "pinned_bytes"),
    ),
  ];
}

/** @param {Cell} cell */
function square(cell) {
  const [full, pinned] = [cell.taken_bytes, cell.pinned_bytes].map((it) => percent(it, cell.bytes));
  const title = `${cell.id}: ${full} full, ${pinned} pinned`;
  return h("i", { title, style: `--full:${full};--part:${pinned}` });
}
