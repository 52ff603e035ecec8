// The lists, with what `bloomgate doctor` finds about them and about the settings.

import { get } from "./api.js";
import { badge, byId, code, element, moment, plural, quiet, sentence, show } from "./dom.js";

/** @typedef {{ count: number, first: { source: string, line: number, text: string }[] }} Skipped */
/**
 * @typedef {object} List
 * @property {string} name
 * @property {string} source
 * @property {"block" | "allow"} kind
 * @property {string} action
 * @property {boolean} holds_aliases
 * @property {boolean} dns_only
 * @property {keyof typeof STATES} state
 * @property {number} entries
 * @property {string[]} fields
 * @property {Record<string, Skipped>} skipped
 * @property {string | null} loaded_at
 */
/**
 * @typedef {object} Finding
 * @property {"ok" | "note" | "problem"} level
 * @property {string} finding
 * @property {string | null} fix
 * @property {string} [list]
 */

/** What to call a list that has a problem, by its state. */
const STATES = {
  current: "Needs attention",
  outdated: "Changed on disk",
  held_back: "Held back",
  last_good: "Last good copy",
  damaged: "Damaged",
  never_loaded: "Never loaded",
};

/** @param {Finding} finding */
function drawFinding({ level, finding, fix }) {
  const text = sentence(finding[0].toUpperCase() + finding.slice(1));
  if (level === "note") return quiet(...text);
  const advice = fix && element("p", {}, element("strong", {}, "Fix: "), ...sentence(fix));
  return element("div", { className: "message bad problem" }, element("p", {}, ...text), advice);
}

/** @param {List} list */
function skippedLines({ name, skipped }) {
  const causes = Object.entries(skipped);
  const total = causes.reduce((sum, [, lines]) => sum + lines.count, 0);
  const examples = causes.flatMap(([cause, { first }]) =>
    first.map(({ source, line, text }) => quiet(`${source}:${line}: `, code(text), `: ${cause}`)),
  );
  const id = `skipped-${name}`;
  const open = document.getElementById(id)?.hasAttribute("open") ?? false;
  const summary = element("summary", {}, `${plural(total, "line", "lines")} skipped`);
  return total > 0 && element("details", { id, open }, summary, ...examples);
}

/**
 * @param {List} list
 * @param {Finding[]} findings Those about this list.
 */
function row(list, findings) {
  const action = list.kind === "allow" && list.action !== "log" ? "allow" : list.action;
  const effect = list.holds_aliases ? "aliases" : list.dns_only ? "DNS only" : action;
  const facts = ["", effect, plural(list.entries, "entry", "entries"), list.fields.join(", ")];
  const name = element("strong", {}, list.name);
  const hasProblem = findings.some(({ level }) => level === "problem");
  return element(
    "li",
    {},
    element(
      "div",
      { className: "heading" },
      element("span", {}, name, facts.join(" · ").replace(/ · $/, "")),
      hasProblem ? badge("bad", STATES[list.state]) : badge("good", "Current"),
    ),
    quiet(list.source, list.loaded_at && " · loaded ", list.loaded_at && moment(list.loaded_at)),
    ...findings.map(drawFinding),
    skippedLines(list),
  );
}

/** @param {AbortSignal} signal */
export async function loadLists(signal) {
  /** @type {[{ lists: List[] }, { findings: Finding[] }]} */
  const [{ lists }, doctor] = await Promise.all([
    get("v1/status", {}, signal),
    get("v1/doctor", {}, signal),
  ]);
  const findings = doctor.findings.filter(({ level }) => level !== "ok");
  const problems = findings.filter(({ level }) => level === "problem").length;
  const summary = badge("bad", plural(problems, "problem", "problems"));
  show(
    byId("health", HTMLElement),
    problems > 0
      ? element("a", { href: "#overview" }, summary)
      : badge("good", "Lists and settings are fine"),
  );
  /** @param {string | undefined} name */
  const about = (name) => findings.filter(({ list }) => list === name);
  const general = about(undefined);
  const rows = lists.map((list) => row(list, about(list.name)));
  show(
    byId("lists", HTMLElement),
    ...general.filter(({ level }) => level === "problem").map(drawFinding),
    rows.length > 0 ? element("ul", { className: "rows" }, ...rows) : quiet("No list is set up."),
    ...general.filter(({ level }) => level === "note").map(drawFinding),
  );
}
