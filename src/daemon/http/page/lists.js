// Each list's health, and the sum of it in the page's header.

import { loader, request } from "./api.js";
import { badge, byId, code, count, element, moment, quiet, show } from "./dom.js";

/** @typedef {import("./dom.js").Tone} Tone */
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
 * @property {string | null} error
 * @property {{ stderr: string | null } | null} command
 * @property {{ is_stale: boolean, last_error: string | null } | null} feed
 */
/**
 * @typedef {object} Status
 * @property {boolean} dry_run
 * @property {{ error: string | null } | null} last_reload
 * @property {List[]} lists
 * @property {{ state: string, error: string | null, fleet: { error: string | null } | null }} live
 */

const STATES = /** @type {const} */ ({
  current: ["good", "Current"],
  outdated: ["warn", "Changed on disk"],
  held_back: ["bad", "Held back"],
  last_good: ["bad", "Last good copy"],
  damaged: ["bad", "Damaged"],
  never_loaded: ["bad", "Never loaded"],
});

const health = byId("health", HTMLElement);
const part = byId("lists", HTMLElement);

/**
 * @param {List} list
 * @returns {readonly [Tone, string]}
 */
function condition({ state, feed }) {
  if (state === "current" && feed?.is_stale) return ["warn", "Stale"];
  if (state === "current" && feed?.last_error) return ["warn", "Last fetch failed"];
  return STATES[state];
}

/** @param {string | null | undefined} text */
function trouble(text) {
  return text && element("p", { className: "trouble bad" }, text);
}

/** @param {List} list */
function skippedLines({ name, skipped }) {
  const causes = Object.entries(skipped);
  const total = causes.reduce((sum, [, lines]) => sum + lines.count, 0);
  const examples = causes.flatMap(([cause, { first }]) =>
    first.map(({ source, line, text }) => quiet(`${source}:${line}: `, code(text), `: ${cause}`)),
  );
  const title = `${count(total)} ${total === 1 ? "line" : "lines"} skipped`;
  const id = `skipped-${name}`;
  const open = document.getElementById(id)?.hasAttribute("open") ?? false;
  const summary = element("summary", { className: "trouble warn" }, title);
  return total > 0 && element("details", { id, open }, summary, ...examples);
}

/** @param {List} list */
function row(list) {
  const action = list.kind === "allow" && list.action !== "log" ? "allow" : list.action;
  const effect = list.holds_aliases ? "aliases" : list.dns_only ? "DNS only" : action;
  const size = `${count(list.entries)} ${list.entries === 1 ? "entry" : "entries"}`;
  const facts = ["", effect, size, ...(list.fields.length > 0 ? [list.fields.join(", ")] : [])];
  return element(
    "li",
    {},
    element(
      "div",
      { className: "heading" },
      element("span", {}, element("strong", {}, list.name), facts.join(" · ")),
      badge(...condition(list)),
    ),
    quiet(list.source, list.loaded_at && " · loaded ", list.loaded_at && moment(list.loaded_at)),
    trouble(list.error),
    trouble(list.feed?.last_error),
    list.command?.stderr && quiet("The command said: ", code(list.command.stderr)),
    skippedLines(list),
  );
}

/** @param {Status} status */
function draw({ dry_run, last_reload, lists, live }) {
  const unwell = lists.filter((list) => condition(list)[0] !== "good").length;
  const warnings = [
    dry_run && "Dry run: nothing is blocked",
    last_reload?.error && "The last reload failed",
    live.state !== "current" && `Live entries are ${live.state}: blocks are deferred`,
    live.error && "Live entries cannot be saved",
    live.fleet?.error && "Out of step with the fleet",
    unwell > 0 && `${unwell} ${unwell === 1 ? "list needs" : "lists need"} attention`,
  ].flatMap((text) => (text ? [badge("warn", text), " "] : []));
  show(health, ...(warnings.length > 0 ? warnings : [badge("good", "All lists are current")]));
  show(
    part,
    trouble(last_reload?.error && `The last reload failed: ${last_reload.error}`),
    trouble(live.error && `Live entries: ${live.error}`),
    trouble(live.fleet?.error && `Fleet: ${live.fleet.error}`),
    lists.length > 0
      ? element("ul", { className: "rows" }, ...lists.map(row))
      : quiet("No list is configured."),
  );
}

export const loadLists = loader(() => request("GET", "v1/status"), draw);

/** @param {unknown} error Why the page could not be brought up to date. */
export function showOutage(error) {
  show(health, badge("bad", error instanceof Error ? error.message : String(error)));
}
