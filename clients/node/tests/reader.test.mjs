import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { Readable } from "node:stream";
import { TLSSocket } from "node:tls";
import { inspect } from "node:util";
import pg from "pg";
import { StreamError, StreamReader } from "pg-streams";
import { Relay } from "./relay.mjs";
import {
  assert,
  child,
  collect,
  connect,
  defer,
  eventually,
  gate,
  NEVER,
  range,
  run,
  Server,
  sleep,
  test,
  unique,
  WORK,
} from "./support.mjs";

const server = await Server.shared();
const texts = async (entries) => (await collect(entries)).map((e) => e.data ?? e.endStatus);

/** The config of a role that has to give its password. */
async function lockedRole() {
  const config = await server.role("", "read");
  const file = `${server.data}/pg_hba.conf`;
  await server.rows(`ALTER ROLE ${config.user} PASSWORD 'secret'`);
  writeFileSync(file, `local all ${config.user} scram-sha-256\n${readFileSync(file)}`);
  await server.rows("SELECT pg_reload_conf()");
  await eventually(() => server.session({ ...config, password: "x" }).then(() => false, Boolean));
  return { ...config, password: "secret" };
}

const open = (config, options) => {
  const reader = new StreamReader(config, { pollMs: NEVER, onRetry() {}, ...options });
  defer(() => reader.close());
  return reader;
};

test("a reader takes a URL, and finds the extension off the search path", async () => {
  const { database, port } = await server.database(`CREATE SCHEMA "My ""own""";
      CREATE EXTENSION streams SCHEMA "My ""own"""; SELECT "My ""own""".stream_close('a', 'here')`);
  const reader = open(`postgres://postgres@/${database}?host=${WORK}&port=${port}`);
  assert.deepEqual(await texts(reader.follow("a")), ["here"]);
  await assert.rejects(collect(reader.follow("a", 9)), StreamError);
});

test("a reader keeps the password of pool.options", async () => {
  const stream = unique();
  await server.close(stream);
  const reader = open(new pg.Pool(await lockedRole()).options);
  assert.deepEqual(await texts(reader.follow(stream)), ["done"]);
});

test("a reader can be left from outside while the stream is idle", async () => {
  const reader = open(server.config);
  const [returned, thrown, piped] = range(3).map(() => reader.follow(unique()));
  const pending = [returned.next(), thrown.next()];
  const readable = Readable.from(piped).resume();
  await sleep(50);
  assert.deepEqual(await returned.return(), { value: undefined, done: true });
  assert.deepEqual(await pending[0], { value: undefined, done: true });
  await thrown.throw(new Error("leave")).catch(() => {});
  assert.equal((await pending[1]).done, true);
  await new Promise((resolve) => readable.destroy().on("close", resolve));
});

for (const when of ["idle", "reading", "connecting"]) {
  test(`a reader closes on a silent server while ${when}`, async () => {
    const relay = new Relay(server);
    const reader = open(relay.config, { timeoutMs: NEVER });
    relay.silent = when === "connecting";
    const follower = assert.rejects(reader.follow(unique()).next(), /the reader is closed/);
    await eventually(() => relay.count(relay.silent ? "postgres" : "stream_read_bounded("));
    await sleep(20);
    relay.freeze();
    const second = when === "reading" && assert.rejects(reader.follow(unique()).next());
    await sleep(20);
    await reader.close();
    await Promise.all([follower, second]);
  });
}

test("a reconnect that lands on a server in recovery goes on, also past its promotion", async () => {
  const stream = unique();
  const relay = new Relay(server);
  const entries = connect(relay.config).follow(stream);
  await server.append(stream, "a");
  assert.equal((await entries.next()).value.data, "a");
  relay.server = await server.standby();
  relay.cut();
  const next = entries.next();
  await server.append(stream, "b");
  assert.equal((await next).value.data, "b");
  assert.equal(relay.count("LISTEN"), 1);
  await relay.server.control("promote");
  const rest = texts(entries);
  await relay.server.close(stream);
  assert.deepEqual(await rest, ["done"]);
});

