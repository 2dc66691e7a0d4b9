// Zooms the flame graph to the frame that is clicked, and marks the frames that are searched for.

/** @typedef {{element: Element, name: string, y: number, start: number, size: number}} Frame */

/** @type {Frame[]} Depth first, and so in the order of their starts. */
const stackFrames = Array.from(document.querySelectorAll("#frames svg"), (element) => ({
  element,
  name: element.querySelector("text")?.textContent ?? "",
  y: Number(element.getAttribute("y")),
  start: Number(element.getAttribute("data-start")),
  size: Number(element.getAttribute("data-size")),
}));

/** @param {Frame} focus */
function zoom(focus) {
  for (const { element, y, start, size } of stackFrames) {
    const left = Math.max(start - focus.start, 0);
    const right = Math.min(start + size - focus.start, focus.size);
    element.setAttribute("x", `${(100 * left) / focus.size}%`);
    element.setAttribute("width", `${(100 * Math.max(right - left, 0)) / focus.size}%`);
    element.classList.toggle("above", y < focus.y);
  }
}

/**
 * Returns the share of the whole that lies in the frames that were found.
 * @param {string} text
 */
function mark(text) {
  let found = 0;
  let end = 0;
  for (const { element, name, start, size } of stackFrames) {
    const isFound = text !== "" && name.toLowerCase().includes(text.toLowerCase());
    element.classList.toggle("found", isFound);
    if (isFound && start >= end) {
      found += size;
      end = start + size;
    }
  }
  return found / (stackFrames[0]?.size ?? 1);
}

for (const frame of stackFrames) {
  frame.element.addEventListener("click", () => zoom(frame));
}

const searchButton = document.querySelector("#search");
searchButton?.addEventListener("click", () => {
  const text = prompt("Mark the frames whose names contain")?.trim() ?? "";
  const percent = (100 * mark(text)).toFixed(1);
  searchButton.textContent = text === "" ? "Search" : `${percent}% in "${text}"`;
});
