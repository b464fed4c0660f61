/*
 * Each stated limit of the HTTP server, just below and above, and clients that
 * are slow.  slow/memory.test.mjs has many of them at once.
 */
import { assert, defer, eventually, range, Server, serve, test, unique } from "./support.mjs";
import { ask, assertServes, dial, head, statusesOf, statusOf, withBody } from "./wire.mjs";

const server = await Server.shared();
const MB = 2 ** 20;
const JSON_TYPE = { "content-type": "application/json" };

/** A server that is ended, with a report, if it takes more memory than this. */
const capped = (...args) =>
  serve(server.config, args, {
    env: { ASAN_OPTIONS: "hard_rss_limit_mb=400:quarantine_size_mb=32" },
  });

async function newStream(http, headers) {
  const name = unique();
  assert.equal(await ask(http, withBody("PUT", `/v1/stream/${name}`, "", headers)), 201);
  return [
    `/v1/stream/${name}`,
    () => server.value("SELECT last_seq::int FROM stream_info($1)", name),
  ];
}

/** Send a byte now and then, until the test ends. */
function trickle(socket) {
  const timer = setInterval(() => socket.write("x"), 50);
  defer(() => clearInterval(timer));
}

test("a name has up to 255 bytes", async () => {
  const http = await capped();
  const put = (name) => ask(http, withBody("PUT", `/v1/stream/${name}`, ""));
  assert.equal(await put(`${"%C3%A9".repeat(127)}a`), 201);
  for (const name of [
    "%C3%A9".repeat(128),
    "%00",
    "a%0A",
    "%7F",
    "%C2%80",
    "%FF",
    "%",
    "%4",
    "%zz",
  ]) {
    assert.equal(await put(name), 400, name);
  }
});

test("the path and query have up to 8 kB, and the headers 32 kB", async () => {
  const http = await capped();
  const [path] = await newStream(http);
  const target = (length) => `${path}?pad=`.padEnd(length, "x");
  assert.equal(await ask(http, head("GET", target(8192))), 200);
  assert.equal(await ask(http, head("GET", target(8193))), 414);
  assert.equal(await ask(http, head("GET", path, { cookie: "x".repeat(32_000) })), 200);
  assert.equal(await ask(http, head("GET", path, { cookie: "x".repeat(32_769) })), 431);
  assert.equal(await ask(http, head("GET", path, { a: range(10_000).map(() => "") })), 431);

  // The refusal does not wait for an end that may never come.
  assert.equal(await ask(http, `GET ${target(100_000)}`), 414);
  assert.equal(await ask(http, `GET ${path} HTTP/1.1\r\nCookie: ${"x".repeat(100_000)}`), 431);
  await assertServes(http);
});

test("a body has up to 16 MB, with a length or in chunks", async () => {
  const http = await capped();
  const [path, lastSeq] = await newStream(http);
  const chunked = (size) =>
    `${head("POST", path, { "content-type": "text/plain", "transfer-encoding": "chunked" })}` +
    `1\r\nx\r\n${(size - 1).toString(16)}\r\n${"x".repeat(size - 1)}\r\n0\r\n\r\n`;
  assert.equal(await ask(http, withBody("POST", path, "x".repeat(16 * MB))), 204);
  assert.equal(await ask(http, chunked(16 * MB)), 204);
  assert.equal(await ask(http, withBody("POST", path, "x".repeat(16 * MB + 1))), 413);
  assert.equal(await ask(http, chunked(16 * MB + 1)), 413);
  for (const length of [16 * MB + 1, 2 ** 32 + 1, "18446744073709551615"]) {
    const headers = {
      "content-type": "text/plain",
      "content-length": length,
      expect: "100-continue",
    };
    assert.equal(await ask(http, head("POST", path, headers)), 413);
  }
  assert.equal(await lastSeq(), 2);
  await assertServes(http);
});

test("a body is not waited for without a token, and may be no larger than an entry", async () => {
  const http = await capped("--max-body-size", "17 MB");
  const [path, lastSeq] = await newStream(http);
  const unsent = { "content-type": "text/plain", "content-length": MB, authorization: null };
  assert.equal(await ask(http, head("POST", path, unsent)), 401);
  assert.equal(await ask(http, withBody("POST", path, "x".repeat(16 * MB + 1))), 413);
  assert.equal(await lastSeq(), 0);
});

test("a JSON message nests up to 2,048 deep, and an array has up to 100,000 elements", async () => {
  const http = await capped();
  const [path, lastSeq] = await newStream(http, JSON_TYPE);
  const post = (body) => ask(http, withBody("POST", path, body, JSON_TYPE));
  for (const nested of [
    (n) => "[".repeat(n) + "]".repeat(n),
    (n) => `${'{"a":'.repeat(n - 1)}{}${"}".repeat(n - 1)}`,
  ]) {
    assert.equal(await post(`[${nested(2048)}]`), 204);
    assert.equal(await post(`[${nested(2049)}]`), 400);
  }
  assert.equal(await post("[".repeat(16 * MB)), 400);
  assert.equal(await post(JSON.stringify(range(100_001))), 413);
  assert.equal(await lastSeq(), 2);
  assert.equal(await post(JSON.stringify(range(100_000))), 204);
  assert.equal(await lastSeq(), 100_002);
  await assertServes(http);
});

