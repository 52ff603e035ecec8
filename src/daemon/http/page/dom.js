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
 * A button that changes something. It ignores the second click of a double click, and any click
 * while its work goes on, since another button may have taken its place by then.
 * @param {string} text
 * @param {string} subject
 * @param {() => Promise<unknown>} work
 */
export function changeButton(text, subject, work) {
  const made = button(text, subject, () => {});
  made.classList.add("for-admin");
  made.onclick = (event) => event.detail <= 1 && whileBusy(made, work);
  return made;
}

/**
 * Marks a control as busy until the work is done. One that is busy already starts no more work.
 * @param {HTMLElement} control
 * @param {() => Promise<unknown>} work
 */
async function whileBusy(control, work) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  await work().finally(() => {
    control.ariaBusy = null;
  });
}

/**
 * @param {string[]} headings An empty one stands above buttons.
 * @param {Child[][]} rows A row of one cell spans the table.
 * @param {string} ifEmpty
 */
export function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return quiet(ifEmpty);
  /** @type {(made: HTMLElement, column: number, line: HTMLElement[]) => HTMLElement} */
  const labelled = (made, column, line) => {
    if (line.length > 1) made.dataset.label = headings[column];
    return made;
  };
  const unseen = element("span", { className: "unseen" }, "Actions");
  const head = headings.map((text) => element("th", { scope: "col" }, text || unseen));
  const body = rows.map((row) => {
    const colSpan = row.length > 1 ? 1 : headings.length;
    return row.map((content) => element("td", { colSpan }, content));
  });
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
  // At the last page, "Next" can no longer take the focus, and "Previous" gets it.
  const next = same?.disabled ? same.parentElement?.querySelector("button:enabled") : same;
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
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

/** @param {unknown} error */
export function errorText(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+\b(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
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
    say(message, "bad", errorText(error));
  }
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} message
 * @param {() => Promise<void>} work
 */
export function onSubmit(form, message, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    whileBusy(form, () => attempt(message, work));
  });
}

/**
 * Makes Enter submit the form of a text area. Shift and Enter give a new line.
 * @param {HTMLTextAreaElement} area
 */
export function submitOnEnter(area) {
  area.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    area.form?.requestSubmit();
  });
}

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en");
}

/**
 * A number with its noun.
 * @param {number} number
 * @param {string} one
 * @param {string} many
 */
export function plural(number, one, many) {
  return `${count(number)} ${number === 1 ? one : many}`;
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
