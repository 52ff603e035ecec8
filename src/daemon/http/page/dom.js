// Building blocks. Text enters the page only as text nodes; the daemon's content security policy
// makes the browser refuse markup in strings.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {"good" | "bad" | "warn" | "plain"} Tone */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function present(children) {
  return children.flatMap((child) => child || []);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

/**
 * An address or an entry, with invisible and reordering characters spelt out.
 * @param {string} text
 */
export function code(text) {
  const spelt = text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0)?.toString(16)}}`);
  return element("code", {}, spelt);
}

/**
 * A sentence of the daemon's, which puts entries in backticks.
 * @param {string} text
 */
export function sentence(text) {
  return text.split(/`([^`]+)`/).map((part, position) => (position % 2 === 1 ? code(part) : part));
}

/** @param {...Child} children */
export function quiet(...children) {
  return element("div", { className: "quiet" }, ...children);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
  return element("span", { className: `badge ${tone}` }, text);
}

/**
 * @param {string} text
 * @param {string} subject What the button concerns, for those who cannot see its row.
 * @param {() => void} onclick
 */
export function button(text, subject, onclick) {
  const ariaLabel = `${text} ${subject}`;
  return element("button", { type: "button", className: "small", ariaLabel, onclick }, text);
}

/**
 * @param {string[]} headings An empty one stands above buttons.
 * @param {Child[][]} rows
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return quiet(ifEmpty);
  /** @type {(made: HTMLElement, column: number) => HTMLElement} */
  const labelled = (made, column) => {
    made.dataset.label = headings[column];
    return made;
  };
  const unseen = element("span", { className: "unseen" }, "Actions");
  const head = headings.map((text) => element("th", { scope: "col" }, text || unseen));
  const body = rows.map((row) => row.map((content) => element("td", {}, content)));
  const line = (/** @type {HTMLElement[]} */ cells) => element("tr", {}, ...cells.map(labelled));
  return element(
    "table",
    {},
    element("thead", {}, line(head)),
    element("tbody", {}, ...body.map(line)),
  );
}

/**
 * Replaces a part of the page. It is left alone if nothing changed, so that a selection
 * survives, and the keyboard's focus stays on the button of the same name.
 * @param {HTMLElement} part
 * @param {...Child} children
 */
export function show(part, ...children) {
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML === part.innerHTML) return;
  const focused = part.contains(document.activeElement) && document.activeElement?.ariaLabel;
  part.replaceChildren(...fresh.childNodes);
  const same = [...part.querySelectorAll("button")].find((one) => one.ariaLabel === focused);
  same?.focus({ preventScroll: true });
}

/**
 * @param {HTMLElement} message
 * @param {Tone} tone
 * @param {string} text
 */
export function say(message, tone, text) {
  message.className = `message ${tone}`;
  message.replaceChildren(...present(sentence(text)));
}

/**
 * Does something that the user asked for, and shows why if it fails.
 * @param {HTMLElement} message
 * @param {() => Promise<void>} work
 */
export async function attempt(message, work) {
  say(message, "plain", "");
  try {
    await work();
  } catch (error) {
    say(message, "bad", error instanceof Error ? error.message : String(error));
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} message
 * @param {(event: SubmitEvent) => Promise<void>} work
 */
export function onSubmit(form, message, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(message, () => work(event));
  });
}

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/**
 * The time of day, with the date unless it is today's.
 * @param {string} timestamp
 */
export function moment(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = isToday
    ? date.toLocaleTimeString()
    : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  return element("time", { dateTime: timestamp }, text);
}
