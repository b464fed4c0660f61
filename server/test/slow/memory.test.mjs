/* Many bad clients at once, against the default limits, with the server's memory capped. */
import { readFileSync } from "node:fs";
import {
  assert,
  eventually,
  PLAIN_PROGRAM,
  range,
  Server,
  serve,
  sleep,
  slowTest,
} from "../support.mjs";
import { ask, assertServes, dial, head, statusesOf, statusOf, withBody } from "../wire.mjs";

const server = await Server.shared();
const MB = 2 ** 20;

/** A server whose allocations fail beyond this many MB, which ends it. */
const capped = (cap, ...args) =>
  serve(server.config, args, {
    program: PLAIN_PROGRAM,
    through: ["prlimit", `--data=${cap * MB}`],
  });

function peakOf(http) {
  assert.equal(http.exitCode ?? http.signalCode, null, http.err);
  const status = readFileSync(`/proc/${http.pid}/status`, "utf8");
  return Math.round(status.match(/VmHWM:\s*(\d+)/)[1] / 1024);
}

/** Open connections that send this, and that read nothing if "isDeaf". */
async function crowd(http, count, request, isDeaf = false) {
  const sockets = [];
  for (const n of range(count)) {
    const socket = await dial(http);
    if (isDeaf) socket.pause();
    socket.write(typeof request === "function" ? request(n) : request);
    sockets.push(socket);
  }
  return sockets;
}

/** Wait until the server's memory has stopped growing, and check that it still serves. */
async function assertCopes(http) {
  for (let before = -1; before !== peakOf(http); await sleep(2000)) before = peakOf(http);
  await assertServes(http);
  console.log(`peak: ${peakOf(http)} MB`);
}

slowTest("100 bodies of 16 MB that never end, and then 40 that do", async () => {
  const http = await capped(800);
  await server.append("sink", "a");
  const request = withBody("POST", "/v1/stream/sink", "x".repeat(16 * MB));
  const unfinished = await crowd(http, 100, request.subarray(0, -1));
  await eventually(() => unfinished.filter((socket) => statusesOf(socket)[0] === 503).length >= 84);
  await assertCopes(http);
  for (const socket of unfinished) socket.destroy();

  const statuses = [];
  await eventually(async () => (await ask(http, request)) === 204);
  for (const socket of await crowd(http, 40, request)) statuses.push(await statusOf(socket));
  assert.ok(
    statuses.every((status) => [204, 503].includes(status)),
    `${statuses}`,
  );
  const stored = await server.value("SELECT last_seq::int - 2 FROM stream_info('sink')");
  assert.equal(stored, statuses.filter((status) => status === 204).length);
  await assertCopes(http);
});

slowTest("a JSON message of five million objects", async () => {
  const http = await capped(200);
  const body = `{"a":[${"{},".repeat(5 * MB)}0]}`;
  assert.equal(
    await ask(
      http,
      withBody("PUT", "/v1/stream/wide", body, { "content-type": "application/json" }),
    ),
    201,
  );
  assert.ok((await (await http.fetch("/v1/stream/wide")).text()) === `[${body}]`);
  await assertCopes(http);
});

slowTest("5,000 heads at their limit that never end", async () => {
  const http = await capped(300);
  await crowd(
    http,
    5000,
    `GET /${"x".repeat(8000)} HTTP/1.1\r\nAuthorization: ${"x".repeat(24_000)}`,
  );
  await assertCopes(http);
});

slowTest("1,000 readers that never read, each at another place of a long stream", async () => {
  const http = await capped(500);
  await server.rows(
    "SELECT stream_append('long', repeat('x', 100000)) FROM generate_series(1, 2000)",
  );
  await crowd(http, 1000, (n) => head("GET", `/v1/events?stream=long&after=${n}`), true);
  await assertCopes(http);
});

slowTest(
  "readers that never read entries of 16 MB, which escaping makes six times as large",
  async () => {
    const http = await capped(800);
    await server.rows(
      `SELECT stream_append('huge' || n, repeat(chr(1), ${16 * MB})) FROM generate_series(0, 19) n`,
    );
    await crowd(http, 60, (n) => head("GET", `/v1/events?stream=huge${n % 20}`), true);
    await crowd(http, 60, (n) => head("GET", `/v1/stream/huge${n % 20}`), true);
    await assertCopes(http);
    assert.equal((await (await http.fetch("/v1/stream/huge0")).arrayBuffer()).byteLength, 16 * MB);
  },
);

slowTest("clients that send requests without end, and read no reply", async () => {
  const http = await capped(200);
  await server.rows("SELECT stream_append('page', repeat('x', 100000))");
  for (const request of [
    head("GET", "/v1/stream/page"),
    head("OPTIONS", "/v1/stream/page", { authorization: null }),
  ]) {
    await crowd(http, 10, Buffer.from(request.repeat(200_000)), true);
  }
  await assertCopes(http);
});

slowTest("more connections than the process may have files", async () => {
  const http = await serve(server.config, [], {
    program: PLAIN_PROGRAM,
    through: ["prlimit", "--nofile=256"],
  });
  const sockets = await crowd(http, 400, head("GET", "/v1/stream/none"));
  const statuses = await Promise.all(sockets.map(statusOf));
  assert.deepEqual([...new Set(statuses)].sort(), [404, 503]);
  for (const socket of sockets) socket.destroy();
  await eventually(async () => (await ask(http, head("GET", "/v1/stream/none"))) === 404);
  await assertServes(http);
});

slowTest("the default number of connections, and one more", async () => {
  const http = await capped(400, "--idle-timeout", "10 min");
  const sockets = await crowd(http, 16_384, head("GET", "/v1/events?stream=quiet"));
  for (const socket of sockets) assert.equal(await statusOf(socket), 200);
  assert.equal(await ask(http, head("GET", "/v1/stream/quiet")), 503);
  await server.append("quiet", "for all");
  await eventually(() => sockets.every((socket) => socket.received.includes("for all")));
  console.log(`peak: ${peakOf(http)} MB`);
});
