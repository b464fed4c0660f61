/* What the conformance suite cannot know: how the protocol meets SQL, transactions and expiry. */
import { once } from "node:events";
import { connect } from "node:net";
import { gateway, JSON_TYPE, producer, TEXT } from "./streaming.mjs";
import { assert, eventually, mint, range, Server, sleep, test, unique } from "./support.mjs";

const database = await Server.shared();
const columns = (stream) => database.rows("SELECT data, bytes FROM stream_read($1)", stream);

test("what HTTP writes SQL reads, and the other way round", async () => {
  const server = await gateway(database.config, ["--type", "order/*=application/json"]);
  const name = "a//b/../ü+%41";
  const path = encodeURIComponent(name);
  assert.equal((await server.put(path)).status, 201);
  for (const body of ["é", Buffer.from([0xff]), "a\0b"]) await server.post(path, body);
  assert.deepEqual(await columns(name), [
    ["é", null],
    [null, Buffer.from([0xff])],
    [null, Buffer.from("a\0b")],
  ]);
  await server.put("binary", { "content-type": "image/png" }, "text");
  assert.deepEqual(await columns("binary"), [[null, Buffer.from("text")]]);

  await database.append("plain", "a", "b");
  await database.close("plain", "failed");
  const plain = await server.get("plain");
  assert.deepEqual([plain.text, plain.headers.get("content-type")], ["ab", "text/plain"]);
  assert.equal(plain.headers.get("stream-closed"), "true");

  await database.append("order/1", '{"n": 1}', "not JSON", "", "1 2");
  await database.rows("SELECT stream_append('order/1', '\\xff'::bytea)");
  assert.equal((await server.get("order/1")).text, '[{"n": 1},"not JSON","","1 2","/w=="]');
  assert.equal((await server.post("order/1", "x")).status, 409);
});

test("JSON is stored as it was written, all of an array or none", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const elements = ["12345678901234567890.10", '{"b":1, "b":2}', '"\\ud83d"', '{"\\u0000":[]}'];
  elements.push("1e400", `[-${"9".repeat(400)}.5E+999]`);
  await server.put(stream, JSON_TYPE);
  const body = `\ufeff [ ${elements.join(" ,\r\n")} ]\n`;
  assert.equal((await server.post(stream, body, JSON_TYPE)).status, 204);

  const invalid = [
    "[1,]",
    "[,1]",
    "[1 2]",
    "[1",
    "[1]]",
    "1 2",
    "[1,\f2]",
    '"\\ux123"',
    " ",
    "1\0",
  ];
  for (const text of [
    ...invalid,
    "[true\0]",
    "[1e400,01]",
    Buffer.from('"\xc0\x80"', "latin1"),
    `+${"9".repeat(400)}`,
    Buffer.from('"\xff"', "latin1"),
  ]) {
    assert.equal((await server.post(stream, text, JSON_TYPE)).status, 400, text);
  }
  assert.deepEqual(await database.stored(stream), elements);
  assert.equal((await server.get(stream)).text, `[${elements.join(",")}]`);
});

test("a JSON message of a million parts is taken, and read back as it is", async () => {
  const env = { ASAN_OPTIONS: "hard_rss_limit_mb=200:quarantine_size_mb=16" };
  const server = await gateway(database.config, [], { env });
  const stream = unique();
  const message = `{"a":[${"{},".repeat(1_200_000)}${"1".repeat(2_000_000)}]}`;
  assert.equal((await server.put(stream, JSON_TYPE, message)).status, 201);
  assert.ok((await server.get(stream)).text === `[${message}]`);
});

