// Allocation stacks from the outermost function down, each frame as wide as its bytes.

import { h, note } from "./dom.js";
import { amended, parameters } from "./route.js";
import { bytes, percent, shortened } from "./text.js";
import { grow, lineage, matcher } from "./tree.js";

/** @typedef {import("./tree.js").Branch} Branch */

const LINE = 22;
const NARROWEST_PERCENT = 0.2;

/** @param {import("./source.js").Row[]} rows */
export function flame(rows) {
  const { frame = 0, q = "" } = parameters();
  const [{ all }, matches] = [grow(rows), matcher(q)];
  const focus = all[Number(frame)] ?? all[0];
  const zoomed = focus?.row.bytes;
  if (!focus || !zoomed) return note("There are no such bytes.");

  /** @type {[branch: Branch, left: number, width: number][]} */
  const placed = lineage(focus.parent).map((above) => [above, 0, 100]);
  /** @type {typeof placed} */
  const pending = [[focus, 0, 100]];
  for (let next = pending.pop(); next; next = pending.pop()) {
    placed.push(next);
    let left = next[1];
    for (const child of next[0].children) {
      const width = (100 * (child.row.bytes ?? 0)) / zoomed;
      if (width >= NARROWEST_PERCENT) pending.push([child, left, width]);
      left += width;
    }
  }

  let deepest = 0;
  const frames = placed.map(([{ row, index }, left, width]) => {
    const { name, depth = 0, bytes: size = 0 } = row;
    deepest = Math.max(deepest, depth);
    const style = `left:${left}%;width:${width}%;top:${depth * LINE}px;height:${LINE}px;--level:1;--hue:${hueOf(name)}`;
    const title = `${name} · ${bytes(size)} · ${percent(size, rows[0]?.bytes ?? 0)}`;
    const isDim = q ? !matches(row) : depth < (focus.row.depth ?? 0);
    const href = amended({ frame: index || undefined });
    const text = width > 2 ? [h("b", {}, shortened(name)), ` ${bytes(size)}`] : [];
    const attributes = { href, style, title, "data-focus": `frame ${index}` };
    return h(isDim ? "a.tile.dim" : "a.tile", attributes, ...text);
  });
  return h("div.flame", {}, h("div", { style: `height:${(deepest + 1) * LINE}px` }, ...frames));
}

/**
 * A function is warm, and has the same colour wherever it is.
 * @param {string} name
 */
function hueOf(name) {
  return 20 + [...name.slice(-40)].reduce((hash, it) => (hash * 31 + it.charCodeAt(0)) % 71, 0);
}
