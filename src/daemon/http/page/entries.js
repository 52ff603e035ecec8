// The table of live and learned entries, with editing and removing, and the table of their changes.

import { get } from "./api.js";
import { change, toastError, undoButton } from "./change.js";
import {
  badge,
  button,
  byId,
  changeButton,
  code,
  count,
  element,
  moment,
  onSubmit,
  quiet,
  table,
} from "./dom.js";
import { PAGE_ROWS, pager } from "./pager.js";

/** @typedef {{ as: "block" | "allow" | null, action: import("./outcome.js").Action | null }} Effect */
/** @typedef {{ entry: string, note?: string, expires?: string | null, by: string }} Stored */
/** @typedef {{ added: string, final?: boolean, panel: boolean, covers?: Stored[] }} Details */
/** @typedef {Stored & Effect & Details & { learned?: boolean, outranked: boolean }} Entry */
/** @typedef {Stored & { at: string, deed: string, change: string | null, more: number }} Change */

const search = byId("entries-search", HTMLInputElement);
const lists = byId("entries-list", HTMLSelectElement);
const place = byId("entry-rows", HTMLElement);

/** The entry that is being edited, and its form.
 * @type {{ entry: Entry, form: HTMLFormElement } | null} */
let editing = null;
/** The row of the entry that was removed last. It keeps its place, so that a second click on the
 * same spot does not remove the next entry.
 * @type {{ entry: Entry, position: number } | null} */
let removed = null;

/**
 * What an entry does to mail.
 * @param {Effect & { final?: boolean }} entry
 */
export function effectBadge({ as, action, final }) {
  const prefix = final ? "final " : "";
  if (as === "allow") return badge("good", `${prefix}allow`);
  if (action === null) return badge("plain", "dunno");
  if (action === "log") return badge("plain", "log only");
  return action === "tag" ? badge("warn", `${prefix}tag`) : badge("bad", prefix + action);
}

/** @param {Entry} entry */
function editForm({ entry, note, expires, final }) {
  const line = element("input", { value: entry, required: true, spellcheck: false });
  const remark = element("input", { value: note ?? "" });
  const lifetime = /** @type {HTMLSelectElement} */ (byId("lifetime", HTMLElement).cloneNode(true));
  lifetime.removeAttribute("id");
  if (expires) lifetime.prepend(new Option(new Date(expires).toLocaleString(), "kept", true, true));
  const message = element("p", { className: "message", role: "alert" });
  const form = element(
    "form",
    { id: "edit", className: "fields" },
    element("label", {}, "Entry", line),
    element("label", {}, "Note", remark),
    element("label", { className: "narrow" }, "Expires", lifetime),
    element("button", { className: "primary" }, "Save"),
    element("button", { type: "button", onclick: stopEditing }, "Cancel"),
    message,
  );
  form.addEventListener("keydown", ({ key }) => key === "Escape" && stopEditing());
  onSubmit(form, message, async () => {
    const end = lifetime.value === "kept" ? { until: expires } : { for: lifetime.value || null };
    // An entry that was forced once needs no new consent while it stays the same.
    const force = line.value === entry;
    const request = { remove: [entry], add: [line.value], note: remark.value.trim(), final, force };
    await change({ ...request, ...end }, `Saved \`${line.value}\``);
    stopEditing();
  });
  return form;
}

/** @param {Entry} entry */
function startEditing(entry) {
  editing = { entry, form: editForm(entry) };
  entryPages.draw();
  editing.form.querySelector("input")?.focus();
}

function stopEditing() {
  const label = `Edit ${editing?.entry.entry}`;
  editing = null;
  entryPages.draw();
  const edit = [...place.querySelectorAll("button")].find((one) => one.ariaLabel === label);
  (edit ?? byId("entries-title", HTMLElement)).focus();
}

/**
 * @param {Entry} entry
 * @param {number} position
 */