test("in another encoding and schema, text that does not fit is kept as bytes", async () => {
  const config = await database.database(
    'CREATE SCHEMA "odd one"; CREATE EXTENSION streams SCHEMA "odd one"',
    "ENCODING LATIN1 LOCALE 'C'",
  );
  const server = await gateway(config);
  const names = ["s", ...range(8).map(() => unique()), "😀"];
  const created = await Promise.all(names.map((name) => server.put(name)));
  assert.deepEqual(
    created.map(({ status }) => status),
    [...Array(9).fill(201), 400],
  );
  for (const body of ["é", "😀"]) await server.post("s", body);
  assert.equal((await server.get("s")).text, "é😀");
  const session = await database.session(config);
  const { rows } = await session.query(`SELECT data FROM "odd one".stream_read('s')`);
  assert.deepEqual(rows, [{ data: "é" }, { data: null }]);
});

test("an offset fits only its own stream, and what is kept of that", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const start = (await server.put(stream)).offset;
  await server.post(stream, "a");
  const last = (await server.post(stream, "b")).offset;
  await database.rows("SELECT stream_trim($1, 2)", stream);
  assert.equal((await server.get(`${stream}?offset=${start}`)).status, 410);
  assert.equal((await server.get(`${stream}?offset=${last.replace(/2$/, "9")}`)).status, 410);
  assert.equal((await server.get(stream)).text, "b");
  await database.rows("SELECT stream_trim($1, 3)", stream);
  await database.close(stream);
  assert.equal((await server.get(stream)).offset, last);
  assert.equal((await server.post(stream, "c")).offset, last);

  // The server remembers the old stream's id and type.
  await database.rows("SELECT stream_delete($1)", stream);
  assert.equal((await server.post(stream, "c")).status, 404);
  await (await gateway(database.config)).put(stream, JSON_TYPE, "[1,2,3]");
  assert.equal((await server.post(stream, "4", JSON_TYPE)).status, 204);
  assert.equal((await server.get(`${stream}?offset=${last}`)).status, 410);
  await database.rows("SELECT stream_delete($1), stream_create($1)", stream);
  assert.equal((await server.post(stream, "5", JSON_TYPE)).status, 409);
});

test("a read stops before an open entry, and a write's reply has its own offset", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const first = (await server.put(stream, TEXT, "a")).offset;
  const session = await database.session();
  await session.query(`BEGIN; SELECT stream_append('${stream}', 'b')`);
  const own = (await server.post(stream, "c", { "stream-closed": "true" })).offset;
  assert.match(own, /3$/);
  for (const read of [await server.get(stream), await server.get(`${stream}?offset=now`)]) {
    assert.deepEqual([read.offset, read.headers.get("stream-closed")], [first, null]);
  }
  const poll = server.get(`${stream}?offset=${first}&live=long-poll`);
  await eventually(async () => (await server.metric("readers")) === 1);
  await session.query("COMMIT");
  assert.deepEqual([(await poll).text, (await poll).offset], ["bc", own]);
});

test("a write that waits for an open transaction holds up no other", async () => {
  const server = await gateway(database.config);
  const [closing, creating, touched, free] = range(4).map(() => unique());
  for (const stream of [closing, touched, free]) await server.put(stream);
  const session = await database.session();
  await session.query(`BEGIN; SELECT stream_close('${closing}'), stream_create('${creating}'),
    stream_touch('${touched}')`);

  let answered = 0;
  const waiting = [server.post(closing, "a"), server.put(creating), server.delete(touched)];
  for (const request of waiting) request.then(() => answered++);
  for (const n of range(20)) assert.equal((await server.post(free, `${n}`)).status, 204);
  assert.equal((await server.delete(free)).status, 204);
  assert.equal(answered, 0);
  await session.query("ROLLBACK");
  const statuses = (await Promise.all(waiting)).map(({ status }) => status);
  assert.deepEqual(statuses, [204, 201, 204]);
});

