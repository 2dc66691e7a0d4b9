// Tables: trees that are searched and sorted here, and pages of what the server has sorted.

import { button, h, note } from "./dom.js";
import { amended, parameters } from "./route.js";
import { count } from "./text.js";
import { matcher } from "./tree.js";

/** @typedef {import("./columns.js").Column} Column */
/** @typedef {import("./source.js").Row} Row */
/** @typedef {import("./tree.js").Branch} Branch */
/** @typedef {{key: keyof Row, isUp: boolean}} Order */

const LINES_AT_ONCE = 100;

/**
 * What the user has opened or closed.
 * @type {WeakMap<Branch, boolean>}
 */
const toggled = new WeakMap();

/**
 * @param {Branch[]} roots
 * @param {Column[]} columns The first has the tree.
 * @param {keyof Row} key What to sort by, unless the address says.
 * @param {(row: Row) => boolean} startsOpen
 */
export function treeTable(roots, columns, key, startsOpen = () => false) {
  const order = orderOf(columns, key);
  const search = parameters().q?.trim();
  const { found, leading } = searched(roots, search);
  if (roots.length === 0 || (search && found.size === 0)) {
    return note(search ? `Nothing here matches “${search}”.` : "There are none.");
  }
  const isTree = roots.some((root) => root.children.length > 0);
  const opened = search ? new WeakMap() : toggled;
  const isOpen = (/** @type {Branch} */ it) =>
    opened.get(it) ?? (search ? leading.has(it) : startsOpen(it.row));
  const [body, footer] = [h("tbody"), h("footer")];
  let limit = LINES_AT_ONCE;

  /** @type {(siblings: Branch[], depth: number, isFound: boolean) => Generator<HTMLElement>} */
  function* lines(siblings, depth, isFound) {
    const shown = siblings.filter((it) => isFound || found.has(it) || leading.has(it));
    for (const branch of shown.sort((a, b) => compare(a.row, b.row, order))) {
      yield isTree ? treeLine(branch, depth) : line(branch.row, columns);
      if (isOpen(branch)) yield* lines(branch.children, depth + 1, isFound || found.has(branch));
    }
  }

  /** @type {(branch: Branch, depth: number) => HTMLElement} */
  function treeLine(branch, depth) {
    const attributes = { tabindex: -1, "aria-label": "Open or close" };
    const twisty = button("button.twisty", attributes, "", () => {
      const place = [...body.children].indexOf(element);
      opened.set(branch, !isOpen(branch));
      draw(place);
    });
    twisty.style.marginLeft = `${Math.min(depth, 24) * 16}px`;
    const element = line(branch.row, columns);
    const cell = element.firstElementChild;
    cell?.replaceChildren(h("div.cell", {}, twisty, h("div", {}, ...cell.childNodes)));
    element.ariaLevel = `${depth + 1}`;
    if (branch.children.length > 0) element.ariaExpanded = `${isOpen(branch)}`;
    return element;
  }

  /** @param {number} [focused] */
  function draw(focused) {
    const shown = [];
    for (const element of lines(roots, 0, !search)) if (shown.push(element) > limit) break;
    const more = button("button.button", {}, "Show more", () => {
      limit += LINES_AT_ONCE;
      draw(limit - LINES_AT_ONCE);
    });
    footer.replaceChildren(...(shown.length > limit ? [more] : []));
    body.replaceChildren(...shown.slice(0, limit));
    shown[0]?.setAttribute("tabindex", "0");
    if (focused !== undefined) shown[focused]?.focus();
  }

  draw();
  return frame(columns, order, body, footer, isTree ? "treegrid" : "grid");
}

/**
 * @param {import("./source.js").Page} page
 * @param {Column[]} columns
 * @param {string} parameter The one that has the page's number.
 * @param {keyof Row} [key] What the server sorts by, if it can be asked for another order.
 */
export function pagedTable({ rows, count: all, first, page_rows }, columns, parameter, key) {
  if (all === 0) return note("There are none.");
  const body = h("tbody", {}, ...rows.map((row) => line(row, columns)));
  body.firstElementChild?.setAttribute("tabindex", "0");
  /** @type {(text: string, by: number, isThere: boolean) => HTMLElement} */
  const turn = (text, by, isThere) => {
    const href = isThere && amended({ [parameter]: first / page_rows + by || undefined });
    return h("a.button", { href, "data-focus": `${parameter} ${text}` }, text);
  };
  const last = first + rows.length;
  const range = h("span.faint", {}, `${count(first + 1)} to ${count(last)} of ${count(all)}`);
  const pager = [turn("Previous", -1, first > 0), range, turn("Next", 1, last < all)];
  const footer = h("footer", {}, ...(all > page_rows ? pager : []));
  return frame(columns, key && orderOf(columns, key), body, footer, "grid");
}

