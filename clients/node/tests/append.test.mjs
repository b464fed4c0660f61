import pg from "pg";
import { StreamError } from "pg-streams";
import { Relay } from "./relay.mjs";
import {
  assert,
  child,
  connect,
  defer,
  eventually,
  range,
  Server,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
/** Each append's seq, or its SQLSTATE. */
const outcomes = (appends) => Promise.all(appends.map((append) => append.catch((e) => e.code)));

test("what is queued goes out as one call, in order per stream", async () => {
  const relay = new Relay(server);
  const streams = connect(relay.config);
  const names = range(10).map(() => unique());
  const seqs = await Promise.all(range(500).map((n) => streams.append(names[n % 10], `${n}`)));
  assert.deepEqual(
    seqs,
    range(500).map((n) => Math.floor(n / 10) + 1),
  );
  assert.deepEqual(
    await server.stored(names[3]),
    range(50).map((n) => `${n * 10 + 3}`),
  );
  assert.equal(relay.count("stream_append_many"), 1);
});

test("text, bytes and JSON are stored as they were at the call", async () => {
  const stream = unique();
  const streams = connect(server.config);
  const bytes = Uint8Array.of(9, 0, 255);
  const object = { a: "\0" };
  const texts = ["", "NULL", 'é "x", {y} \\ 😀\n'];
  const values = [...texts, bytes.subarray(1), bytes.buffer, Buffer.of(), object, [1], 0];
  const appends = values.map((value) => streams.append(stream, value));
  bytes.fill(1);
  object.a = "changed";
  await Promise.all(appends);
  const stored = await server.rows("SELECT data, bytes FROM stream_read($1)", stream);
  const binary = [Buffer.of(0, 255), Buffer.of(9, 0, 255), Buffer.of()];
  const expected = [...texts, ...binary, '{"a":"\\u0000"}', "[1]", "0"];
  assert.deepEqual(
    stored.map(([data, raw]) => data ?? raw),
    expected,
  );
});

test("a value that the database's encoding cannot hold fails its caller alone", async () => {
  const streams = connect(await server.database("CREATE EXTENSION streams", "ENCODING 'LATIN1'"));
  const entries = ["a:é", "a:x", "b:x", "b:😀", "b:x", "b:x", "c:x", "😀:x", "d:x"];
  const appends = entries.map((entry) => streams.append(...entry.split(":")));
  const expected = [1, 2, 1, "22P05", 2, 3, 1, "22P05", 1];
  assert.deepEqual(await outcomes(appends), expected);
});

test("a long queue of refusals is not sent whole for each of them", async () => {
  const stream = unique();
  const relay = new Relay(server);
  const streams = connect(relay.config);
  const appends = range(200).map(() => streams.append(stream, "payload", { expectedSeq: 7 }));
  assert.deepEqual(await outcomes(appends), Array(200).fill("ST002"));
  assert.ok(relay.count("payload") < 500, `${relay.count("payload")}`);
});

test("nor does one for a closed stream or a refused login take a call for each entry", async () => {
  const stream = unique();
  const relay = new Relay(server);
  await server.close(stream);
  for (const [code, config] of Object.entries({
    ST001: {},
    "3D000": { database: "nowhere" },
    22023: { options: "-c work_mem=much" },
  })) {
    const streams = connect({ ...relay.config, ...config }, { maxQueueBytes: 100_000 });
    const appends = range(500).map(() => streams.append(stream, "x"));
    assert.deepEqual(await outcomes(appends), Array(500).fill(code));
  }
  assert.ok(relay.count("stream_append_many") < 10 && relay.connections < 10);
});

test("streams that someone holds open delay no other, even with the queue full", async () => {
  const held = range(6).map(() => unique());
  const streams = connect(server.config, { maxQueueBytes: 10_000 });
  const holder = await server.session();
  await holder.query("BEGIN");
  await holder.query("SELECT stream_append(unnest($1::text[]), 'first')", [held]);
  const appends = range(300).map((n) => streams.append(held[n % 5], `${n}`));
  const cancels = range(8).map(() => streams.cancel(held[5]));
  for (const _ of range(20)) await streams.append(unique(), "free");
  await streams.cancel(unique());
  await holder.query("COMMIT");
  await Promise.all([...appends, ...cancels]);
  assert.deepEqual(await server.stored(held[0]), ["first", ...range(60).map((n) => `${n * 5}`)]);
});

test("with tx it is one statement, never retried or committed", async () => {
  const stream = unique();
  const streams = connect(server.config);
  const relay = new Relay(server);
  const tx = await server.session(relay.config);
  await tx.query("BEGIN");
  assert.equal(await streams.append(stream, "undone", { tx }), 1);
  assert.equal(await streams.append(stream, Buffer.of(1), { tx }), 2);
  await tx.query("ROLLBACK");
  assert.deepEqual(await server.stored(stream), []);
  await assert.rejects(streams.append(stream, "x", { tx, expectedSeq: 5 }), {
    code: "ST002",
    stream,
  });
  relay.loseReplyTo("stream_append");
  await assert.rejects(streams.append(stream, "once", { tx }), StreamError);
  assert.deepEqual([relay.count("SELECT"), relay.count("COMMIT")], [4, 0]);
});

test("a lost reply is retried and stored once, with keys that no other client has", async () => {
  const stream = unique();
  const relay = new Relay(server);
  for (const round of [0, 1]) {
    const streams = connect(relay.config);
    relay.loseReplyTo("stream_append_many");
    const seqs = await Promise.all(["a", "b"].map((text) => streams.append(stream, text)));
    assert.deepEqual([seqs, streams.retries.length], [[round * 2 + 1, round * 2 + 2], 1]);
  }
  assert.deepEqual(await server.stored(stream), ["a", "b", "a", "b"]);
});

test("at the deadline the error says that the outcome is unknown", async () => {
  const relay = new Relay(server);
  const unknown = { code: "08007", outcomeUnknown: true, message: /outcome is unknown/ };
  const streams = connect(relay.config, { deadlineMs: 300 });
  await eventually(() => streams.append(unique(), "x").catch(() => false));
  relay.freeze();
  relay.silent = true;
  const down = connect({ ...server.config, port: 1 }, { deadlineMs: 300 });
  await Promise.all([
    assert.rejects(streams.append("a", "x"), unknown),
    assert.rejects(streams.cancel("a"), unknown),
    assert.rejects(streams.info("a"), { code: "08007", outcomeUnknown: false }),
    assert.rejects(down.append("a", "x"), unknown),
  ]);
  await eventually(() => down.retries.length);
  await assert.rejects(down.append("a", "x"), /ENOENT/);
});

test("with a stalled database, no more than the queue's bytes are on their way", async () => {
  const relay = new Relay(server);
  const streams = connect(relay.config, { maxQueueBytes: 100_000 });
  const holder = await server.session();
  await holder.query("BEGIN; LOCK stream_entries");
  const names = range(500).map(() => unique());
  const appends = names.map((name) => streams.append(name, "x".repeat(10_000)));
  await eventually(() => relay.count("stream_append_many") >= 2);
  const onTheirWay = names.filter((name) => relay.count(`"${name}"`));
  assert.ok(onTheirWay.length < 50, `${onTheirWay.length}`);
  await holder.query("COMMIT");
  assert.deepEqual(await Promise.all(appends), Array(500).fill(1));
  assert.equal(await streams.append(unique(), "x".repeat(1e6)), 1);
});

test("an append that waits for room uses up no deadline while the queue moves", async () => {
  const config = await server.database(`CREATE EXTENSION streams;
    CREATE FUNCTION slow(int8) RETURNS bool IMMUTABLE LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_sleep(0.1); RETURN true; END';
    CREATE INDEX ON stream_entries (slow(seq))`);
  const streams = connect(config, { maxQueueBytes: 1, deadlineMs: 3000 });
  const seqs = await outcomes(range(35).map(() => streams.append("a", "x")));
  assert.deepEqual(
    seqs,
    range(35).map((n) => n + 1),
  );
});

test("calls that time out behind a lock leave no backends waiting", async () => {
  const stream = unique();
  const streams = connect({ ...server.config, application_name: stream }, { timeoutMs: 500 });
  const holder = await server.session();
  await holder.query("BEGIN; LOCK stream_entries");
  const seq = streams.append(stream, "x");
  const waiting =
    "SELECT pid FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'";
  const first = await eventually(() => server.value(waiting, stream));
  await eventually(async () => !(await server.column(waiting, stream)).includes(first));
  await holder.query("COMMIT");
  assert.equal(await seq, 1);
  assert.deepEqual(await server.stored(stream), ["x"]);
});

test("a given pool lends its settings and its setup, and is left open", async () => {
  const { user } = await server.role("mine", "append");
  const pool = new pg.Pool({ ...server.config, max: 1 });
  pool.on("connect", (client) => client.query(`SET ROLE ${user}`));
  defer(() => pool.end());
  const streams = connect(pool);
  const only = await pool.connect();
  const result = await outcomes([
    streams.append(unique("mine"), "x"),
    streams.append("other", "x"),
  ]);
  only.release();
  assert.deepEqual(result, [1, "42501"]);
  await streams.close();
  assert.equal((await pool.query("SELECT current_user")).rows[0].current_user, user);
});

test("close flushes, refuses more, installs no signal handler and lets the process exit", async () => {
  const [stream, cancelled] = [unique(), unique()];
  const program = child(
    server.config,
    `const streams = new Streams(config);
     streams.follow("idle").next().catch((error) => console.log(error.name));
     for (let n = 0; n < 100; n++) streams.append("${stream}", n);
     streams.cancel("${cancelled}");
     await streams.close();
     await streams.append("a", "x").catch((error) => console.log(error.message));
     console.log(process.listenerCount("SIGINT") + process.listenerCount("SIGTERM"));`,
  );
  assert.deepEqual(await program.ended, [0, null]);
  const refusal = 'cannot append to stream "a": the client is closed';
  assert.deepEqual(program.lines, ["StreamError", refusal, "0"]);
  assert.equal((await server.stored(stream)).length, 100);
  assert.deepEqual(await server.stored(cancelled), ["cancelled"]);
});

test("close ends on silent connections, and the process exits", async () => {
  const relay = new Relay(server);
  const program = child(
    relay.config,
    `const streams = new Streams(config, { timeoutMs: 1e6, deadlineMs: 1e6 });
     const report = (error) => console.log(error.code ?? "closed");
     await streams.append("${unique()}", "x");
     await streams.work("${unique()}", { prefix: "nothing" }, () => {}).drain();
     process.once("SIGUSR2", () => {
       streams.append("a", "x").catch(report);
       streams.cancel("a").catch(report);
       streams.close({ timeoutMs: 200 });
     });
     await streams.produce("${unique()}", {}, () => {
       console.log("ready");
       return new Promise(() => {});
     }).catch(report);`,
  );
  await eventually(() => program.lines.length);
  relay.freeze();
  relay.silent = true;
  program.kill("SIGUSR2");
  assert.deepEqual(await program.ended, [0, null]);
  assert.deepEqual(program.lines.sort(), ["08007", "08007", "closed", "ready"]);
});