test("so it does for sessions that default to SERIALIZABLE, which a standby refuses", async () => {
  const stream = unique();
  await server.close(stream);
  await server.rows("ALTER ROLE postgres SET default_transaction_isolation = 'serializable'");
  defer(() => server.rows("ALTER ROLE postgres RESET ALL"));
  const standby = await server.standby();
  const { config } = standby;
  assert.deepEqual(await texts(connect(config).follow(stream)), ["done"]);

  const pooled = connect(await standby.pooler());
  const followed = texts(pooled.follow(stream));
  const [writer, consumer] = [connect(config), connect(config)];
  const appended = writer.append(`${stream}/new`, "x");
  const isolation = gate();
  consumer.work(stream, { prefix: `${stream}/` }, async (_entry, { tx }) =>
    isolation.open((await tx.query("SHOW transaction_isolation")).rows[0]),
  );
  await eventually(() => [pooled, writer, consumer].every(({ retries }) => retries.length));
  await standby.control("promote");
  assert.deepEqual(await followed, ["done"]);
  assert.deepEqual(
    [await appended, await isolation],
    [1, { transaction_isolation: "serializable" }],
  );
});

test("a lock timeout and a statement timeout are retried", async () => {
  const stream = unique();
  await server.close(stream);
  const holder = await server.session();
  await holder.query("BEGIN; LOCK stream_entries");
  const clients = [{ lock_timeout: 20 }, { statement_timeout: 100 }].map((limit) =>
    connect({ ...server.config, ...limit }),
  );
  const results = Promise.all(clients.map((streams) => texts(streams.follow(stream))));
  await eventually(() => clients.every(({ retries }) => retries.length > 1));
  await holder.query("COMMIT");
  assert.deepEqual(await results, [["done"], ["done"]]);
  assert.deepEqual([clients[0].retries[0].code, clients[1].retries[0].code], ["55P03", "57014"]);
});

test("bad credentials fail at once, also a missing password and through PgBouncer", async () => {
  const locked = await lockedRole();
  for (const [config, expected] of [
    [{ ...locked, password: "wrong" }, { code: "28P01" }],
    [{ ...locked, password: undefined }, /password/],
    [{ ...server.config, database: "nowhere" }, { code: "3D000" }],
    [{ ...(await server.pooler()), password: "wrong" }, /authentication failed/],
  ]) {
    const streams = connect(config);
    await assert.rejects(streams.follow("a").next(), expected);
    await assert.rejects(streams.append("a", "x"), expected);
    await assert.rejects(streams.cancel("a"), expected);
    assert.deepEqual(streams.retries, []);
  }
});

test("a target that can never connect is refused at once", () => {
  assert.throws(() => connect("postgres://user:pass/word@localhost:port/app"), /Invalid URL/);
  for (const target of [null, 5432, new pg.Client(server.config)]) {
    assert.throws(() => connect(target), /a URL, a pg config or a pg.Pool/);
  }
  assert.throws(() => connect({ timeoutMs: 5 }), /timeoutMs belongs in the options/);
  assert.throws(() => connect({ port: 70_000 }), RangeError);
});

test("the error for a bad URL does not hold its password", () => {
  for (const url of [
    "host=localhost password=hunter2",
    "jdbc:postgresql://user:hunter2@localhost/app",
    "postgres://user:hunter2@localhost:port/app",
    "postgres://user:1/hunter2@localhost/app",
    "postgres://user:1#hunter2@localhost/app",
    "postgres://user:1?hunter2@localhost/app",
    '"postgres://user:hunter2@localhost/app"',
  ]) {
    const isClean = (error) => error instanceof TypeError && !inspect(error).includes("hunter2");
    for (const target of [url, { connectionString: url }, { url }]) {
      assert.throws(() => connect(target), isClean, url);
    }
  }
});

test("a TLS error is raised at once, as what it is", async () => {
  const file = `${WORK}/self-signed.pem`;
  const request = "req -x509 -nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256";
  await run("openssl", [...request.split(" "), "-keyout", `${file}.key`, "-out", file]);
  const identity = { isServer: true, key: readFileSync(`${file}.key`), cert: readFileSync(file) };
  // This server accepts the request for TLS, and shows a certificate that nobody has signed.
  const listener = createServer((socket) =>
    socket.once("data", () => {
      socket.write("S");
      new TLSSocket(socket, identity).on("error", () => {});
    }),
  );
  await once(listener.listen(0, "127.0.0.1"), "listening");
  defer(() => listener.close());
  for (const [config, message] of [
    [server.config, /does not support SSL/],
    [{ host: "127.0.0.1", port: listener.address().port }, /self.signed certificate/],
  ]) {
    const streams = connect({ ...config, ssl: true });
    const expected = { code: "08001", outcomeUnknown: false, message };
    await assert.rejects(streams.append("a", "x"), expected);
    await assert.rejects(streams.text("a"), expected);
    await assert.rejects(streams.cancel("a"), expected);
    assert.deepEqual(streams.retries, []);
  }
});

