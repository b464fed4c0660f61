/* A database of its own for each test file, and the recipes on it. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { after, test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const DEADLINE_MS = 15_000;

const creator = new pg.Client(`${process.env.SERVER_URL}/postgres`);
await creator.connect();
await creator.query(`CREATE DATABASE test${process.pid}`);
await creator.end();

// The recipes read this when they are imported.
process.env.DATABASE_URL = `${process.env.SERVER_URL}/test${process.pid}`;
export const recipe = (name) => import(`../recipes/${name}.mjs`);

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
export const rows = async (text, ...values) =>
  (await pool.query({ text, values, rowMode: "array" })).rows;
export const column = async (...query) => (await rows(...query)).flat();

// The extension is off the search path, as the recipes advise.
await pool.query("CREATE SCHEMA streams; CREATE EXTENSION streams SCHEMA streams");
await pool.query(readFileSync(new URL("../recipes/tables.sql", import.meta.url), "utf8"));

export const { streams } = await recipe("streams");
after(async () => {
  await streams.close();
  await pool.end();
});

export const test = (name, body) => nodeTest(name, { timeout: 2 * DEADLINE_MS }, body);

/** Poll until the condition gives something true, and return that. */
export async function eventually(condition) {
  const deadline = Date.now() + DEADLINE_MS;
  let result = await condition();
  for (; !result && Date.now() < deadline; result = await condition()) await sleep(10);
  assert.ok(result, `never held: ${condition}`);
  return result;
}

/** Serve an Express application on loopback for one test.  Gives its address and its server. */
export async function listen(t, app) {
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, server };
}
