/*
 * Seeded fuzzing: of the parsers by libFuzzer (see fuzz.c), and of a running
 * server by damaged requests.  FUZZ_SEED picks another run, and FUZZ_SCALE makes
 * it so many times longer.  With --slow it is longer by default.
 */
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import {
  assert,
  mint,
  range,
  Server,
  serve,
  sign,
  slowTest,
  start,
  test,
  unique,
  WORK,
} from "./support.mjs";
import { assertServes, dial, head, statusesOf, withBody } from "./wire.mjs";

const server = await Server.shared();
const SEED = Number(process.env.FUZZ_SEED ?? 1);
const OFFSET = "0000000000000000001_0000000000000000001";

/** Inputs to start from, by the letters of fuzz.c. */
const SEEDS = {
  p: ["chat/42", "a%2Fb/../%C3%A9%25", "%c2%80%0a%", "x".repeat(255)],
  q: [
    `offset=${OFFSET}&live=sse&cursor=1`,
    "stream=a+b%26&after=now&token=a.b&raw",
    "prefix=&prefix=",
  ],
  n: ["0", "9007199254740991", OFFSET, "0009007199254740991_9223372036854775806", "12:34", "0:0"],
  m: ["2030-01-31T23:59:60Z", "0000-02-29t00:00:00.123456789-23:59"],
  h: [
    "text/plain; charset=utf-8",
    "application/json",
    "Bearer  a.b.c",
    "localhost.:80",
    "127.0.0.1",
    "[::1]:1",
    "http://localhost:1",
  ],
  j: [
    '\ufeff [1, "a\\u0000\\ud800\\\\", {"b": [null, true]}, -1.5e300] ',
    '{"é":"\\n"}',
    "[[],[[]]]",
    "12",
  ],
  c: [
    'a/b\n{"exp":2000,"streams":{"read":["a/*","b"],"append":["a/b"],"manage":null}}',
    'a*\n{"exp":1e300,"nbf":1,"streams":{"read":["a**",""],"append":["a*"],"manage":["*","\\u00e9*"]}}',
  ],
  t: [{ alg: "HS256", typ: "JWT" }, { alg: "none" }, { alg: "HS256", crit: ["b64"] }].map(
    (header) => sign({ exp: 2000 }, { header, secret: "another" }),
  ),
  l: ["\ufeffa\r\n\r\nb", "a\rb\r", `${"x".repeat(40)}\né\n`],
};

async function fuzzParsers(scale) {
  const corpus = `${WORK}/${unique("corpus")}`;
  const runs = 100_000 * scale;
  mkdirSync(corpus);
  for (const [letter, inputs] of Object.entries(SEEDS)) {
    for (const [n, input] of inputs.entries())
      writeFileSync(`${corpus}/${letter}${n}`, letter + input);
  }
  const args = [
    `-seed=${SEED}`,
    `-runs=${runs}`,
    "-max_len=1000",
    `-artifact_prefix=${WORK}/`,
    corpus,
  ];
  const fuzzer = start(args, { program: process.env.PG_STREAMS_FUZZER });
  assert.equal(await fuzzer.ended, 0, fuzzer.err.slice(-4000));
  assert.ok(fuzzer.err.includes(`Done ${runs} runs`));
}