test("through PgBouncer it waits in SQL, for new followers and for long idle ones", async () => {
  const relay = new Relay({ config: await server.pooler() });
  const streams = connect(relay.config);
  const names = ["plain", 'a "b", {c} \\', "NULL"].map((name) => unique() + name);
  const old = Promise.all(names.map((name) => texts(streams.follow(name))));
  await eventually(() => relay.count("1000 ms"));
  const fresh = unique();
  const entries = streams.follow(fresh);
  for (const token of ["a", "b", "c"]) {
    const next = entries.next();
    await server.append(fresh, token);
    assert.equal((await next).value.data, token);
  }
  for (const name of names) await server.close(name);
  assert.deepEqual(await old, [["done"], ["done"], ["done"]]);
  assert.deepEqual([relay.count("LISTEN"), relay.connections, streams.retries], [0, 2, []]);
});

test("waiting in SQL, a follower that never runs dry hides no other", async () => {
  const [busy, quiet] = [unique(), unique()];
  await server.rows("SELECT stream_append_batch($1, array_fill('x'::text, '{100000}'))", busy);
  const streams = connect(server.config, { listen: false, batch: 1 });
  let heard;
  streams
    .follow(quiet)
    .next()
    .then(({ value }) => {
      heard = value;
    });
  for await (const { seq } of streams.follow(busy)) {
    if (seq === 5) server.append(quiet, "here");
    if (heard) break;
    assert.ok(seq < 20_000);
  }
  assert.equal(heard.data, "here");
});

test("at 0.2.0 everything works, and goes on through the update", async () => {
  const config = await server.database("CREATE EXTENSION streams VERSION '0.2.0'");
  const relay = new Relay(server);
  const streams = connect({ ...config, port: relay.config.port }, { pollMs: 50 });
  const handled = [];
  const worker = streams.work("g", { prefix: "a" }, ({ data }) => handled.push(data));
  const entries = streams.follow("a");
  const roundTrip = async (text) => {
    await streams.appendBatch("a", [text]);
    assert.equal((await entries.next()).value.data, text);
    await worker.drain();
  };
  await roundTrip("before");
  assert.equal(relay.count(".stream_read_bounded("), 0);
  const idle = streams.text("a");
  await (await server.session(config)).query("ALTER EXTENSION streams UPDATE");
  await eventually(() => relay.count(".stream_read_bounded("));
  await roundTrip("after");
  await streams.cancel("a");
  assert.deepEqual([await idle, handled.slice(0, 2)], ["beforeafter", ["before", "after"]]);
});

test("a signal ends a follower and a text, and a bad number fails when it is read", async () => {
  const stream = unique();
  const streams = connect(server.config);
  await server.append(stream, "a");
  const signal = AbortSignal.timeout(100);
  await Promise.all([
    assert.rejects(streams.text(stream, { signal }), /timeout/),
    assert.rejects(collect(streams.follow(stream, 0n, { signal })), /timeout/),
  ]);
  for (const start of [-1, 1.5, 2n ** 70n, Number.NaN, { last: -1 }]) {
    await assert.rejects(streams.follow(stream, start).next(), { code: "22023" });
  }
  assert.throws(() => streams.follow(stream, { signal }), /no option "signal"/);
});

test("a client that is dropped unclosed, as by a hot reload, leaves no connection", async () => {
  const stream = unique();
  const streams = connect({ ...server.config, application_name: stream, idleTimeoutMillis: 50 });
  await streams.produce(stream, {}, (out) => out.write("a"));
  const open = "SELECT pid FROM pg_stat_activity WHERE application_name = $1";
  for (const _ of range(2)) {
    assert.equal(await streams.text(stream), "a");
    await eventually(async () => (await server.rows(open, stream)).length === 0);
  }
});

test("stalled followers lose what was read ahead for them, and read it again", async () => {
  const names = range(30).map(() => unique());
  const fill =
    "SELECT stream_append_batch(unnest($1::text[]), array_fill(repeat('x', 2e5::int), '{15}'))";
  await server.rows(fill, names);
  const program = child(
    server.config,
    `const streams = new Streams(config);
     const followers = ${JSON.stringify(names)}.map((name) => streams.follow(name));
     for (const follower of followers) await follower.next();
     gc();
     console.log(process.memoryUsage().heapUsed);
     for (let seq = 2; seq <= 15; seq++) {
       for (const follower of followers) if ((await follower.next()).value.seq !== seq) throw seq;
     }
     for (const follower of followers) follower.next().catch(() => {});
     gc();
     console.log(process.memoryUsage().heapUsed);
     await streams.close();`,
    ["--expose-gc"],
  );
  assert.deepEqual(await program.ended, [0, null]);
  // The streams hold 90 MB.
  assert.ok(program.lines[0] < 50e6 && program.lines[1] < 15e6, `${program.lines}`);
});

