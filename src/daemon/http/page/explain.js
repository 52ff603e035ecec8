// Why a value or a mail is blocked, and the buttons that change that.

import { events, loader, post } from "./api.js";
import { change, toast, toastError } from "./change.js";
import {
  attempt,
  button,
  byId,
  changeButton,
  code,
  element,
  moment,
  onSubmit,
  quiet,
  say,
  sentence,
  show,
  submitOnEnter,
} from "./dom.js";
import { ACTIONS } from "./outcome.js";

/** @typedef {{ kind: keyof typeof FIXES, entry: string }} Fix */
/** @typedef {{ text: string, next_step: string | null, fixes: Fix[], is_allow: boolean }} Cause */
/** @typedef {{ enclosure: string | null, from: string, subject: string }} MailTitle */
/** @typedef {{ at: string, reference: string, headline: string, is_from_message: boolean }} PastHit */
/**
 * @typedef {object} Suggestion
 * @property {"block" | "allow"} kind
 * @property {string} entry
 * @property {string} reach
 * @property {string | null} [warning]
 */
/**
 * @typedef {object} Explanation
 * @property {"pass" | "block" | "unknown"} verdict
 * @property {{ hit: { action: import("./outcome.js").Action }, outcome: unknown }[]} findings
 * @property {Cause[]} causes
 * @property {string | null} recipient
 * @property {string | null} client
 * @property {string | null} helo
 * @property {MailTitle[]} mails
 * @property {number | null} mail
 * @property {boolean} is_message
 * @property {boolean} depends_on_dkim
 * @property {PastHit | null} past
 * @property {string} text
 * @property {string[]} notes
 * @property {Suggestion[]} suggestions
 */

const DETAILS = ["recipient", "client", "client_name", "helo"];
/** Each kind of fix: its button, and what is said when it is done. */
const FIXES = {
  remove: ["Remove", "Removed"],
  allow: ["Allow", "Allowed"],
  final_allow: ["Allow as final", "Allowed as final"],
};

const form = byId("ask", HTMLFormElement);
const subject = byId("subject", HTMLTextAreaElement);
const message = byId("ask-message", HTMLElement);
const result = byId("explanation", HTMLElement);

/** The question whose answer is shown. Later edits of the form do not alter it.
 * @type {{ text: string, recipient?: string | null, mail?: number, fingerprints?: boolean } | null} */
let question = null;

const ask = loader(async () => question && post("v1/explain", question), draw);

/** @param {{ mail?: number, fingerprints?: boolean }} options */
function askAgain(options) {
  question &&= { ...question, ...options };
  return attempt(message, ask);
}

/**
 * A button that changes an entry, with the entry and some remarks beside it.
 * @param {string} label
 * @param {string} entry
 * @param {() => Promise<void>} work
 * @param {...import("./dom.js").Child} remarks
 */
function offer(label, entry, work, ...remarks) {
  const follow = () => work().then(() => result.focus(), toastError);
  const about = element("div", {}, code(entry), ...remarks);
  return element("li", { className: "offer" }, changeButton(label, entry, follow), about);
}

/** @param {Fix} fix */
function offerFix({ kind, entry }) {
  const [label, done] = FIXES[kind];
  const request =
    kind === "remove"
      ? { remove: [entry] }
      : { add: [entry], as: "allow", final: kind !== "allow" };
  return offer(label, entry, () => change(request, `${done} \`${entry}\``));
}

/** @param {Suggestion} suggestion */
function offerSuggestion({ kind, entry, reach, warning }) {
  const [label, done] = kind === "block" ? ["Block", "Blocked"] : ["Allow", "Allowed"];
  return offer(
    label,
    entry,
    () => change({ add: [entry], as: kind }, `${done} \`${entry}\``),
    quiet(`${reach}, for all recipients`),
    warning && element("div", { className: "trouble warn" }, ...sentence(warning)),
  );
}

/**
 * The buttons that report a pasted message to `learn`, if that would read the mail that is judged.
 * @param {Explanation} explanation
 */
function drawLearning({ is_message, mails, mail }) {
  const isClear = mail === null || (mails.length === 2 && mails[mail].enclosure === "attached");
  if (!question || !is_message || !isClear) return null;
  const { text, recipient } = question;
  const reach = `for ${recipient ?? "all recipients"}`;
  /** @param {"spam" | "ham"} kind */
  const learn = async (kind) => {
    /** @type {{ text: string }} */
    const outcome = await post(
      `v1/learn?as=${kind}&recipient=${encodeURIComponent(recipient ?? "")}`,
      text,
    );
    toast("plain", outcome.text.trim());
    events.dispatchEvent(new Event("changed"));
  };
  return element(
    "div",
    { id: "learning", className: "buttons for-admin" },
    changeButton("Learn as spam", reach, () => learn("spam").catch(toastError)),
    changeButton("Learn as good mail", reach, () => learn("ham").catch(toastError)),
    quiet(reach),
  );
}

