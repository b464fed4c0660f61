/* What the demo accepts, and how it says no. */
import { randomUUID } from "node:crypto";
import escapeHtml from "escape-html";
import express from "express";
import { StreamError } from "pg-streams";
import { isUuid, promptProblem } from "./public/prompt.mjs";

const LOOPBACK = /^(http:\/\/)?(127\.0\.0\.1|localhost)(:\d+)?$/;

export class HttpError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * There is no login, so other sites open in the same browser must stay out.
 * Behind a proxy, Host and Origin have different ports.
 * @type {import("express").RequestHandler}
 */
export const ownPageOnly = (req, res, next) => {
  const { host = "", origin = host, "sec-fetch-site": site = "same-origin" } = req.headers;
  const foreign = req.method !== "GET" && site !== "same-origin";
  if (foreign || !LOOPBACK.test(host) || !LOOPBACK.test(origin)) {
    throw new HttpError(403, "This demo answers its own page only.");
  }
  res.set({ "content-security-policy": "default-src 'self'", "cache-control": "no-store" });
  next();
};

const limit = "32kb";
export const readBody = [express.urlencoded({ limit }), express.json({ limit, type: () => true })];

/** @param {unknown} body @returns {{ id: string, prompt: string }} */
export function promptOf(body) {
  const { id = randomUUID(), prompt } = Object(body);
  const problem = promptProblem(prompt);
  if (problem) throw new HttpError(400, problem);
  if (!isUuid(id)) throw new HttpError(400, "The id must be a UUID.");
  return { id, prompt };
}

/** Whether a person will see the reply as a page. @param {import("express").Request} req */
export const wantsPage = (req) => req.accepts(["json", "html"]) === "html";

/** @type {import("express").RequestHandler} */
export const notFound = () => {
  throw new HttpError(404, "There is no page at this address.");
};

/** What to tell the visitor. @param {Error & { status?: number }} error */
function refusalOf(error) {
  const code = error instanceof StreamError ? (error.code ?? "") : "";
  if (code === "08007") return new HttpError(503, "The database did not answer.");
  if (code.startsWith("22") || code === "ST004") {
    return new HttpError(404, "There is no such answer.");
  }
  if (error.status === 413) return new HttpError(413, "The prompt is too long.");
  if (error.status && error.status < 500) return new HttpError(error.status, error.message);
  console.error(error);
  return new HttpError(500, "The server failed; its terminal says why.");
}

/** @param {string} message */
const errorPage = (message) => `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>streams: ${escapeHtml(message)}</title>
<link rel="icon" href="/icon.svg">
<link rel="stylesheet" href="/style.css">
<header><img src="/icon.svg" alt="" width="40" height="40"><h1>streams</h1></header>
<main><div class="card"><p>${escapeHtml(message)}</p><a href="/">Go to the demo</a></div></main>
</html>`;

/** @type {import("express").ErrorRequestHandler} */
export const sendError = (error, req, res, _next) => {
  const { status, message } = refusalOf(error);
  res.status(status).send(wantsPage(req) ? errorPage(message) : { error: message });
};

/** @param {import("express").Express} app */
export function listen(app) {
  const server = app.listen(Number(process.env.PORT ?? 8642), "127.0.0.1", (error) => {
    if (error) {
      console.error(`${error.message}\nSet PORT to a free port, or to 0 for any.`);
      process.exit(1);
    }
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    console.log(`Open http://127.0.0.1:${port}/ in a browser.  Ctrl-C ends the demo.`);
  });
}