test("entries do not depend on the session's settings or on pg's parsers", async () => {
  const stream = unique();
  await server.rows("SELECT stream_append($1, '\\x005cff'::bytea)", stream);
  const createdAt = await server.value("SELECT created_at FROM stream_read($1)", stream);
  const streamId = await server.value("SELECT stream_id::int FROM stream_info($1)", stream);
  const settings = ["DateStyle=SQL,DMY", "TimeZone=Asia/Kolkata", "bytea_output=escape"];
  settings.push("search_path=nowhere", "extra_float_digits=-10");
  const options = settings.map((setting) => `-c ${setting}`).join(" ");
  const types = { getTypeParser: () => () => "parsed" };
  const { value } = await connect({ ...server.config, options, types })
    .follow(stream)
    .next();
  const bytes = Buffer.of(0, 92, 255);
  assert.deepEqual(value, {
    stream,
    seq: 1,
    data: null,
    bytes,
    endStatus: null,
    createdAt,
    streamId,
  });
  assert.equal(await server.value("SELECT 1::int8"), "1");
});

test("followers of one stream cannot change each other's entries", async () => {
  const stream = unique();
  await server.append(stream, "a", "b");
  await server.close(stream);
  const streams = connect(server.config);
  const spoil = async () => {
    for await (const entry of streams.follow(stream)) {
      Object.assign(entry, { seq: 99, data: "spoilt", endStatus: null });
    }
  };
  const [, result] = await Promise.all([spoil(), texts(streams.follow(stream))]);
  assert.deepEqual(result, ["a", "b", "done"]);
});

test("followers that start together share their first calls, and a bad one fails alone", async () => {
  const relay = new Relay(server);
  const streams = connect(relay.config);
  const names = range(200).map(() => unique());
  await server.rows("SELECT stream_close(unnest($1::text[]))", names);
  await Promise.all(names.map((name) => streams.text(name)));
  assert.deepEqual([relay.count("stream_info"), relay.count("stream_read_bounded(")], [1, 1]);
  const [good, bad] = await Promise.allSettled([streams.text(names[0]), streams.text("a\nb")]);
  assert.deepEqual([good.value, bad.reason.code], ["", "22023"]);
});

test("an entry that cannot be read fails its own followers alone", async () => {
  const config = await server.database(
    `CREATE EXTENSION streams; SELECT stream_append('bad', E'\\x81'), stream_close('good')`,
    "ENCODING 'WIN1252'",
  );
  const streams = connect(config);
  const [bad, good] = await Promise.allSettled(["bad", "good"].map((name) => streams.text(name)));
  assert.deepEqual([bad.reason.code, good.value], ["22P05", ""]);
});

test("waits in SQL keep within the session's statement_timeout", async () => {
  const users = {
    "1000 ms": (streams) =>
      streams
        .follow(unique())
        .next()
        .catch(() => {}),
    stream_wait_group: (streams) => streams.work(unique(), { prefix: unique() }, () => {}),
  };
  const waitsInPeace = async ([wait, start]) => {
    const relay = new Relay(server);
    const streams = connect({ ...relay.config, statement_timeout: 900 }, { listen: false });
    start(streams);
    await eventually(() => relay.count(wait) > streams.retries.length + 1);
  };
  await Promise.all(Object.entries(users).map(waitsInPeace));
});

test("followers that come and go leave no memory behind", async () => {
  const stream = unique();
  await server.append(stream, "a");
  const program = child(
    server.config,
    `const streams = new Streams(config);
     const { signal } = new AbortController();
     const visit = async () => {
       const entries = streams.follow("${stream}", 0, { signal });
       await entries.next();
       entries.next();
       await entries.return();
     };
     for (const rounds of [100, 500]) {
       for (let n = 0; n < rounds; n++) await Promise.all(Array.from({ length: 10 }, visit));
       gc();
       console.log(process.memoryUsage().heapUsed);
     }
     await streams.close();`,
    ["--expose-gc"],
  );
  assert.deepEqual(await program.ended, [0, null]);
  assert.ok(program.lines[1] - program.lines[0] < 1e6, `${program.lines}`);
});
