// The latest hits.

import { loader, request } from "./api.js";
import { badge, button, byId, code, element, moment, quiet, show, table } from "./dom.js";
import { explain } from "./explain.js";

/**
 * @typedef {object} Hit
 * @property {string} at
 * @property {string} address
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
const TONES = { allowed: "good", "recipient-removed": "bad", uncertain: "warn" };

const search = byId("hits-search", HTMLInputElement);

/** @param {Hit} hit */
function result({ action, outcome }) {
  if (outcome === "applied") return badge(action === "tag" ? "warn" : "bad", action);
  return badge(TONES[outcome] ?? "plain", outcome.replace("-", " "));
}

/**
 * An entry may count in the envelope and not in a header, so the address is put where it was.
 * @param {Hit} hit
 */
function askWhy({ address, found_in, recipient, client }) {
  const subject = found_in === "envelope" ? address : `${found_in}: <${address}>`;
  explain(subject, { recipient: recipient?.split(",")[0], client });
}

/** @param {Hit} hit */
function row(hit) {
  const { address, found_in, protocol, client, recipient } = hit;
  const details = [found_in, protocol, client && `from ${client}`].filter(Boolean).join(" · ");
  return [
    element("div", {}, moment(hit.at), quiet(hit.reference)),
    element("div", {}, code(address), quiet(details)),
    recipient && code(recipient),
    result(hit),
    element("div", {}, code(hit.entry), quiet(hit.list)),
    button("Why?", `${address}, reference ${hit.reference}`, () => askWhy(hit)),
  ];
}

/** @param {{ hits: Hit[] }} answer */
function draw({ hits }) {
  const ifEmpty = search.value ? "No recent hit matches." : "No hit since the daemon started.";
  show(
    byId("hits", HTMLElement),
    table(["Time", "Sender", "Recipient", "Result", "Entry", ""], hits.map(row), ifEmpty),
    hits.length === SHOWN && quiet(`The newest ${SHOWN}. Search to find older ones.`),
  );
}

export const loadHits = loader(
  () => request("GET", `v1/hits?limit=${SHOWN}&search=${encodeURIComponent(search.value)}`),
  draw,
);
