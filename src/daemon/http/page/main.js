// Signing in and out, and keeping the page up to date.

import { events, forgetToken, hasToken, keepToken } from "./api.js";
import { loadChart } from "./chart.js";
import { byId, onSubmit } from "./dom.js";
import { loadEntries, refreshEntries } from "./entries.js";
import { loadHits } from "./hits.js";
import { loadLists, showOutage } from "./lists.js";

const REFRESH_MILLISECONDS = 5000;

const signIn = byId("sign-in", HTMLFormElement);
const token = byId("token", HTMLInputElement);
const main = byId("console", HTMLElement);
const signOutButton = byId("sign-out", HTMLButtonElement);

async function refresh() {
  if (main.hidden || document.hidden) return;
  await Promise.all([loadLists(), loadChart(), loadHits(), refreshEntries()]).catch(showOutage);
}

function enter() {
  signIn.hidden = true;
  main.hidden = signOutButton.hidden = false;
  byId("subject", HTMLElement).focus();
  refresh();
}

/** Loading the page again leaves nothing behind of what it showed. */
function signOut() {
  forgetToken();
  if (!main.hidden) location.reload();
}

onSubmit(signIn, byId("sign-in-message", HTMLElement), async () => {
  keepToken(token.value.trim());
  await loadLists().catch((error) => {
    forgetToken();
    throw error;
  });
  signIn.reset();
  enter();
});
signOutButton.addEventListener("click", signOut);
events.addEventListener("signed-out", signOut);
events.addEventListener("changed", () => loadEntries().catch(showOutage));
document.addEventListener("visibilitychange", refresh);
byId("span", HTMLElement).addEventListener("change", refresh);
byId("hits-search", HTMLElement).addEventListener("input", () => loadHits().catch(showOutage));
byId("entries-search", HTMLElement).addEventListener("input", () =>
  loadEntries().catch(showOutage),
);
setInterval(refresh, REFRESH_MILLISECONDS);

if (hasToken()) {
  enter();
} else {
  signIn.hidden = false;
  token.focus();
}