test("queued writes share a commit, and one's error is no other's", async () => {
  const config = await database.database(`CREATE EXTENSION streams;
    CREATE INDEX ON stream_entries ((1 / (data <> 'poison')::int))`);
  const server = await gateway(config);
  const session = await database.session(config);
  await server.put("s");
  await server.post("s", "first");

  async function queued(bodies) {
    await session.query("BEGIN; LOCK stream_entries IN EXCLUSIVE MODE");
    const replies = Promise.all(bodies.map((body) => server.post("s", body)));
    await eventually(async () => (await server.metric("connections")) > bodies.length);
    await server.head("s");
    await session.query("COMMIT");
    return (await replies).map(({ status }) => status);
  }
  assert.deepEqual(await queued(Array(40).fill("x")), Array(40).fill(204));
  const commits =
    "SELECT count(DISTINCT xmin::text)::int AS n FROM stream_entries WHERE data = 'x'";
  assert.ok((await session.query(commits)).rows[0].n <= 10);

  const bodies = range(60).map((n) => (n === 30 ? "poison" : "y"));
  const expected = bodies.map((body) => (body === "y" ? 204 : 400));
  assert.deepEqual(await queued(bodies), expected);
  assert.equal((await server.get("s")).text, `first${"x".repeat(40)}${"y".repeat(59)}`);
});

test("a producer's requests may overtake each other", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  await server.put(stream);
  await server.post(stream, "0", producer(0));
  const session = await database.session();
  await session.query("BEGIN; LOCK stream_producers IN EXCLUSIVE MODE");
  const replies = Promise.all([3, 2, 1].map((seq) => server.post(stream, `${seq}`, producer(seq))));
  await eventually(async () => (await server.metric("connections")) > 3);
  await server.head(stream);
  await session.query("COMMIT");
  for (const { status } of await replies) assert.equal(status, 200);
  assert.deepEqual(await database.stored(stream), ["0", "1", "2", "3"]);
});

test("expiry does not wait for retention, but does for a consumer", async () => {
  const config = await database.database("CREATE EXTENSION streams");
  const session = await database.session(config);
  const server = await gateway(config);
  const past = { ...TEXT, "stream-expires-at": "2001-02-03T04:05:06.789+01:00" };

  for (const method of ["head", "get", "delete"]) {
    assert.equal((await server.put("s", { ...TEXT, "stream-ttl": "0" }, "a")).status, 201);
    assert.equal((await server[method]("s")).status, 404);
  }
  await server.put("s", past);
  assert.equal((await server.post("s", "a")).status, 404);
  await server.put("s", past);
  assert.equal((await server.put("s", JSON_TYPE)).status, 201);

  await session.query("SELECT stream_create_group('g', 'held')");
  await server.put("held", past, "a");
  const held = await server.head("held");
  assert.equal(held.headers.get("stream-expires-at"), "2001-02-03T03:05:06.789Z");
  await session.query("SELECT stream_ack(claim) FROM stream_claim('g')");
  assert.equal((await server.head("held")).status, 404);
});

test("an expired stream is gone even while a slow transaction has its row", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const deadline = Date.now() + 1000;
  await server.put(stream, { ...TEXT, "stream-expires-at": new Date(deadline).toISOString() });

  // This stands for a pass of retention that waits for its commit.
  const session = await database.session();
  await session.query("BEGIN");
  await session.query("SELECT FROM stream_catalog WHERE name = $1 FOR UPDATE", [stream]);
  await sleep(deadline - Date.now() + 10);
  const reply = server.head(stream);
  await sleep(400);
  await session.query("ROLLBACK");
  assert.equal((await reply).status, 404);
});

