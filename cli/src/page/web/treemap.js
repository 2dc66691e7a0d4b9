// Nested tiles whose areas are what each holder retains.

import { h, sized } from "./dom.js";
import { bytes, shortened } from "./text.js";
import { matcher } from "./tree.js";

/** @typedef {import("./tree.js").Branch} Branch */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */

const HUES = [250, 55, 165, 305, 205, 15, 125, 90];
const TITLE = 22;
const EDGE = 3;
const LEAST_AREA = 40;

/**
 * @param {Branch[]} roots
 * @param {(branch: Branch) => string | undefined} link
 * @param {string} search
 */
export function treemap(roots, link, search) {
  const matches = matcher(search);

  /** @type {(branch: Branch, box: Box, hue: number, level: number) => HTMLElement[]} */
  function tiles(branch, { x, y, width, height }, hue, level) {
    const { name, path, type } = branch.row;
    const style = `left:${x}px;top:${y}px;width:${width}px;height:${height}px;--hue:${hue};--level:${Math.min(level, 4)}`;
    const size = bytes(sizeOf(branch));
    const title = [path ?? name, type, size].filter(Boolean).join(" · ");
    const tag = matches(branch.row) ? "a.tile" : "a.tile.dim";
    const tile = h(tag, { href: link(branch), style, title, tabindex: level > 0 && -1 });
    if (width < 40 || height < TITLE) return [tile];
    tile.append(h("b", {}, shortened(name)), " ", size, h("small", {}, type && shortened(type)));
    if (height < 2 * TITLE) return [tile];
    const inner = {
      x: x + EDGE,
      y: y + TITLE,
      width: width - 2 * EDGE,
      height: height - TITLE - EDGE,
    };
    const beneath = squarified(branch.children, sizeOf(branch), inner);
    const shade = (/** @type {number} */ index) =>
      roots.length + level === 1 ? hueOf(index) : hue;
    return [
      tile,
      ...beneath.flatMap(([it, box], index) => tiles(it, box, shade(index), level + 1)),
    ];
  }

  const whole = roots.reduce((sum, root) => sum + sizeOf(root), 0);
  return sized(h("div.treemap"), (width, height) =>
    squarified(roots, whole, { x: 0, y: 0, width, height }).flatMap(([root, box], index) =>
      tiles(root, box, hueOf(index), 0),
    ),
  );
}

/** @param {Branch} branch */
function sizeOf(branch) {
  return branch.row.retained_bytes ?? 0;
}

/** @param {number} index */
function hueOf(index) {
  return HUES[index % HUES.length] ?? 0;
}

/**
 * Lays strips along the shorter side of what room is left, and ends each where one more tile would
 * make them less square. What the branches lack of `whole` stays empty.
 * @param {Branch[]} branches
 * @param {number} whole
 * @param {Box} box
 */
function squarified(branches, whole, { x, y, width, height }) {
  const scale = (width * height) / whole;
  const area = (/** @type {Branch | undefined} */ it) => (it ? sizeOf(it) * scale : 0);
  const rest = branches.filter((it) => area(it) >= LEAST_AREA).sort((a, b) => area(b) - area(a));
  /** @type {[Branch, Box][]} */
  const placed = [];
  while (rest.length > 0) {
    const [isUpright, side] = [width >= height, Math.min(width, height)];
    /** @type {(sum: number, least: number) => number} */
    const worst = (sum, least) =>
      Math.max(area(rest[0]) * (side / sum) ** 2, (sum / side) ** 2 / least);
    let [length, sum] = [1, area(rest[0])];
    for (; length < rest.length; length++) {
      const next = area(rest[length]);
      if (worst(sum + next, next) > worst(sum, area(rest[length - 1]))) break;
      sum += next;
    }
    const across = sum / side;
    let start = 0;
    for (const branch of rest.splice(0, length)) {
      const along = area(branch) / across;
      const upright = { x, y: y + start, width: across, height: along };
      placed.push([
        branch,
        isUpright ? upright : { x: x + start, y, width: along, height: across },
      ]);
      start += along;
    }
    if (isUpright) [x, width] = [x + across, width - across];
    else [y, height] = [y + across, height - across];
  }
  return placed;
}
