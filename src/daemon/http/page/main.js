// Signing in and out, switching views, and noticing when the daemon stops answering.

import "./add.js";
import { events, forgetToken, get, hasToken, keepToken, Refusal } from "./api.js";
import { loadChart } from "./chart.js";
import { badge, byId, errorText, onSubmit, say, show } from "./dom.js";
import { loadEntries } from "./entries.js";
import { loadHits, refreshHits } from "./hits.js";
import { loadLists } from "./lists.js";
import { loadReport } from "./report.js";

const REFRESH_MILLISECONDS = 3000;
/** A stopped process still accepts connections, so only the time tells that it is gone. */
const ANSWER_MILLISECONDS = 4000;

/** What each view loads when it is opened. @type {Record<string, () => unknown>} */
const VIEWS = { overview: refresh, hits: loadHits, entries: loadEntries, report: loadReport };

const signIn = byId("sign-in", HTMLFormElement);
const signInMessage = byId("sign-in-message", HTMLElement);
const token = byId("token", HTMLInputElement);
const outage = byId("outage", HTMLElement);
const main = byId("console", HTMLElement);
const nav = byId("views", HTMLElement);

let answeredAt = new Date();
let isRefreshing = false;

function currentView() {
  const name = location.hash.slice(1);
  return Object.hasOwn(VIEWS, name) ? name : "overview";
}

function showView() {
  const view = currentView();
  for (const link of nav.querySelectorAll("a")) {
    const name = link.hash.slice(1);
    link.ariaCurrent = name === view ? "page" : null;
    byId(`${name}-view`, HTMLElement).hidden = name !== view;
  }
  if (!main.hidden) VIEWS[view]();
}

/** @param {unknown} error Why the page could not be brought up to date. */
function showOutage(error) {
  if (main.hidden) return;
  const cause =
    error instanceof Refusal
      ? errorText(error)
      : "The daemon does not answer, and mail may be waiting; see `systemctl status bloomgate`.";
  const rest = `This page shows how things were at ${answeredAt.toLocaleTimeString()}. What you have typed is kept, and a change that you have sent may still take effect.`;
  if (!outage.textContent) say(outage, "bad", `${cause}\n${rest}`);
  show(byId("health", HTMLElement), badge("bad", "No answer"));
}

async function refresh() {
  if (main.hidden || document.hidden || isRefreshing) return;
  isRefreshing = true;
  try {
    const signal = AbortSignal.timeout(ANSWER_MILLISECONDS);
    await Promise.all([loadLists(signal), loadChart(signal)]);
    const wasOut = outage.textContent !== "";
    answeredAt = new Date();
    say(outage, "plain", "");
    if (wasOut) showView();
    else if (currentView() === "hits") refreshHits();
  } catch (error) {
    showOutage(error);
  }
  isRefreshing = false;
}

/** @param {boolean} isSignedIn */
function setSignedIn(isSignedIn) {
  signIn.hidden = isSignedIn;
  main.hidden = nav.hidden = byId("sign-out", HTMLElement).hidden = !isSignedIn;
  if (isSignedIn) return;
  forgetToken();
  show(byId("health", HTMLElement));
  say(outage, "plain", "");
  token.focus();
}

/** Opens the page, if the token that is kept allows that. */
async function enter() {
  try {
    /** @type {{ token: string }} */
    const caller = await get("v1/caller", {}, AbortSignal.timeout(ANSWER_MILLISECONDS));
    if (caller.token !== "admin" && caller.token !== "read") {
      throw new Error(
        "That is the token for control panels or for learning, which cannot open this page. Use the one in `admin.token`, or in `read.token` to look without changing.",
      );
    }
    main.classList.toggle("read-only", caller.token === "read");
  } catch (error) {
    setSignedIn(false);
    const isWrong = error instanceof Refusal && error.status === 401;
    throw isWrong ? new Error("That token is wrong, or it has been replaced.") : error;
  }
  signIn.reset();
  setSignedIn(true);
  events.dispatchEvent(new Event("signed-in"));
  showView();
  refresh();
  byId("subject", HTMLElement).focus();
}

onSubmit(signIn, signInMessage, () => {
  keepToken(token.value.trim());
  return enter();
});
byId("sign-out", HTMLElement).addEventListener("click", () => {
  forgetToken();
  // Loading the page again leaves nothing behind of what it showed.
  location.reload();
});
events.addEventListener("token-refused", () => {
  if (main.hidden) return;
  setSignedIn(false);
  const text = "The token has been replaced. Sign in with the new one; what you typed is kept.";
  say(signInMessage, "warn", text);
});
events.addEventListener("changed", () => currentView() === "entries" && loadEntries());
addEventListener("hashchange", showView);
document.addEventListener("visibilitychange", refresh);
byId("span", HTMLElement).addEventListener("change", refresh);
setInterval(refresh, REFRESH_MILLISECONDS);

if (hasToken()) enter().catch((error) => say(signInMessage, "bad", errorText(error)));
else setSignedIn(false);