test("a write that is held up past its stream's deadline is stored only for a group", async () => {
  const config = await database.database("CREATE EXTENSION streams");
  const session = await database.session(config);
  const server = await gateway(config);
  const streams = ["unread", "grouped"];
  await session.query("SELECT stream_create_group('g', 'grouped')");
  await server.put("warm");
  await server.post("warm", "a");
  const deadline = Date.now() + 1500;
  for (const stream of streams) {
    await server.put(stream, { ...TEXT, "stream-expires-at": new Date(deadline).toISOString() });
    assert.equal((await server.post(stream, "in time")).status, 204);
  }

  // These rows keep retention from deleting the streams before the writes get their turn.
  const keeper = await database.session(config);
  await keeper.query("BEGIN; SELECT FROM stream_catalog FOR KEY SHARE");
  await session.query("BEGIN; LOCK stream_entries IN EXCLUSIVE MODE");
  const replies = Promise.all(streams.map((stream) => server.post(stream, "late")));
  await sleep(deadline - Date.now() + 10);
  await session.query("COMMIT");
  const statuses = (await replies).map(({ status }) => status);
  await keeper.query("COMMIT");
  assert.deepEqual(statuses, [404, 204]);
  const { rows } = await session.query("SELECT data FROM stream_claim('g', 10)");
  assert.deepEqual(rows, [{ data: "in time" }, { data: "late" }]);
});

test("an open entry, which keeps a stream past its deadline, lets no further write in", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const deadline = Date.now() + 1000;
  await server.put(stream, { ...TEXT, "stream-expires-at": new Date(deadline).toISOString() });
  const session = await database.session();
  await session.query(`BEGIN; SELECT stream_append('${stream}', 'open')`);
  await sleep(deadline - Date.now() + 10);
  assert.equal((await server.post(stream, "late")).status, 404);
  await session.query("COMMIT");
  assert.equal((await server.head(stream)).status, 404);
});

test("reads renew only a TTL that was set over HTTP, and share commits for that", async () => {
  const server = await gateway(database.config);
  const [sliding, fixed, brief] = range(3).map(() => unique());
  const expiry = (stream) =>
    database.value("SELECT expires_at::text FROM stream_describe(ARRAY[$1])", stream);
  await database.rows("SELECT stream_create($1, ttl => '1 hour')", fixed);
  await server.put(sliding, { ...TEXT, "stream-ttl": "3600" });
  const before = [await expiry(sliding), await expiry(fixed)];
  const xid = async () => Number(await database.value("SELECT pg_current_xact_id()"));
  const [firstXid, began] = [await xid(), Date.now()];

  await server.get(fixed);
  for (const _ of range(100)) await server.get(sliding);
  await eventually(async () => (await expiry(sliding)) > before[0]);
  assert.equal(await expiry(fixed), before[1]);
  assert.ok((await xid()) - firstXid < 10 + (Date.now() - began) / 50);
  assert.equal((await server.head(fixed)).headers.get("stream-ttl"), null);

  await server.put(brief, { ...TEXT, "stream-ttl": "2" });
  const reader = await server.follow(`/v1/stream/${brief}?offset=now&live=sse`);
  await server.follow(`/v1/events?stream=${brief}2`);
  await server.put(`${brief}2`, { ...TEXT, "stream-ttl": "2" }, "its reader came first");
  await sleep(2800);
  assert.equal((await server.head(`${brief}2`)).status, 200);
  assert.equal((await server.head(brief)).status, 200);
  reader.close();
  await eventually(async () => (await server.head(brief)).status === 404);
});

test("readers of one stream share each read", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  await server.put(stream);
  const paths = [`/v1/stream/${stream}?offset=-1&live=sse`, `/v1/events?stream=${stream}`];
  const readers = await Promise.all(range(60).map((n) => server.follow(paths[n % 2])));
  await eventually(() => server.metric("listening"));
  await database.append(stream, " first\n line");
  await eventually(() => readers.every(({ events }) => events.at(-1)?.data && events.length > 1));

  const before = await server.metric("database_reads_total");
  for (const n of range(5)) {
    await database.append(stream, `entry ${n}`);
    await eventually(() =>
      readers.every(({ events }) => JSON.stringify(events).includes(`y ${n}`)),
    );
  }
  assert.equal((await server.metric("database_reads_total")) - before, 5);
  assert.equal(readers[0].of("data")[0], " first\n line");
  assert.ok((await server.metric("database_connections")) <= 8);
});

