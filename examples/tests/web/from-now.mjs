/* A reader of Server-Sent Events that starts at "now", and is cut off before its first entry. */
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect, createServer as createRelay } from "node:net";
import { pipeline } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { Streams } from "pg-streams";
import { eventually } from "./demo.mjs";

/** Longer than sse() waits for the database before it sends its headers. */
const SLOW_LOOK_MS = 1500;
let nextPort = 7000;

export const FROM_NOW_CASES = {
  "a stream with entries": { exists: true, delayMs: 0 },
  "a stream that does not exist yet": { exists: false, delayMs: 0 },
  "a slow first look": { exists: true, delayMs: SLOW_LOOK_MS },
};

/** The config of a way to the database on which connecting takes this long. */
async function delayed(t, config, delayMs) {
  const socket = (port) => `${config.host}/.s.PGSQL.${port}`;
  const port = nextPort++;
  const relay = createRelay(async (client) => {
    await setTimeout(delayMs);
    pipeline(client, connect(socket(config.port)), client, () => {});
  });
  await once(relay.listen(socket(port)), "listening");
  t.after(() => relay.close());
  return { ...config, port };
}

/**
 * Assert that the reader gets what was appended while it was away, and nothing older.
 * startReader(url) opens an EventSource on url + "events", and gives a function that
 * returns the data of its "start" and "message" events so far.
 */
export async function assertNothingLost(t, demo, { exists, delayMs }, startReader) {
  const stream = `now:${randomUUID()}`;
  const append = (data) => demo.database.query("SELECT stream_append($1, $2)", [stream, data]);
  if (exists) await append("old");
  const streams = new Streams(await delayed(t, demo.config, delayMs));
  let first, appended;
  const server = createServer(async (request, response) => {
    if (request.url !== "/events") return response.setHeader("content-type", "text/html").end();
    first ??= response;
    await appended;
    await streams.sse(stream, request, response, { after: "now", retryMs: 10 });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  t.after(() => streams.close());

  const received = await startReader(`http://127.0.0.1:${server.address().port}/`);
  await eventually(async () => (await received()).start.length > 0, "a start event");
  assert.deepEqual((await received()).start, [{ exists }]);
  first.destroy();
  appended = append("while away");
  await eventually(async () => (await received()).start.length > 1, "a second start event");
  await append("afterwards");
  await eventually(async () => (await received()).message.includes("afterwards"));
  assert.deepEqual((await received()).message, ["while away", "afterwards"]);
}