async function remove(entry, position) {
  await change({ remove: [entry.entry] }, `Removed \`${entry.entry}\``);
  removed = { entry, position };
  entryPages.draw();
  byId("toast", HTMLElement).focus();
}

/**
 * @param {Entry} stored
 * @param {number} position
 */
function entryRow(stored, position) {
  const { entry, note, expires, by, added, covers, panel, learned, outranked } = stored;
  if (editing?.entry.entry === entry && editing.entry.by === by && !learned) return [editing.form];
  const isRemoved = entry === removed?.entry.entry && added === removed.entry.added;
  const below = covers?.[0];
  const origin = outranked ? "learned; a live entry outranks it" : "learned";
  const edit = button("Edit", entry, () => startEditing(stored));
  const actions = element(
    "div",
    { className: "buttons for-admin" },
    !panel && !learned && edit,
    !outranked && changeButton("Remove", entry, () => remove(stored, position).catch(toastError)),
  );
  return [
    element(isRemoved ? "del" : "div", {}, code(entry), learned && quiet(origin)),
    isRemoved ? badge("plain", "removed") : effectBadge(stored),
    note,
    element("div", {}, moment(added), quiet(by)),
    expires && element("div", {}, moment(expires), below && quiet("then ", code(below.entry))),
    !isRemoved && actions,
  ];
}

/**
 * @param {Entry[]} entries
 * @returns {Entry[]} With the one that was removed last in its old place.
 */
function withRemoved(entries) {
  if (!removed) return entries;
  const { entry: gone, position } = removed;
  const isThere = entries.some(({ entry, added }) => entry === gone.entry && added === gone.added);
  return isThere ? entries : entries.toSpliced(position, 0, gone);
}

const entryPages = pager(place, "entries", async (after) => {
  /** @type {{ entries: Entry[], next: string | null, matching: number }} */
  const { entries, next, matching } = await get("v1/entries", {
    search: search.value.trim(),
    list: lists.value,
    limit: PAGE_ROWS,
    after,
  });
  const headings = ["Entry", "Effect", "Note", "Added", "Expires", ""];
  const ifEmpty = search.value ? "No entry matches." : "None yet. They take effect at once.";
  const draw = () => [table(headings, withRemoved(entries).map(entryRow), ifEmpty)];
  return { rows: entries.length, next, total: matching, draw };
});

/**
 * @param {Change} event
 * @param {number} position
 * @param {Change[]} page
 */
function changeRow({ at, by, deed, entry, note, more, change: id }, position, page) {
  const isFirstOfChange = id !== null && page[position - 1]?.change !== id;
  const undo = isFirstOfChange && undoButton(id, `the whole change with ${entry}`);
  if (undo && page[position + 1]?.change === id) undo.textContent = "Undo all";
  return [
    moment(at),
    deed,
    element("div", {}, code(entry), more > 0 && quiet(`and ${count(more)} more`)),
    note,
    by,
    undo,
  ];
}

const changePages = pager(byId("change-rows", HTMLElement), "changes", async (offset) => {
  /** @type {{ events: Change[], next: number | null, total: number }} */
  const { events, next, total } = await get("v1/history", {
    search: search.value.trim(),
    limit: PAGE_ROWS,
    offset,
    total: true,
  });
  const headings = ["Time", "Change", "Entry", "Note", "By", ""];
  const draw = () => [table(headings, events.map(changeRow), "No change is recorded.")];
  return { rows: events.length, next, total, draw };
});

export function loadEntries() {
  removed = null;
  return Promise.all([entryPages.reload(), changePages.reload()]);
}

// Before any button of the table acts, and so before the page is turned.
place.addEventListener(
  "click",
  ({ target }) => {
    if (target instanceof Element && target.closest(".pager")) removed = null;
  },
  { capture: true },
);
for (const control of [search, lists]) {
  control.addEventListener("input", () => {
    removed = null;
    entryPages.first();
    changePages.first();
  });
}
