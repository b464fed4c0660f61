/* Calls to the server, and the buttons that make them. */

const CALL_MS = 8000;

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

export class CallError extends Error {
  /** @param {number} status 0 if there was no answer @param {string} [message] */
  constructor(status, message = "The server did not answer.") {
    super(message);
    this.status = status;
    /** Whether the same call may succeed once the server or the database is back. */
    this.outage = status === 0 || status === 503;
  }
}

/** @param {string} path @param {object} [body] makes it a POST */
export async function call(path, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  let response, result;
  try {
    response = await fetch(path, { ...request, signal: AbortSignal.timeout(CALL_MS) });
    result = await response.json();
  } catch {
    throw new CallError(0);
  }
  if (!response.ok) throw new CallError(response.status, result.error);
  return result;
}

/**
 * Post for a button, which shows as busy meanwhile.
 * @param {HTMLElement} button @param {string} path @param {object} body
 */
export async function post(button, path, body) {
  button.ariaBusy = "true";
  try {
    return await call(path, body);
  } finally {
    button.ariaBusy = null;
  }
}

/** Say what failed and why, and whether to try again. @param {string} what @param {unknown} error */
export function failureText(what, error) {
  const { message, outage } = /** @type {CallError} */ (error);
  return `${what} ${message}${outage ? " Try again." : ""}`;
}