/**
 * @param {Explanation} explanation
 * @returns {[import("./dom.js").Tone, string]}
 */
function heading({ verdict, findings, causes, depends_on_dkim }) {
  const applied = findings.find(({ outcome }) => outcome === "applied")?.hit;
  if (verdict === "unknown") return ["warn", "Unknown, so mail is deferred"];
  if (applied && depends_on_dkim) {
    return ["warn", `${ACTIONS[applied.action][1]}, unless DKIM proves the sender`];
  }
  if (applied?.action === "tag") return ACTIONS.tag;
  if (applied) return ["bad", `Blocked: ${ACTIONS[applied.action][1].toLowerCase()}`];
  if (findings.some(({ outcome }) => outcome === "dry_run")) return ["warn", ACTIONS.log[1]];
  if (causes[0]?.is_allow) return ["good", "Not blocked: allowed"];
  return causes.length > 0 ? ["warn", "Listed, but not blocked"] : ["good", "Not blocked"];
}

/** @param {Cause} cause */
function drawCause({ text, next_step, fixes }) {
  const label = element("strong", {}, "Next step: ");
  return element(
    "div",
    { className: "cause" },
    element("p", {}, ...sentence(text)),
    next_step && element("p", { className: "next-step" }, label, ...sentence(`${next_step}.`)),
    fixes.length > 0 && element("ul", {}, ...fixes.map(offerFix)),
  );
}

/**
 * Which of a message's mails was judged, with a button for each of the others.
 * @param {Explanation} explanation
 */
function drawMails({ mails, mail }) {
  const rows = mails.map(({ enclosure, from, subject }, position) => {
    const name = enclosure ? `the ${enclosure} mail` : "the outer message";
    const title = element("div", {}, `${name} from `, code(from), subject && quiet(code(subject)));
    const choice =
      position === mail
        ? element("strong", {}, "Judged:")
        : button("Judge", `${name} from ${from}`, () => askAgain({ mail: position }));
    return (from || position === mail) && element("li", { className: "offer" }, choice, title);
  });
  return mails.length > 0 && element("ul", { id: "mails" }, ...rows);
}

/** @param {PastHit} past */
function drawPast({ at, reference, headline, is_from_message }) {
  const other = () => askAgain({ mail: 0 });
  return element(
    "div",
    { id: "past" },
    element("p", {}, "The mail with ref ", code(reference), ", judged by the present lists."),
    quiet("Then, at ", moment(at), ": ", ...sentence(headline)),
    is_from_message && button("Judge the pasted message itself", "instead", other),
  );
}

/** @param {Explanation} explanation */
function drawTrace({ text }) {
  const open = result.querySelector("details")?.open ?? false;
  const isShown = question?.fingerprints ?? false;
  const toggle = () => askAgain({ fingerprints: !isShown });
  return element(
    "details",
    { open },
    element("summary", {}, "Every key tried"),
    element("pre", {}, text),
    button(isShown ? "Hide fingerprints" : "Show fingerprints", "of the keys", toggle),
  );
}

/** @param {Explanation | null} explanation */
function draw(explanation) {
  if (!explanation) return show(result);
  const { causes, recipient, client, helo, past, notes, suggestions } = explanation;
  const [tone, title] = heading(explanation);
  const given = Object.entries({ recipient, client, HELO: helo }).filter(([, value]) => value);
  const details = given.flatMap(([name, value], position) => [
    `${position > 0 ? ", " : "Judged with "}${name} `,
    code(value ?? ""),
  ]);
  show(
    result,
    drawMails(explanation),
    past && drawPast(past),
    element(
      "div",
      { className: `verdict ${tone}` },
      element("h3", {}, title),
      causes.length === 0 && element("p", {}, "No entry blocks it."),
      ...causes.map(drawCause),
      details.length > 0 && quiet(...details),
    ),
    suggestions.length > 0 &&
      element("ul", { id: "suggestions", className: "rows" }, ...suggestions.map(offerSuggestion)),
    drawLearning(explanation),
    notes.length > 0 && element("div", {}, ...notes.map((note) => quiet(...sentence(note)))),
    drawTrace(explanation),
  );
}

/**
 * Asks about a text alone, without the details that an earlier question has left in the form.
 * @param {string} text
 */
export function explain(text) {
  form.reset();
  subject.value = text;
  form.requestSubmit();
  subject.focus();
}

onSubmit(form, message, () => {
  const details = DETAILS.map((name) => [name, byId(name, HTMLInputElement).value.trim() || null]);
  question = { text: subject.value, ...Object.fromEntries(details) };
  show(result);
  return ask();
});
submitOnEnter(subject);

// An answer must not stay beside a question that it does not answer.
form.addEventListener("input", () => {
  question = null;
  say(message, "plain", "");
  ask();
});
events.addEventListener("changed", () => askAgain({}));
