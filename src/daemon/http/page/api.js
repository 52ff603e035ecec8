// Requests to the daemon. The token goes in a header and never in a cookie, so that no other
// site can make the browser send it.

const TOKEN_KEY = "bloomgate token";

/** Tells `signed-out` when the daemon refuses the token, and `changed` after an edit. */
export const events = new EventTarget();

/** A change was refused since it needs `force`. */
export class Dangerous extends Error {}

export function hasToken() {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
}

/**
 * @template Answer
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path Relative, so that the page works below a proxy's prefix.
 * @param {object} [body]
 * @returns {Promise<Answer>}
 */
export async function request(method, path, body) {
  const headers = {
    Authorization: `Bearer ${encodeURI(sessionStorage.getItem(TOKEN_KEY) ?? "")}`,
    "Content-Type": "application/json",
  };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The daemon does not answer.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) events.dispatchEvent(new Event("signed-out"));
  const refusal = await response.json().catch(() => ({ error: `HTTP status ${response.status}` }));
  throw response.status === 409 ? new Dangerous(refusal.error) : new Error(refusal.error);
}

/**
 * Makes a loader whose slow answer never replaces a newer one.
 * @template Answer
 * @param {() => Promise<Answer>} ask
 * @param {(answer: Answer) => void} draw
 * @returns {() => Promise<void>}
 */
export function loader(ask, draw) {
  let [asked, drawn] = [0, 0];
  return async () => {
    const turn = ++asked;
    const answer = await ask();
    if (turn < drawn) return;
    drawn = turn;
    draw(answer);
  };
}
