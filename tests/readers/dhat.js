// node dhat.js VIEWER FILE: loads a file in Valgrind's dh_view.js, and prints the text of its page
// in each of the orders that it offers.

import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";

/** As much of a DOM element as the viewer uses. */
class Element {
  /** @type {Element[]} */
  childNodes = [];
  /** @type {Element | undefined} */
  parentNode;
  classList = { add() {} };
  selectedIndex = 0;

  constructor(textContent = "") {
    this.textContent = textContent;
  }

  /** @param {Element} child */
  appendChild(child) {
    child.parentNode = this;
    this.childNodes.push(child);
  }

  /**
   * @param {Element} child
   * @param {Element} old
   */
  replaceChild(child, old) {
    child.parentNode = this;
    this.childNodes[this.childNodes.indexOf(old)] = child;
  }

  cloneNode() {
    return new Element();
  }

  /** @returns {string} */
  get text() {
    return this.textContent + this.childNodes.map((child) => child.text).join("");
  }
}

class FileReader {
  /** @param {{target: {result: string}}} _event */
  onload(_event) {}

  /** @param {{name: string}} file */
  readAsText(file) {
    this.onload({ target: { result: readFileSync(file.name, "utf8") } });
  }
}

const document = {
  body: new Element(),
  location: { search: "" },
  createElement: () => new Element(),
  createTextNode: (/** @type {string} */ text) => new Element(text),
};

const [viewer = "", name] = process.argv.slice(2);
const user = `
  onLoad();
  gInput.files = [{ name }];
  gInput.onchange();
  for (const [index, option] of gSelect.childNodes.entries()) {
    if (option.disabled) continue;
    gSelect.selectedIndex = index;
    gSelect.onchange();
    console.log(gMainDiv.text);
  }`;
const globals = { console, document, FileReader, name, performance, URLSearchParams };
runInNewContext(readFileSync(viewer, "utf8") + user, globals);