test("a connection beyond the limit gets 503, and the others go on", async () => {
  const http = await capped("--max-connections", "20");
  const sockets = [];
  for (const _ of range(20)) {
    const socket = await dial(http);
    socket.write(head("GET", "/healthz"));
    assert.equal(await statusOf(socket), 200);
    sockets.push(socket);
  }
  const extra = await dial(http);
  extra.write(head("GET", "/v1/stream/any"));
  assert.equal(await statusOf(extra), 503);
  assert.match(extra.received, /^retry-after: \d/im);
  assert.equal(
    await ask(http, head("GET", "/v1/events?stream=any")),
    200,
    "an EventSource is told to retry",
  );

  sockets[0].write(head("GET", "/healthz"));
  await eventually(() => `${statusesOf(sockets[0])}` === "200,200");
  sockets[1].destroy();
  await eventually(async () => (await ask(http, head("GET", "/v1/stream/any"))) === 404);
});

test("slow senders are cut off at the request's time, store nothing, and delay nobody", async () => {
  const http = await capped("--request-timeout", "2 s", "--idle-timeout", "2 s");
  const [path, lastSeq] = await newStream(http);
  const beginnings = [
    `GET ${path}?`,
    `GET ${path} HTTP/1.1\r\nCookie: `,
    head("POST", path, { "content-type": "text/plain", "content-length": 100_000 }),
    `${head("POST", path, { "content-type": "text/plain", "transfer-encoding": "chunked" })}ffff\r\n`,
  ];
  const slow = await Promise.all(beginnings.map(() => dial(http)));
  for (const [n, socket] of slow.entries()) {
    socket.write(beginnings[n]);
    trickle(socket);
  }
  const silent = await dial(http);
  const live = await dial(http);
  live.write(head("GET", "/v1/events?stream=patient"));
  await assertServes(http);

  const inTime = await dial(http);
  inTime.write(head("POST", path, { "content-type": "text/plain", "content-length": 5 }));
  inTime.write("xx");
  for (const _ of range(3))
    await new Promise((resolve) => setTimeout(() => inTime.write("x", resolve), 50));
  assert.equal(await statusOf(inTime), 204);

  for (const socket of slow) assert.ok([408, 503].includes(await statusOf(socket)));
  await eventually(() => [...slow, silent, inTime].every((socket) => socket.closed));
  assert.equal(await lastSeq(), 1);
  await server.append("patient", "still here");
  await eventually(() => live.received.includes("still here"));
});

test("a write that waits for a transaction gets 503 at the request's time, and is not made later", async () => {
  const http = await capped("--request-timeout", "2 s");
  await server.append("held", "a");
  const session = await server.session();
  await session.query("BEGIN; SELECT stream_close('held')");
  const waiting = ask(http, withBody("POST", "/v1/stream/held", "b"));
  await assertServes(http);
  assert.equal(await waiting, 503);
  await session.query("ROLLBACK");
  assert.equal(await ask(http, withBody("POST", "/v1/stream/held", "c")), 204);
  assert.deepEqual(await server.stored("held"), ["a", "c"]);
});

test("bodies beyond the buffer get 503 until there is room", async () => {
  const http = await capped("--max-body-size", "1 MB", "--max-buffer-size", "4 MB");
  const [path] = await newStream(http);
  const request = withBody("POST", path, "x".repeat(MB));
  const sockets = await Promise.all(range(8).map(() => dial(http)));
  for (const socket of sockets) socket.write(request.subarray(0, -1));
  await eventually(() => sockets.filter((socket) => statusesOf(socket)[0] === 503).length >= 4);
  for (const socket of sockets) socket.write("x");
  const statuses = await Promise.all(sockets.map(statusOf));
  assert.deepEqual([...new Set(statuses)].sort(), [204, 503]);
  await eventually(async () => (await ask(http, request)) === 204);
});

test("a reader that does not read delays nobody, and misses nothing when it goes on", async () => {
  const http = await capped();
  const [stalled, reading] = [await dial(http), await dial(http)];
  for (const socket of [stalled, reading]) socket.write(head("GET", "/v1/events?stream=flood"));
  await Promise.all([stalled, reading].map(statusOf));
  stalled.pause();
  await server.rows(
    "SELECT stream_append('flood', repeat('x', 50000)) FROM generate_series(1, 400)",
  );
  await server.close("flood");
  const receivesAll = async (socket) => {
    await eventually(() => socket.received.slice(-200).includes("event: end"));
    const seqs = [...socket.received.matchAll(/^id: [1-9]\d*:([1-9]\d*)$/gm)].map(
      ([, seq]) => seq - 1,
    );
    assert.deepEqual(seqs, range(401));
  };
  await receivesAll(reading);
  await assertServes(http);
  await receivesAll(stalled.resume());
});

test("a request with two readings is refused, and what follows it is not served", async () => {
  const http = await capped();
  const [path, lastSeq] = await newStream(http);
  for (const framing of [
    { "content-length": 5, "transfer-encoding": "chunked" },
    { "content-length": [5, 0] },
    { "content-length": "-5" },
    { "transfer-encoding": "chunked, identity" },
    { "content-length ": 5 },
  ]) {
    const socket = await dial(http);
    socket.write(
      `${head("POST", path, { "content-type": "text/plain", ...framing })}0\r\n\r\n${withBody("POST", path, "a")}`,
    );
    await eventually(() => socket.closed);
    assert.deepEqual(statusesOf(socket), [400], JSON.stringify(framing));
  }
  assert.equal(await lastSeq(), 0);
});