/** @type {(columns: Column[], key: keyof Row) => Order} */
function orderOf(columns, key) {
  const { sort, order } = parameters();
  const chosen = columns.find((column) => sort && column.key === sort)?.key;
  return { key: chosen ?? key, isUp: chosen !== undefined && order === "up" };
}

/**
 * Changes go by their size, up or down. The sum of what was left out is always last.
 * @type {(a: Row, b: Row, order: Order) => number}
 */
function compare(a, b, { key, isUp }) {
  const [x, y] = [a[key], b[key]];
  const rising =
    typeof x === "string" || typeof y === "string"
      ? `${x ?? ""}`.localeCompare(`${y ?? ""}`)
      : Math.abs(Number(x ?? 0)) - Math.abs(Number(y ?? 0));
  return Number(a.is_rest ?? 0) - Number(b.is_rest ?? 0) || (isUp ? rising : -rising);
}

/**
 * The branches that match, and those that lead to them.
 * @param {Branch[]} roots
 * @param {string | undefined} search
 */
function searched(roots, search) {
  const [found, leading] = [new Set(), new Set()];
  const matches = matcher(search ?? "");
  /** @type {(branch: Branch) => boolean} */
  const visit = (branch) => {
    if (matches(branch.row)) found.add(branch);
    else if (branch.children.filter(visit).length > 0) leading.add(branch);
    return found.has(branch) || leading.has(branch);
  };
  if (search) roots.forEach(visit);
  return { found, leading };
}

/** @type {(row: Row, columns: Column[]) => HTMLElement} */
function line(row, columns) {
  const cells = columns.map((it) => h(it.isFigure ? "td.figure" : "td.words", {}, it.cell(row)));
  return h(row.is_rest ? "tr.faint" : "tr", { tabindex: -1 }, ...cells);
}

/**
 * @param {Column[]} columns
 * @param {Order | undefined} order
 * @param {HTMLElement} body
 * @param {HTMLElement} footer
 * @param {string} role
 */
function frame(columns, order, body, footer, role) {
  const headings = columns.map(({ heading, key, isFigure }) => {
    const isSorted = order !== undefined && key === order.key;
    const goesUp = isSorted ? !order.isUp : !isFigure;
    const href = amended({ sort: key, order: goesUp ? "up" : undefined, page: undefined });
    const text = order && key ? h("a", { href, "data-focus": `sort ${key}` }, heading) : heading;
    const sorted = isSorted && (order.isUp ? "ascending" : "descending");
    return h(isFigure ? "th.figure" : "th", { "aria-sort": sorted }, text);
  });
  body.addEventListener("keydown", steer);
  const table = h("table", { role }, h("thead", {}, h("tr", {}, ...headings)), body);
  return h("div", {}, h("div.scroll", {}, table), footer);
}

/** @param {KeyboardEvent} event */
function steer(event) {
  const row = event.target;
  if (!(row instanceof HTMLTableRowElement) || event.altKey || event.metaKey) return;
  const twisty = row.querySelector("button");
  let parent = row.previousElementSibling;
  while (parent && Number(parent.ariaLevel) >= Number(row.ariaLevel)) {
    parent = parent.previousElementSibling;
  }
  const target = {
    ArrowDown: row.nextElementSibling,
    ArrowUp: row.previousElementSibling,
    ArrowRight: row.ariaExpanded === "false" ? twisty : row.nextElementSibling,
    ArrowLeft: row.ariaExpanded === "true" ? twisty : parent,
    Home: row.parentElement?.firstElementChild,
    End: row.parentElement?.lastElementChild,
    Enter: row.querySelector("a") ?? (row.ariaExpanded && twisty),
  }[event.key];
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  if (target instanceof HTMLTableRowElement) target.focus();
  else target.click();
}

/**
 * Links that choose among the values of a parameter.
 * @param {string} parameter
 * @param {Record<string, string>} labels By value. The first is the default.
 * @returns {[chosen: string, links: HTMLElement]}
 */
export function choice(parameter, labels) {
  const values = Object.keys(labels);
  const chosen = values.find((value) => value === parameters()[parameter]) ?? values[0] ?? "";
  const links = values.map((value) => {
    const href = amended({ [parameter]: value, sort: undefined, frame: undefined });
    const attributes = { href, "aria-current": value === chosen, "data-focus": value };
    return h("a", attributes, labels[value]);
  });
  return [chosen, h("nav.choice", {}, ...links)];
}
