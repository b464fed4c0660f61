/* The JavaScript of the README and the guides, and the guides' statements with parameters. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import {
  aborted,
  assert,
  connect,
  defer,
  eventually,
  gate,
  range,
  Server,
  test,
} from "./support.mjs";

const server = await Server.shared();
const AsyncFunction = (async () => {}).constructor;

function blocks(page, language) {
  const text = readFileSync(new URL(`../../../${page}`, import.meta.url), "utf8");
  const fenced = new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms");
  return [...text.matchAll(fenced)].map(([, code]) => code);
}

/** Run a page's JavaScript with these names in scope, and Streams bound to a database. */
function runScript(page, config, scope = {}) {
  const [code] = blocks(page, "js");
  function Streams() {
    return connect(config);
  }
  const body = code.replace('import { Streams } from "pg-streams";', "");
  return new AsyncFunction("Streams", ...Object.keys(scope), body)(
    Streams,
    ...Object.values(scope),
  );
}

/** As much of Express as the pages use. */
async function application() {
  const routes = new Map();
  const http = createServer((request, response) => {
    const [, first, id, ...rest] = request.url.split("/");
    request.params = { id };
    request.user = { id: 7 };
    response.sendStatus = (status) => response.writeHead(status).end();
    routes.get([request.method, first, ":id", ...rest].join("/"))(request, response);
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  defer(() => http.close().closeAllConnections());
  return {
    get: (path, handler) => routes.set(`GET${path}`, handler),
    post: (path, handler) => routes.set(`POST${path}`, handler),
    fetch: (path, options) => fetch(`http://127.0.0.1:${http.address().port}${path}`, options),
  };
}

async function dataOf(response) {
  return [...(await response.text()).matchAll(/^data: (".*)/gm)].map(([, data]) =>
    JSON.parse(data),
  );
}

test("the README's lines serve an answer and run a worker", async () => {
  const config = await server.database("CREATE EXTENSION streams");
  const app = await application();
  const shipped = gate();
  const ship = async (tx, data) => shipped.open((await tx.query("SELECT $1::text", [data])).rows);
  const mayRead = (_user, id) => id === "1";
  await runScript("README.md", config, { app, id: 1, model: () => ["a", "b"], ship, mayRead });

  assert.deepEqual(await dataOf(await app.fetch("/answers/1")), ["a", "b", "done"]);
  assert.equal((await app.fetch("/answers/2")).status, 403);
  await connect(config).append("order/1", "tea");
  assert.deepEqual(await shipped, [{ text: "tea" }]);
});

test("the LLM guide's server runs a model once, resumes and stops", async () => {
  const app = await application();
  const signals = [];
  async function* model({ signal }) {
    signals.push(signal);
    yield* ["The", " sky"];
    await aborted(signal);
  }
  await runScript("docs/guide-llm.md", server.config, { app, model });

  for (const _ of range(2)) await app.fetch("/answers/1", { method: "POST" });
  await eventually(async () => (await server.stored("answer:7/1")).length === 2);
  const id = await server.value("SELECT stream_id FROM stream_info('answer:7/1')");
  const resumed = await app.fetch("/answers/1", { headers: { "last-event-id": `${id}:1` } });
  await app.fetch("/answers/1/stop", { method: "POST" });
  assert.deepEqual(await dataOf(resumed), [" sky", "cancelled"]);
  await aborted(signals[0]);
  assert.equal(signals.length, 1);
});

test("the LLM guide's statements work with parameters, and never mix up two answers", async () => {
  const [append, read, wait] = blocks("docs/guide-llm.md", "sql").filter((sql) =>
    sql.includes("$1"),
  );
  const create = async () => {
    await server.rows("SELECT stream_create('a')");
    return server.value("SELECT stream_id FROM stream_info('a')");
  };
  const woken = server.value(wait, "a", null, null);
  const id = await create();

  for (const _ of range(2))
    assert.equal(await server.value(append, "a", ["x", "y"], 0, "0", id), "2");
  assert.deepEqual(await woken, ["a"]);
  assert.deepEqual(await server.rows(read, "a", 1, id), [["2", "y", null, id]]);

  await server.rows("SELECT stream_delete('a')");
  await server.rows(append, "a", ["another", "answer"], 0, "0", await create());
  assert.deepEqual(await server.value(wait, "a", 2, id), ["a"]);
  await assert.rejects(server.rows(read, "a", 1, id), { code: "ST004" });
  await assert.rejects(server.rows(append, "a", ["z"], 2, "2", id), { code: "ST004" });
});

test("the outbox guide's worker bills each order once", async () => {
  const statements = blocks("docs/guide-outbox.md", "sql").join("");
  const tables = statements.match(/^CREATE TABLE .*/gm).join("");
  const perOrder = blocks("docs/guide-outbox.md", "sql").at(-1);
  const config = await server.database(`CREATE EXTENSION streams; ${tables} ${perOrder}`);
  const db = await server.session(config);
  await runScript("docs/guide-outbox.md", config);

  await db.query("INSERT INTO orders VALUES (1, 30), (2, 12); UPDATE orders SET amount = 0");
  const lags = "SELECT FROM stream_groups WHERE group_name = 'billing' AND lag = 0";
  await eventually(async () => (await db.query(lags)).rowCount === 1);
  const { rows } = await db.query({ text: "TABLE invoices ORDER BY 1", rowMode: "array" });
  assert.deepEqual(rows, [
    [1, "30"],
    [2, "12"],
  ]);
});
