// What was stopped in a period, and the entries that stop nothing.

import { get } from "./api.js";
import { byId, code, count, element, moment, quiet, sentence, table } from "./dom.js";
import { placeOf } from "./outcome.js";
import { PAGE_ROWS, pager } from "./pager.js";

/** @typedef {import("./outcome.js").Citation} Citation */
/** @typedef {Record<(typeof COLUMNS)[number]["key"], number>} Counts */
/** @typedef {Counts & { name: string }} Row */
/** @typedef {{ lists: Row[], fields: Row[], top_entries: (Counts & Citation)[] }} Tables */
/** @typedef {Citation & { last_hit: string | null, unused_since: string }} Unused */

const COLUMNS = /** @type {const} */ ([
  { key: "blocked", title: "Blocked", tone: "bad" },
  { key: "tagged", title: "Tagged", tone: "warn" },
  { key: "dry_run", title: "Logged only", tone: "plain" },
  { key: "lookups", title: "Look-ups", tone: "passed" },
]);

const reportPeriod = byId("report-period", HTMLSelectElement);

/** @param {string[]} notes */
const drawNotes = (notes) => notes.map((note) => quiet(...sentence(note)));

/** @param {Counts & Tables & { notes: string[] }} report */
function drawReport(report) {
  const columns = COLUMNS.filter(({ key }) => key === "blocked" || report[key] > 0);
  const totals = columns.map(({ key, title, tone }) => {
    const number = element("strong", {}, count(report[key]));
    return element("li", { className: tone }, number, ` ${title.toLowerCase()}`);
  });
  /**
   * @template {Counts} T
   * @param {string} title
   * @param {T[]} rows
   * @param {(row: T) => import("./dom.js").Child} name
   */
  const countsTable = (title, rows, name) => {
    const cells = rows.map((row) => [name(row), ...columns.map(({ key }) => count(row[key]))]);
    return rows.length > 0 && table([title, ...columns.map((column) => column.title)], cells, "");
  };
  return [
    element("ul", { className: "totals" }, ...totals),
    countsTable("List", report.lists, ({ name }) => name),
    countsTable("Field", report.fields, ({ name }) => name),
    countsTable("Top entries", report.top_entries, (top) =>
      element("div", {}, code(top.entry), quiet(placeOf(top))),
    ),
    ...drawNotes(report.notes),
  ];
}

const reportPage = pager(byId("report-tables", HTMLElement), "", async () => {
  /** @type {Parameters<typeof drawReport>[0]} */
  const report = await get("v1/report", { since: reportPeriod.value });
  return { rows: 0, next: null, total: null, draw: () => drawReport(report) };
});

/** @param {Unused} unused */
function unusedRow(unused) {
  const { entry, last_hit, unused_since } = unused;
  return [code(entry), placeOf(unused), last_hit ? moment(last_hit) : "none", moment(unused_since)];
}

const unusedPages = pager(byId("unused-rows", HTMLElement), "unused entries", async (offset) => {
  const since = byId("unused-period", HTMLSelectElement).value;
  /** @type {{ entries: Unused[], next: number | null, total: number, notes: string[] }} */
  const { entries, next, total, notes } = await get("v1/unused", {
    since,
    limit: PAGE_ROWS,
    offset,
  });
  const headings = ["Entry", "List", "Last hit", "Unused since"];
  const draw = () => [
    ...drawNotes(notes),
    table(headings, entries.map(unusedRow), "No entry has been unused for so long."),
  ];
  return { rows: entries.length, next, total, draw };
});

export const loadReport = reportPage.reload;

reportPeriod.addEventListener("change", loadReport);
byId("unused", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  unusedPages.first();
});
