// A table that is loaded a page at a time, with a count and buttons to turn the page.

import { loader } from "./api.js";
import { button, count, element, errorText, quiet, sentence, show } from "./dom.js";

export const PAGE_ROWS = 25;

/** @typedef {string | number | null} Cursor Where a page starts. Null for the first. */
/**
 * @typedef {object} Page
 * @property {() => import("./dom.js").Child[]} draw
 * @property {number} rows
 * @property {Cursor} next Null on the last page.
 * @property {number | null} total Null if it is not known.
 */

/**
 * @param {HTMLElement} place
 * @param {string} noun What the rows are, in the plural.
 * @param {(cursor: Cursor) => Promise<Page>} fetchPage
 */
export function pager(place, noun, fetchPage) {
  /** The pages before the one that is shown. @type {Page[]} */
  let before = [];
  /** @type {Page | null} */
  let shown = null;
  let wanted = before;

  /** @param {Page[]} pages */
  const rowsOf = (pages) => pages.reduce((sum, page) => sum + page.rows, 0);

  const loadWanted = loader(
    () => fetchPage(wanted.at(-1)?.next ?? null),
    (page) => {
      [before, shown] = [wanted, page];
      draw();
    },
  );

  /** @param {Page[]} pages Those before the one to show. */
  function turnTo(pages) {
    wanted = pages;
    return loadWanted().catch((error) => {
      show(place, element("p", { className: "message bad" }, ...sentence(errorText(error))));
    });
  }

  /** @param {Page} page */
  function footer(page) {
    const [first, last] = [rowsOf(before) + 1, rowsOf(before) + page.rows];
    const total = page.total ?? (page.next === null ? last : null);
    const range = `${count(first)} to ${count(last)} of ${total === null ? "more" : count(total)}`;
    const previous = button("Previous", `page of ${noun}`, () => turnTo(before.slice(0, -1)));
    const next = button("Next", `page of ${noun}`, () => turnTo([...before, page]));
    previous.disabled = before.length === 0;
    next.disabled = page.next === null;
    const buttons = element("div", { className: "buttons" }, previous, next);
    const hasOthers = before.length > 0 || page.next !== null;
    return element(
      "div",
      { className: "heading pager" },
      quiet(page.rows > 0 && `${range} ${noun}`),
      hasOthers && buttons,
    );
  }

  function draw() {
    if (shown) show(place, ...shown.draw(), footer(shown));
  }

  return {
    draw,
    first: () => turnTo([]),
    reload: () => turnTo(wanted),
  };
}