/** Valid requests, with a token that covers "mine/" alone. */
function validRequests() {
  const token = mint({ read: ["mine/*"], append: ["mine/*"], manage: ["mine/*"] });
  const own = { authorization: `Bearer ${token}` };
  const json = { ...own, "content-type": "application/json" };
  const producer = {
    "producer-id": "p",
    "producer-epoch": 0,
    "producer-seq": 0,
    "stream-seq": "a",
  };
  return [
    withBody("PUT", "/v1/stream/mine/t", "a", { ...own, "stream-ttl": 3600 }),
    withBody("PUT", "/v1/stream/mine/j", "[1]", {
      ...json,
      "stream-expires-at": "2999-01-01T00:00:00+01:00",
    }),
    withBody("POST", "/v1/stream/mine/t", "text", { ...own, ...producer }),
    withBody("POST", "/v1/stream/mine/j", '[{"a":"\\u00e9"},2]', {
      ...json,
      "stream-closed": "true",
    }),
    `${head("POST", "/v1/stream/mine/t", { ...own, "content-type": "text/plain", "transfer-encoding": "chunked", expect: "100-continue" })}1;a=b\r\nx\r\n0\r\nA: b\r\n\r\n`,
    head("GET", `/v1/stream/mine/t?offset=${OFFSET}&live=long-poll&cursor=1`, {
      ...own,
      "if-none-match": '"a"',
    }),
    head("GET", "http://localhost/v1/stream/mine/j?offset=-1&live=sse", own),
    head("GET", "/v1/stream/theirs?offset=-1", own),
    head("GET", `/v1/events?stream=mine/t&after=0&stream_id=1&raw=true&token=${token}`, {
      authorization: null,
    }),
    head("GET", "/v1/events?prefix=mine/&after=now", { ...own, "last-event-id": "1:0" }),
    head("HEAD", "/v1/stream/mine/t", { ...own, origin: "https://a.example" }),
    head("DELETE", "/v1/stream/mine/j", own),
    head("OPTIONS", "*", { authorization: null }),
  ].map((request) => Buffer.from(request).toString("latin1"));
}

const PIECES = [
  ...[
    "",
    " ",
    "\r\n",
    "\0",
    "\xff",
    "%",
    "=",
    "%00",
    "%2F",
    "%0d%0a",
    "&",
    "?",
    "#",
    "*",
    ":",
    '"',
    "\\",
    "{",
    ",",
  ],
  ...["-1", "0", "now", "9007199254740992", "9223372036854775807", "9".repeat(30), "x".repeat(300)],
  ...[
    "theirs",
    "../theirs",
    "&stream=theirs",
    "&prefix=",
    "true",
    "application/octet-stream",
    OFFSET,
  ],
];

async function fuzzServer(scale) {
  let state = SEED;
  const below = (limit) => {
    state = (state * 48271) % 2147483647;
    return state % limit;
  };
  const pick = (items) => items[below(items.length)];
  const damaged = (request) => {
    const words = request.split(/(?<=[ /?&=\n])|(?=[ /?&=\r])/);
    for (const _ of range(below(3)))
      words.splice(below(words.length), below(2), pick([pick(PIECES), pick(words)]));
    return words.join("");
  };

  await server.rows("SELECT stream_create_feed('')");
  await server.append("theirs", "confidential");
  const theirs = () =>
    server.rows("SELECT s.* FROM stream_stats() s WHERE stream !~ '^(mine/|probe)'");
  const before = await theirs();
  const http = await serve(server.config, ["--cors-origin", "https://a.example"]);
  const valid = validRequests();
  const seen = new Set();

  async function send(text, cut) {
    const socket = (await dial(http)).setNoDelay();
    const closed = once(socket, "close").catch(() => {});
    await new Promise((resolve) => socket.write(text.slice(0, cut), "latin1", resolve));
    socket.write(text.slice(cut), "latin1");
    // A live read is dropped when the client stops sending, so give it a moment first.
    setTimeout(() => socket.end(), 20);
    await closed;
    assert.doesNotMatch(socket.received, /confidential|HTTP\/1\.1 500/, JSON.stringify(text));
    for (const status of statusesOf(socket)) seen.add(status);
  }
  for (const _ of range(50 * scale)) {
    const texts = range(30).map(() =>
      range(1 + below(2))
        .map(() => damaged(pick(valid)))
        .join(""),
    );
    await Promise.all(texts.map((text) => send(text, below(text.length))));
  }

  for (const status of [200, 201, 204, 400, 401, 403, 404, 409])
    assert.ok(seen.has(status), `no ${status}`);
  assert.deepEqual(await theirs(), before);
  await assertServes(http);
  http.kill("SIGTERM");
  assert.equal(await http.ended, 0);
}

for (const [register, usual] of [
  [test, 1],
  [slowTest, 30],
]) {
  const scale = Number(process.env.FUZZ_SCALE ?? usual);
  register("the parsers keep their promises for any input", () => fuzzParsers(scale));
  register("damaged requests cause no fault, and reach no stream outside their token", () =>
    fuzzServer(scale),
  );
}
