/*
 * The demo's web server.  An answer lives in the stream "answer:<id>" and
 * nowhere else, so any number of these could serve it.  Connects by the PG*
 * variables, and listens on loopback at $PORT.
 */
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import pg from "pg";
import { StreamError, StreamReader } from "../node/stream-reader.mjs";

/**
 * @typedef {import("node:http").IncomingMessage} Request
 * @typedef {import("node:http").ServerResponse} Response
 * @typedef {(request: Request, response: Response, id: string) => Promise<object | void>} Handler
 */

const MAX_PROMPT = 2000;
const MAX_BODY = 16_384;
const MAX_PRODUCERS = 8;

const pool = new pg.Pool().on("error", (error) => console.warn(`${error}`));
const reader = new StreamReader();

// Kept only for the two buttons that cause trouble on purpose.
/** @type {Map<string, import("node:child_process").ChildProcess>} */
const producers = new Map();
/** @type {Map<Response, string>} */
const viewers = new Map();

class HttpError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} id @returns {Promise<{ stream: string, streamId: number, prompt: string }>} */
async function findAnswer(id) {
  const { rows } = await pool.query("SELECT * FROM stream_info($1)", [`answer:${id}`]);
  if (rows.length === 0) throw new HttpError(404, "There is no such answer, or it has expired.");
  const [{ stream, stream_id, metadata }] = rows;
  return { stream, streamId: Number(stream_id), prompt: metadata.prompt };
}

/** @param {Request} request */
async function readPrompt(request) {
  if (!(Number(request.headers["content-length"]) <= MAX_BODY)) {
    throw new HttpError(413, "The request is too long.");
  }
  const { prompt } = Object(await json(request).catch(() => null));
  // Postgres text can hold neither NUL nor half a surrogate pair.
  if (typeof prompt !== "string" || !prompt.trim() || /[\0\p{Surrogate}]/u.test(prompt)) {
    throw new HttpError(400, "The prompt must be some text.");
  }
  if (prompt.length > MAX_PROMPT) throw new HttpError(400, "The prompt is too long.");
  return prompt;
}

/** @type {Handler} */
async function startAnswer(request) {
  const prompt = await readPrompt(request);
  if (producers.size >= MAX_PRODUCERS) throw new HttpError(429, "Too many answers are running.");
  const id = randomUUID();
  const producer = fork(new URL("producer.mjs", import.meta.url), [`answer:${id}`, prompt]);
  producers.set(id, producer);
  await new Promise((resolve, reject) => {
    producer.once("message", resolve).once("error", reject);
    producer.once("close", () => {
      producers.delete(id);
      reject(new Error("the producer did not start"));
    });
  });
  return { id };
}

/**
 * Server-Sent Events.  Each event's id is its seq, which the browser sends back
 * as Last-Event-ID when it reconnects.
 * @type {Handler}
 */
async function sendEvents(request, response, id) {
  const gone = new AbortController();
  const { signal } = gone;
  response.once("close", () => gone.abort());
  const after = Number(request.headers["last-event-id"] ?? 0);
  if (!Number.isSafeInteger(after) || after < 0) throw new HttpError(400, "Bad Last-Event-ID.");
  const { stream, streamId } = await findAnswer(id);

  response.writeHead(200, { "content-type": "text/event-stream" });
  response.write(`retry: 700\nevent: start\ndata: ${after}\n\n`);
  try {
    viewers.set(response, id);
    for await (const entry of reader.follow(stream, after, { streamId, signal })) {
      const event = `id: ${entry.seq}\ndata: ${JSON.stringify(entry)}\n\n`;
      if (!response.write(event)) await once(response, "drain", { signal });
    }
  } catch (error) {
    if (error instanceof StreamError) response.write("event: gone\ndata:\n\n");
    else if (!signal.aborted) throw error;
  } finally {
    viewers.delete(response);
    response.end();
  }
}

/** The producer's next append fails, wherever it runs. @type {Handler} */
async function stopAnswer(_request, _response, id) {
  const { stream, streamId } = await findAnswer(id);
  await pool.query("SELECT stream_close($1, 'cancelled', if_open => true, stream_id => $2)", [
    stream,
    streamId,
  ]);
}

/** @type {Handler} */
async function killProducer(_request, _response, id) {
  producers.get(id)?.kill("SIGKILL");
}

/** @type {Handler} */
async function dropConnections(_request, _response, id) {
  for (const [viewer, answer] of viewers) if (answer === id) viewer.destroy();
}

/** @param {string} name @param {string} type @returns {Handler} */
function file(name, type) {
  return async (_request, response) => {
    const body = await readFile(new URL(`public/${name}`, import.meta.url));
    response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(body);
  };
}

/** @type {Record<string, Handler>} */
const ROUTES = {
  "GET /": file("index.html", "text/html"),
  "GET /page.mjs": file("page.mjs", "text/javascript"),
  "GET /style.css": file("style.css", "text/css"),
  "GET /icon.svg": file("icon.svg", "image/svg+xml"),
  "POST /answers": startAnswer,
  "GET /answers/ID": (_request, _response, id) => findAnswer(id),
  "GET /answers/ID/events": sendEvents,
  "POST /answers/ID/stop": stopAnswer,
  "POST /answers/ID/kill": killProducer,
  "POST /answers/ID/drop": dropConnections,
};

/** @param {Request} request @param {Response} response */
async function route(request, response) {
  // There is no login, so other sites open in the same browser must stay out.
  const { host = "", origin = `http://${host}` } = request.headers;
  if (!/^(127\.0\.0\.1|localhost)(:\d+)?$/.test(host) || origin !== `http://${host}`) {
    throw new HttpError(403, "This demo answers its own page only.");
  }
  const [path = ""] = (request.url ?? "").split("?");
  const [id = "ID"] = path.match(/[0-9a-f-]{36}/) ?? [];
  const handler = ROUTES[`${request.method} ${path.replace(id, "ID")}`];
  if (!handler) throw new HttpError(404, "There is no such page.");
  return handler(request, response, id);
}

const server = createServer(async (request, response) => {
  /** @param {number} status @param {unknown} body */
  const reply = (status, body) => {
    if (response.headersSent) return response.end();
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };
  response.setHeader("content-security-policy", "default-src 'self'");
  response.setHeader("cache-control", "no-store");
  try {
    reply(200, (await route(request, response)) ?? {});
  } catch (error) {
    if (error instanceof HttpError) return reply(error.status, { error: error.message });
    console.error(error);
    reply(500, { error: "The server failed; its terminal says why." });
  }
});

server.on("error", (error) => {
  console.error(`${error.message}\nSet PORT to a free port, or to 0 for any.`);
  process.exit(1);
});
server.listen(Number(process.env.PORT ?? 8642), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Open http://127.0.0.1:${port}/ in a browser.  Ctrl-C ends the demo.`);
});
