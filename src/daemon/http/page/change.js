// Changing live entries, and the toast that tells what was done and offers to undo it.

import { events, post } from "./api.js";
import { button, byId, changeButton, count, element, errorText, sentence, show } from "./dom.js";

/** @typedef {"added" | "updated" | "unchanged" | "removed" | "absent"} Always */
/** @typedef {Record<Always, number> & { covered?: number, uncovered?: number, changed_since?: number }} Tally */
/** @typedef {Tally & { change: string | null, caveats: { message: string }[] }} Report */

const CAVEATS_SHOWN = 3;
/** @type {[keyof Tally, string][]} */
const COUNTS = [
  ["added", "added"],
  ["updated", "changed"],
  ["removed", "removed"],
  ["unchanged", "already so"],
  ["absent", "already gone"],
  ["covered", "covering an older entry, which is back afterwards"],
  ["uncovered", "that it covered is back in force"],
  ["changed_since", "changed again since, and left as it is"],
];

const place = byId("toast", HTMLElement);

/** @param {Tally} tally */
function inWords(tally) {
  const counts = COUNTS.filter(([key]) => tally[key]);
  return counts.map(([key, words]) => `${count(tally[key] ?? 0)} ${words}`).join(", ");
}

/**
 * Shows a message in a fixed place, so that nothing moves under the pointer.
 * @param {import("./dom.js").Tone} tone
 * @param {string} text
 * @param {import("./dom.js").Child} [action]
 */
export function toast(tone, text, action) {
  const close = button("Close", "this message", () => show(place));
  const content = element("p", {}, ...sentence(text));
  place.replaceChildren(element("div", { className: `message ${tone}` }, content, action, close));
}

/** @param {unknown} error */
export function toastError(error) {
  toast("bad", errorText(error));
}

/**
 * @param {string} id The change, as the daemon names it.
 * @param {string} subject What the change was, for those who cannot see the button's place.
 */
export function undoButton(id, subject) {
  const undo = async () => {
    /** @type {Tally} */
    const tally = await post("v1/undo", { change: id });
    const isDone = tally.added + tally.updated + tally.removed > 0;
    const tone = isDone && !tally.changed_since ? "good" : "warn";
    toast(tone, `${isDone ? "Undone" : "Nothing was undone"}: ${inWords(tally)}.`);
    place.focus();
    events.dispatchEvent(new Event("changed"));
  };
  return changeButton("Undo", subject, () => undo().catch(toastError));
}

/**
 * Makes a change, and tells what it did and what stands against it.
 * @param {object} request As `POST /v1/entries` takes it.
 * @param {string} done What to say if something has changed, without its full stop.
 */
export async function change(request, done) {
  /** @type {Report} */
  const report = await post("v1/entries", request);
  const { caveats, change: id } = report;
  const isPlain = COUNTS.reduce((sum, [key]) => sum + (report[key] ?? 0), 0) === 1;
  const headline = id ? done : "Nothing changed";
  const lines = [
    id && isPlain ? `${headline}.` : `${headline}: ${inWords(report)}.`,
    ...caveats.slice(0, CAVEATS_SHOWN).map((caveat) => `But ${caveat.message}`),
    caveats.length > CAVEATS_SHOWN && `The like holds for ${caveats.length - CAVEATS_SHOWN} more.`,
  ];
  const tone = id && caveats.length === 0 ? "good" : "warn";
  toast(tone, lines.filter(Boolean).join("\n"), id && undoButton(id, "the last change"));
  events.dispatchEvent(new Event("changed"));
}

events.addEventListener("signed-in", () => show(place));

// Undo is within reach of the keyboard wherever the focus is.
document.addEventListener("keydown", (event) => {
  if (event.altKey && event.code === "KeyU") place.querySelector("button")?.focus();
  if (event.key === "Escape") show(place);
});
