/* The recipes for Server-Sent Events, each on a real server and read by an EventSource. */
import assert from "node:assert/strict";
import { after } from "node:test";
import { EventSource } from "eventsource";
import fastify from "fastify";
import { eventually, listen, recipe, streams, test } from "./support.mjs";

const ORIGIN = "https://app.example.com";
const ANN = { cookie: "user=1", origin: ORIGIN };

async function listenFastify(app) {
  return { url: await app.listen({ host: "127.0.0.1", port: 0 }), server: app.server };
}

/** Fastify can send a web Response, so it stands in for the frameworks that pass a Request. */
function hostOf({ GET }) {
  return fastify().get("/answers/:id", ({ url, headers, params }) =>
    GET(new Request(`http://127.0.0.1${url}`, { headers }), { params: Promise.resolve(params) }),
  );
}

const fastifyApp = (await recipe("fastify")).app;
const fastifyServer = await listenFastify(fastifyApp);
const responseHost = hostOf(await recipe("response"));
const responseServer = await listenFastify(responseHost);
after(() => Promise.all([fastifyApp.close(), responseHost.close()]));

const SERVERS = {
  Express: async (t) => listen(t, (await recipe("express")).app),
  "a web Response": () => responseServer,
  Fastify: () => fastifyServer,
};

let answers = 0;

/** A new answer of Ann's, with one entry. */
async function newAnswer(url) {
  const stream = `user/1/answer/${++answers}`;
  await streams.append(stream, "one");
  return { stream, address: `${url}/answers/${answers}` };
}

for (const [name, start] of Object.entries(SERVERS)) {
  test(`${name}: entries arrive as they come, and once each across a cut`, async (t) => {
    const { url, server } = await start(t);
    const { stream, address } = await newAnswer(url);
    const source = new EventSource(address, {
      fetch: (url, init) => fetch(url, { ...init, headers: { ...init.headers, ...ANN } }),
    });
    t.after(() => source.close());
    const received = [];
    for (const type of ["message", "end"]) {
      source.addEventListener(type, ({ data }) => received.push(JSON.parse(data)));
    }
    await eventually(() => received.length === 1);
    await streams.append(stream, "two\nlines");
    await eventually(() => received.length === 2);
    server.closeAllConnections();
    await streams.append(stream, "three");
    await streams.end(stream, "done");
    await eventually(() => received.includes("done"));
    assert.deepEqual(received, ["one", "two\nlines", "three", "done"]);
  });

  test(`${name}: nobody gets another's answer`, async (t) => {
    const { address } = await newAnswer((await start(t)).url);
    assert.equal((await fetch(address)).status, 401);
    assert.equal((await fetch(address, { headers: { cookie: "user=2" } })).status, 404);
    assert.equal((await fetch(`${address}%0A`, { headers: ANN })).status, 400);
  });
}

test("Fastify: events and refusals carry the CORS headers", async () => {
  const { stream, address } = await newAnswer(fastifyServer.url);
  await streams.end(stream, "done");
  const atEnd = { "last-event-id": `${(await streams.info(stream)).streamId}:2` };
  for (const [status, url, headers] of [
    [200, address, {}],
    [204, address, atEnd],
    [404, `${address}0`, {}],
  ]) {
    const response = await fetch(url, { headers: { ...ANN, ...headers } });
    assert.equal(response.status, status);
    assert.equal(response.headers.get("access-control-allow-origin"), ORIGIN);
    assert.equal(response.headers.get("access-control-allow-credentials"), "true");
    await response.text();
  }
});

for (const [name, close] of Object.entries({
  Express: (server) => new Promise((resolve) => server.close(resolve)),
  Fastify: () => fastifyApp.close(),
})) {
  test(`${name}: an open response lets the server shut down`, async (t) => {
    const { url, server } = await SERVERS[name](t);
    const response = await fetch((await newAnswer(url)).address, { headers: ANN });
    const [text] = await Promise.all([response.text(), close(server)]);
    assert.match(text, /^event: start$/m);
  });
}
