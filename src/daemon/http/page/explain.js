// Why a value or a message is blocked, and buttons that change it.

import { loader, request } from "./api.js";
import { attempt, button, byId, code, element, onSubmit, quiet, sentence, show } from "./dom.js";
import { change } from "./entries.js";

/** @typedef {string | { header: string }} Origin */
/** @typedef {{ kind: "block" | "allow", field: string, entry: string, origin: Origin }} Suggestion */
/**
 * @typedef {object} Explanation
 * @property {keyof typeof VERDICTS} verdict
 * @property {string} headline
 * @property {string} text
 * @property {string[]} notes
 * @property {boolean} needs_body
 * @property {Suggestion[]} suggestions
 */
/** @typedef {Partial<Record<(typeof CONDITIONS)[number], string | null>>} Given */

const VERDICTS = {
  pass: { tone: "good", title: "Not blocked" },
  block: { tone: "bad", title: "Blocked" },
  unknown: { tone: "warn", title: "Unknown" },
};
const CONDITIONS = /** @type {const} */ (["recipient", "client", "client_name", "helo"]);
/** Unlike a header's name, it has no blank after its colon. */
export const FIELD_PREFIX = /^(sender|client|helo|name|subject|header|link):\S/;

const form = byId("ask", HTMLFormElement);
const subject = byId("subject", HTMLTextAreaElement);
const message = byId("ask-message", HTMLElement);
const result = byId("explanation", HTMLElement);

/** @param {boolean} withBody */
function question(withBody) {
  const text = subject.value.trim();
  const isMessage = !FIELD_PREFIX.test(text) && (text.includes("\n") || /^[\w-]+:\s/.test(text));
  const source = withBody ? text : text.split("\n\n")[0];
  const asked = isMessage ? { message: `${source}\n` } : { address: text };
  const given = CONDITIONS.map((name) => [name, byId(name, HTMLInputElement).value.trim() || null]);
  return { ...asked, ...Object.fromEntries(given) };
}

/** @param {Suggestion} suggestion */
function offer({ kind, field, entry, origin }) {
  const follow = async () => {
    await change({ add: [entry], as: kind }, message);
    await ask();
    result.focus();
  };
  const place = typeof origin === "string" ? "envelope sender" : `in ${origin.header}`;
  return element(
    "li",
    { className: "buttons" },
    button(kind === "block" ? "Block" : "Allow", entry, () => attempt(message, follow)),
    code(entry),
    quiet(`${field === "sender" ? place : field}, for all recipients`),
  );
}

/** @param {Explanation} explanation */
function draw({ verdict, headline, text, notes, suggestions }) {
  const { tone, title } = VERDICTS[verdict];
  const summary = [element("h3", {}, title), element("p", {}, ...sentence(headline))];
  const remarks = notes.map((note) => quiet(...sentence(note)));
  show(
    result,
    element("div", { className: `verdict ${tone}` }, ...summary, ...remarks),
    suggestions.length > 0 && element("ul", { className: "rows" }, ...suggestions.map(offer)),
    element("details", {}, element("summary", {}, "Every key tried"), element("pre", {}, text)),
  );
}

/** A message's body stays in the browser, unless a list has links. */
async function explanation() {
  /** @type {Explanation} */
  const answer = await request("POST", "v1/explain", question(false));
  return answer.needs_body ? request("POST", "v1/explain", question(true)) : answer;
}

const ask = loader(explanation, draw);

/**
 * Fills in the form and asks.
 * @param {string} text
 * @param {Given} given
 */
export function explain(text, given) {
  subject.value = text;
  for (const name of CONDITIONS) byId(name, HTMLInputElement).value = given[name] ?? "";
  form.requestSubmit();
  subject.focus();
}

onSubmit(form, message, () => {
  show(result);
  return ask();
});

subject.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
});
