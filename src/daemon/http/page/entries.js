// Live entries: adding, listing, removing, and their history.

import { Dangerous, events, loader, request } from "./api.js";
import {
  attempt,
  badge,
  button,
  byId,
  code,
  count,
  element,
  moment,
  onSubmit,
  quiet,
  say,
  show,
  table,
} from "./dom.js";

/** @typedef {{ entry: string, note?: string, expires?: string | null, by: string }} Stored */
/** @typedef {Stored & { as: "block" | "allow" | null, added: string, final?: boolean }} Entry */
/** @typedef {Stored & { at: string, deed: string, more: number }} Change */
/** @typedef {"added" | "updated" | "unchanged" | "removed" | "absent"} Deed */
/** @typedef {Record<Deed, number> & { caveats: { message: string }[] }} Report */

const SHOWN = 25;
/** @type {Deed[]} */
const DEEDS = ["added", "updated", "unchanged", "removed", "absent"];

const form = byId("add", HTMLFormElement);
const search = byId("entries-search", HTMLInputElement);
const message = byId("entries-message", HTMLElement);
const force = byId("force", HTMLInputElement);

/**
 * Makes a change, and tells in `place` what it did and what stands against it.
 * @param {object} wish
 * @param {HTMLElement} place
 */
export async function change(wish, place) {
  /** @type {Report} */
  const report = await request("POST", "v1/entries", wish);
  events.dispatchEvent(new Event("changed"));
  const done = DEEDS.filter((deed) => report[deed] > 0).map((deed) => `${report[deed]} ${deed}`);
  const caveats = report.caveats.map((caveat) => caveat.message);
  const lines = [`Live entries: ${done.join(", ")}.`, ...caveats];
  say(place, caveats.length > 0 ? "warn" : "good", lines.join("\n"));
}

/** @param {Entry} entry */
function entryRow({ entry, as, final, note, expires, by, added }) {
  const remove = async () => {
    await change({ remove: [entry] }, message);
    byId("entries-title", HTMLElement).focus();
  };
  return [
    code(entry),
    as && badge(as === "allow" ? "good" : "bad", final ? `final ${as}` : as),
    note,
    element("div", {}, moment(added), quiet(by)),
    expires && moment(expires),
    button("Remove", entry, () => attempt(message, remove)),
  ];
}

/** @param {{ entries: Entry[], next: string | null, total: number }} page */
function drawEntries({ entries, next, total }) {
  const headings = ["Entry", "Effect", "Note", "Added", "Expires", ""];
  const ifEmpty = search.value ? "No live entry matches." : "None yet. They take effect at once.";
  show(
    byId("entries", HTMLElement),
    table(headings, entries.map(entryRow), ifEmpty),
    next && quiet(`${SHOWN} of ${count(total)} are shown. Search to find others.`),
  );
}

/** @param {{ events: Change[] }} history */
function drawHistory(history) {
  const rows = history.events.map(({ at, by, deed, entry, note, more }) => [
    moment(at),
    deed,
    element("div", {}, code(entry), more > 0 && quiet(`and ${count(more)} more`)),
    note,
    by,
  ]);
  const headings = ["Time", "Change", "Entry", "Note", "By"];
  show(byId("history", HTMLElement), table(headings, rows, "No change is recorded."));
}

const query = () => `?limit=${SHOWN}&search=${encodeURIComponent(search.value.trim())}`;
const loaders = [
  loader(() => request("GET", `v1/entries${query()}`), drawEntries),
  loader(() => request("GET", `v1/history${query()}`), drawHistory),
];

export const loadEntries = () => Promise.all(loaders.map((load) => load()));

/** Searching a million entries is too much work to repeat every few seconds. */
export const refreshEntries = () => search.value === "" && loadEntries();

/**
 * The box is offered for one refused entry, and never stays ticked for the next.
 * @param {boolean} isOffered
 */
function offerForce(isOffered) {
  byId("force-label", HTMLElement).hidden = !isOffered;
  force.checked = false;
}

byId("entry", HTMLElement).addEventListener("input", () => offerForce(false));

onSubmit(form, message, async ({ submitter }) => {
  const wish = {
    add: [byId("entry", HTMLInputElement).value],
    as: submitter?.getAttribute("value"),
    for: byId("lifetime", HTMLSelectElement).value || null,
    note: byId("note", HTMLInputElement).value.trim(),
    force: force.checked,
  };
  await change(wish, message).catch((error) => {
    offerForce(error instanceof Dangerous);
    throw error;
  });
  form.reset();
  offerForce(false);
});
