// What an action does to mail, in the words and the colour that every view uses.

/** @typedef {"reject" | "discard" | "defer" | "quarantine" | "tag" | "log"} Action */
/** @typedef {{ list: string, entry: string, source: string, line: number }} Citation */

/** @type {Record<Action, [import("./dom.js").Tone, string]>} */
export const ACTIONS = {
  reject: ["bad", "Rejected"],
  discard: ["bad", "Discarded"],
  defer: ["bad", "Deferred"],
  quarantine: ["bad", "Quarantined"],
  tag: ["warn", "Tagged, delivered"],
  log: ["plain", "Logged, delivered"],
};

/**
 * The list of an entry, with its file and line if it has them.
 * @param {Omit<Citation, "entry">} citation
 */
export function placeOf({ list, source, line }) {
  return line > 0 ? `${list} · ${source}:${line}` : list;
}
