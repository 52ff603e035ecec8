// Requests to the daemon. The token goes in a header and never in a cookie, so that no other
// site can make the browser send it.

const TOKEN_KEY = "bloomgate token";

/** Fires `signed-in`, `token-refused`, and `changed` after a change of entries. */
export const events = new EventTarget();

/** The daemon has refused a request. The message is its own. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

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
 * @param {string} path Relative, so that the page works below a proxy's prefix.
 * @param {RequestInit} options
 * @returns {Promise<Answer>}
 */
async function request(path, options) {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = { Authorization: `Bearer ${encodeURI(token ?? "")}` };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The daemon does not answer.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    // A slow answer to an old token must not undo a new sign-in.
    if (token === sessionStorage.getItem(TOKEN_KEY)) {
      events.dispatchEvent(new Event("token-refused"));
    }
    throw new Refusal(401, "That was not done, since the token had changed. Try again.");
  }
  // A proxy in front answers in its own words.
  const inPlace = { error: `The daemon does not answer (HTTP status ${response.status}).` };
  throw new Refusal(response.status, (await response.json().catch(() => inPlace)).error);
}

/**
 * @template Answer
 * @param {string} path
 * @param {Record<string, string | number | boolean | null>} parameters Empty ones are left out.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Answer>}
 */
export function get(path, parameters, signal) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  // URLSearchParams would write a blank as +, which the daemon refuses as ambiguous.
  const query = given.map(([name, value]) => `${name}=${encodeURIComponent(String(value))}`);
  return request(`${path}?${query.join("&")}`, { signal });
}

/**
 * @template Answer
 * @param {string} path
 * @param {object | string} body JSON, or a text as it is.
 * @returns {Promise<Answer>}
 */
export function post(path, body) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  return request(path, { method: "POST", body: text });
}

/**
 * Makes a function that asks and then draws. An answer that a later question has overtaken is
 * dropped, and so is its error.
 * @template Answer
 * @param {() => Promise<Answer>} ask
 * @param {(answer: Answer) => void} draw
 * @returns {() => Promise<void>}
 */
export function loader(ask, draw) {
  let latest = 0;
  return async () => {
    const turn = ++latest;
    try {
      const answer = await ask();
      if (turn === latest) draw(answer);
    } catch (error) {
      if (turn === latest) throw error;
    }
  };
}