test("readers that start anywhere beside a writer get every entry once", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const entries = range(3000).map((n) => `${n}`.padEnd(n % 500 ? 0 : 600_000));
  await database.append(stream, ...entries.slice(0, 2000));
  const readers = [];
  for (let at = 2000; at < 3000; at += 100) {
    const after = (at * 7) % 2000;
    const [reader] = await Promise.all([
      server.follow(`/v1/events?stream=${stream}&after=${after}`),
      database.append(stream, ...entries.slice(at, at + 100)),
    ]);
    readers.push([reader, after]);
  }
  await database.close(stream);
  for (const [reader, after] of readers) {
    await reader.ended;
    assert.deepEqual(reader.of("message").map(JSON.parse), entries.slice(after));
  }
});

test("a delete ends live reads", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  await server.put(stream);
  const poll = server.get(`${stream}?offset=now&live=long-poll`);
  await eventually(async () => (await server.metric("readers")) === 1);
  const events = await server.follow(`/v1/stream/${stream}?offset=now&live=sse`);
  await server.delete(stream);
  await events.ended;
  assert.equal((await poll).status, 404);
  assert.equal(await server.metric("readers"), 0);
});

test("forks and subscriptions are 501", async () => {
  const server = await gateway(database.config);
  const fork = { "stream-forked-from": "/v1/stream/plain" };
  assert.equal((await server.put(unique(), fork)).status, 501);
  assert.equal((await server.put("__ds/subscriptions/a")).status, 501);
  assert.equal((await server.put("__dsx")).status, 201);
});

test("requests on one connection are answered in order, however they are cut up", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  const head = (method, extra, token = mint()) =>
    `${method} /v1/stream/${stream} HTTP/1.1\r\nHost: a\r\nContent-Type: text/plain \r\n` +
    `Authorization: Bearer ${token}\r\n${extra}\r\n`;
  const requests = [
    head("PUT", "Connection: Upgrade\r\nUpgrade: h2c\r\n"),
    `${head("POST", "Content-Length: 2\r\n", "bad")}no`,
    `${head("POST", "Transfer-Encoding: chunked\r\n")}1\r\na\r\n1\r\nb\r\n0\r\nStream-Closed: true\r\n\r\n`,
    `${head("POST", "Expect: 100-continue\r\nContent-Length: 1\r\n")}c`,
    head("GET", ""),
    head("DELETE", ""),
  ].join("");

  for (const size of [requests.length, 7]) {
    const socket = connect(server.port, "127.0.0.1").setNoDelay();
    let answers = "";
    socket.on("data", (data) => (answers += data));
    for (let at = 0; at < requests.length; at += size) {
      await new Promise((resolve) => socket.write(requests.slice(at, at + size), resolve));
    }
    await once(socket.end(), "close");
    const statuses = [...answers.matchAll(/HTTP\/1.1 (\d+)/g)].map(([, status]) => status);
    assert.deepEqual(statuses, ["201", "401", "204", "100", "204", "200", "204"]);
    assert.match(answers, /\r\n\r\nabcHTTP/);
  }
});

test("SIGTERM finishes the writes in hand and ends live responses", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  await server.put(stream);
  const poll = server.get(`${stream}?offset=now&live=long-poll`);
  await eventually(async () => (await server.metric("readers")) === 1);
  const events = await server.follow(`/v1/events?stream=${stream}`);
  const session = await database.session();
  await session.query("BEGIN; LOCK stream_entries IN EXCLUSIVE MODE");
  const write = server.post(stream, "last");
  await eventually(async () => (await server.metric("database_writes_total")) === 2);

  server.kill("SIGTERM");
  await events.ended;
  assert.equal((await poll).status, 204);
  await session.query("COMMIT");
  assert.equal((await write).status, 204);
  assert.equal(await server.ended, 0);
  assert.deepEqual(await database.stored(stream), ["last"]);
});
