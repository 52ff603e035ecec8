// The stored hits.

import { get } from "./api.js";
import { badge, button, byId, code, element, moment, quiet, sentence, table } from "./dom.js";
import { explain } from "./explain.js";
import { ACTIONS, placeOf } from "./outcome.js";
import { PAGE_ROWS, pager } from "./pager.js";

/**
 * @typedef {object} Finding
 * @property {string} at
 * @property {string} field
 * @property {string} address The value, of any field.
 * @property {string | null} matched
 * @property {string} found_in
 * @property {string | null} recipient
 * @property {string | null} client
 * @property {import("./outcome.js").Action} action
 * @property {string} outcome
 * @property {import("./outcome.js").Citation | null} by
 * @property {string} protocol
 * @property {string} reference
 */
/** @typedef {Finding & import("./outcome.js").Citation} Hit */
/** @typedef {{ hits: Hit[], next: string | null, total: number | null, notes: string[] }} Hits */

/** @type {Record<string, [import("./dom.js").Tone, string] | undefined>} */
const OUTCOMES = {
  allowed: ["good", "Allowed"],
  stopped: ["good", "Passed by DUNNO"],
  "exempt-authenticated": ["plain", "Exempt: logged in"],
  "exempt-network": ["plain", "Exempt network"],
  "exempt-recipient": ["plain", "Exempt recipient"],
  "logged-only": ["plain", "Only logged"],
  outweighed: ["plain", "Also matched"],
  "awaiting-headers": ["plain", "Decided later"],
  "not-split": ["warn", "Recipients differ"],
  uncertain: ["warn", "Uncertain"],
};
/** The other protocols only look a value up, and what becomes of the mail is not known. */
const MAIL_PROTOCOLS = ["milter", "policy"];

const search = byId("hits-search", HTMLInputElement);

/** @param {Hit} hit */
function result({ action, outcome, protocol }) {
  if (outcome !== "applied") return badge(...(OUTCOMES[outcome] ?? ["plain", outcome]));
  if (MAIL_PROTOCOLS.includes(protocol)) return badge(...ACTIONS[action]);
  return badge(ACTIONS[action][0], `Answered “${action}”`);
}

/** @param {Hit} hit */
function row(hit) {
  const { field, address, matched, found_in, protocol, client, recipient, reference, by } = hit;
  const place = field === "sender" ? found_in : field;
  const doubt = found_in === "reverse-dns" && "name not confirmed";
  const from = client && client !== address && `from ${client}`;
  const details = [place, doubt, protocol, from].filter(Boolean).join(" · ");
  const askWhy = () => {
    location.hash = "overview";
    dispatchEvent(new Event("hashchange"));
    explain(`ref ${reference}${recipient ? ` to ${recipient.split(",")[0]}` : ""}`);
  };
  const part = matched ? [" · at ", code(matched)] : [];
  return [
    element("div", {}, moment(hit.at), quiet(reference)),
    element("div", {}, code(address), quiet(details, ...part)),
    recipient && code(recipient),
    element("div", {}, result(hit), by && quiet("by ", code(by.entry))),
    element("div", {}, code(hit.entry), quiet(placeOf(hit))),
    button("Why?", `${address}, reference ${reference}`, askWhy),
  ];
}

/** The count for the present search. Counting reads the whole history, so it is done once.
 * @type {Promise<number | null> | null} */
let counting = null;
/** @type {number | null} */
let total = null;
let newest = "";

const pages = pager(byId("hit-rows", HTMLElement), "hits", async (after) => {
  /** @type {Hits} */
  const { hits, next, notes } = await get("v1/hits", {
    search: search.value.trim(),
    limit: PAGE_ROWS,
    after,
  });
  const top = JSON.stringify([search.value, hits[0]]);
  if (after === null && top !== newest) [newest, total, counting] = [top, null, null];
  if (next !== null) counting ??= countHits();
  const headings = ["Time", "Match", "Recipient", "Result", "Entry", ""];
  const ifEmpty = search.value ? "No hit matches." : "No hit is kept yet.";
  const unfinished = "Nothing in this part of the history; the next page searches on.";
  return {
    rows: hits.length,
    next,
    get total() {
      return total;
    },
    draw: () => [
      table(headings, hits.map(row), next === null ? ifEmpty : unfinished),
      ...notes.map((note) => quiet(...sentence(note))),
    ],
  };
});

async function countHits() {
  const top = newest;
  /** @type {Hits | null} */
  const all = await get("v1/hits", { search: search.value.trim(), limit: 1, total: true }).catch(
    () => null,
  );
  if (top === newest) total = all?.total ?? null;
  pages.draw();
  return total;
}

export const loadHits = pages.reload;

/** New hits come in by themselves only while all fit on one page, so that no row runs away. */
export function refreshHits() {
  if (search.value === "" && counting === null) return pages.reload();
}

search.addEventListener("input", pages.first);
