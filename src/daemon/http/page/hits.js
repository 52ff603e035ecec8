// The latest hits.

import { loader, request } from "./api.js";
import { badge, button, byId, code, element, moment, quiet, show, table } from "./dom.js";
import { explain, FIELD_PREFIX } from "./explain.js";

/**
 * @typedef {object} Hit
 * @property {string} at
 * @property {string} field
 * @property {string} address The value, of any field.
 * @property {string | null} matched
 * @property {string} found_in
 * @property {string | null} recipient
 * @property {string | null} client
 * @property {string} action
 * @property {string} outcome
 * @property {string} list
 * @property {string} entry
 * @property {string} protocol
 * @property {string} reference
 */

const SHOWN = 10;
/** @type {Record<string, import("./dom.js").Tone | undefined>} */
const TONES = { allowed: "good", "not-split": "warn", uncertain: "warn" };

const search = byId("hits-search", HTMLInputElement);

/** @param {Hit} hit */
function result({ action, outcome }) {
  if (outcome === "applied") return badge(action === "tag" ? "warn" : "bad", action);
  return badge(TONES[outcome] ?? "plain", outcome.replace("-", " "));
}

/**
 * The hit's value as one would type it.
 * @param {Hit} hit
 */
function typed({ field, address, matched, found_in }) {
  if (field === "sender") {
    // An entry may count in the envelope and not in a header, so the address is put where it was.
    if (found_in !== "envelope") return `${found_in}: <${address}>`;
    return FIELD_PREFIX.test(address) ? `sender:${address}` : address;
  }
  // A hit has only the start of a long text.
  const value = matched && address.endsWith("…") ? `${address} ${matched}` : address;
  const isText = field === "name" || field === "subject";
  return `${field}:${isText ? `"${value.replace(/["\\]/g, "\\$&")}"` : value}`;
}

/** @param {Hit} hit */
function askWhy(hit) {
  explain(typed(hit), { recipient: hit.recipient?.split(",")[0], client: hit.client });
}

/** @param {Hit} hit */
function row(hit) {
  const { field, address, matched, found_in, protocol, client, recipient } = hit;
  const place = field === "sender" ? found_in : field;
  const doubt = found_in === "reverse-dns" && "name not confirmed";
  const from = client && client !== address && `from ${client}`;
  const details = [place, doubt, protocol, from].filter(Boolean).join(" · ");
  return [
    element("div", {}, moment(hit.at), quiet(hit.reference)),
    element(
      "div",
      {},
      code(address),
      quiet(details, matched && " · at ", matched && code(matched)),
    ),
    recipient && code(recipient),
    result(hit),
    element("div", {}, code(hit.entry), quiet(hit.list)),
    button("Why?", `${address}, reference ${hit.reference}`, () => askWhy(hit)),
  ];
}

/** @param {{ hits: Hit[], next: string | null, notes: string[] }} answer */
function draw({ hits, next, notes }) {
  const ifEmpty = search.value ? "No hit matches." : "No hit is kept yet.";
  show(
    byId("hits", HTMLElement),
    table(["Time", "Match", "Recipient", "Result", "Entry", ""], hits.map(row), ifEmpty),
    next && quiet("The newest only. Search here, or with `bloomgate hits`, to find older ones."),
    ...notes.map((note) => quiet(note)),
  );
}

export const loadHits = loader(
  () => request("GET", `v1/hits?limit=${SHOWN}&search=${encodeURIComponent(search.value)}`),
  draw,
);
