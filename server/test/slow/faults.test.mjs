/* Producers that retry lose and double nothing, and readers miss nothing, whatever fails. */
import { once } from "node:events";
import { connect } from "node:net";
import {
  createFetchWithBackoff,
  DurableStream,
  IdempotentProducer,
  stream as readStream,
} from "@durable-streams/client";
import { gateway, JSON_TYPE, producer } from "../streaming.mjs";
import {
  assert,
  defer,
  eventually,
  mint,
  range,
  Server,
  sleep,
  slowTest,
  unique,
  WORK,
} from "../support.mjs";

const database = await Server.shared();
await database.rows("SELECT stream_create_feed('f/')");
const PRODUCERS = 6;

/**
 * Write to one stream and follow it in every way, dealing the requests among
 * "servers", which the test may replace.  finish() checks all that was seen.
 */
async function traffic(servers) {
  const stream = `f/${unique()}/s`;
  const any = () => servers[Math.floor(Math.random() * servers.length)];
  const state = { acknowledged: 0, repeats: 0, writing: true, over: false };
  defer(() => Object.assign(state, { writing: false, over: true }));
  await any().put(stream, JSON_TYPE);

  /** Repeat a request until it is answered with anything but 503. */
  async function persist(request) {
    for (; !state.over; await sleep(10)) {
      const reply = await request(any()).catch(() => null);
      if (reply?.status === 503) assert.ok(reply.headers.has("retry-after"));
      else if (reply) return reply;
    }
  }

  // Every third request is sent twice at once, as by a client that has lost patience.
  async function produce(id) {
    let seq = 0;
    for (; state.writing; seq++) {
      const body = JSON.stringify([`${id} ${2 * seq}`, `${id} ${2 * seq + 1}`]);
      const headers = { ...JSON_TYPE, ...producer(seq, `p${id}`) };
      const send = () => persist((server) => server.post(stream, body, headers));
      const replies = await Promise.all(seq % 3 ? [send()] : [send(), send()]);
      for (const { status, text } of replies) assert.ok(status === 200 || status === 204, text);
      assert.ok(replies.filter(({ status }) => status === 200).length <= 1);
      state.repeats += replies.filter(({ status }) => status === 204).length;
      state.acknowledged++;
      await sleep(2);
    }
    return 2 * seq;
  }

  async function poll() {
    const seen = [];
    for (let offset = "-1"; ; ) {
      const reply = await persist((server) =>
        server.get(`${stream}?live=long-poll&offset=${offset}`),
      );
      assert.ok(reply.status === 200 || reply.status === 204, reply.text);
      if (reply.status === 200) seen.push(...JSON.parse(reply.text));
      if (reply.headers.has("stream-closed")) return seen;
      offset = reply.offset;
    }
  }

  /** As an EventSource does.  take(event) gives an entry, true for the end, or nothing. */
  async function listen(query, take) {
    const seen = [];
    for (let id = ""; ; await sleep(10)) {
      const headers = { "last-event-id": id };
      const reader = await persist((server) => server.follow(`/v1/events?${query}`, { headers }));
      assert.equal(reader.status, 200);
      for (let ended = false; !ended; ) {
        ended = await Promise.race([reader.ended.then(() => true), sleep(20)]);
        for (const event of reader.events.splice(0)) {
          assert.notEqual(event.event, "gone");
          const entry = take(event);
          if (entry === true) return seen;
          if (entry) seen.push(JSON.parse(entry));
          id = event.id;
        }
      }
    }
  }

  const producers = Promise.all(range(PRODUCERS).map(produce));
  const readers = Promise.all([
    poll(),
    listen(
      `stream=${stream}`,
      ({ event, data }) => event === "end" || (event === "message" && JSON.parse(data)),
    ),
    listen(
      `prefix=${stream.slice(0, -1)}`,
      ({ data }) => "end" in JSON.parse(data) || JSON.parse(data).data,
    ),
  ]);
  const failure = Promise.all([producers, readers]);
  failure.catch(() => {});

  return {
    /** Wait until more has been written. */
    progress() {
      const goal = state.acknowledged + 60;
      return Promise.race([failure, eventually(() => state.acknowledged >= goal)]);
    },

    async finish(primary = database) {
      state.writing = false;
      const counts = await producers;
      await persist((server) => server.post(stream, undefined, { "stream-closed": "true" }));
      const stored = (await primary.stored(stream)).slice(0, -1).map(JSON.parse);
      counts.forEach((count, id) => {
        const own = stored.filter((entry) => entry.startsWith(`${id} `));
        assert.deepEqual(
          own,
          range(count).map((n) => `${id} ${n}`),
        );
      });
      for (const seen of await readers) assert.deepEqual(seen, stored);
      assert.ok(state.repeats > 0);
    },
  };
}

async function replace(server, signal = "SIGKILL") {
  server.kill(signal);
  await server.ended;
  return gateway(database.config, [], { port: server.port });
}

slowTest("through kill -9 of the server", async () => {
  const servers = [await gateway(database.config)];
  const load = await traffic(servers);
  for (const _ of range(6)) {
    await load.progress();
    servers[0] = await replace(servers[0]);
  }
  await load.finish();
});

slowTest("with requests dealt between two servers, one of them behind PgBouncer", async () => {
  const servers = [await gateway(database.config), await gateway(await database.pooler())];
  const load = await traffic(servers);
  for (const signal of ["SIGTERM", "SIGKILL", "SIGTERM"]) {
    await load.progress();
    await load.progress();
    servers[0] = await replace(servers[0], signal);
  }
  await load.finish();
});

slowTest("through crashes of the database, and the loss of single connections", async () => {
  const server = await gateway(database.config);
  const load = await traffic([server]);
  const quiet = unique();
  await server.put(quiet);
  const waiting = await server.follow(`/v1/stream/${quiet}?offset=now&live=sse`);

  for (const _ of range(3)) {
    await load.progress();
    await database.crash();
    const refused = await server.post(quiet, "refused");
    assert.deepEqual([refused.status, refused.headers.get("retry-after")], [503, "1"]);
    assert.equal((await server.fetch("/healthz", { token: null })).status, 503);
    await database.start();
    await load.progress();
    assert.equal((await server.fetch("/healthz", { token: null })).status, 200);
    await database.rows(
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pg_streams'",
    );
  }
  await load.finish();

  // One response has lasted through all of that, and one that begins in an outage waits too.
  await database.crash();
  const late = await server.follow(`/v1/events?stream=${quiet}`);
  assert.equal(late.status, 200);
  await database.start();
  await database.append(quiet, "at last");
  await eventually(() => waiting.of("data").length + late.of("message").length === 2);
  assert.deepEqual([waiting.of("data"), late.of("message")], [["at last"], ['"at last"']]);
});

slowTest("a write whose outcome is unknown is not repeated", async () => {
  const server = await gateway(database.config);
  const stream = unique();
  await server.put(stream);

  // The write commits, and its connection ends while it waits for a standby that is not there.
  await database.rows("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
  await database.crash();
  await database.start();
  await eventually(async () => (await server.head(stream)).status === 200);
  const reply = server.post(stream, "once");
  const end = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event = 'SyncRep' AND application_name = 'pg_streams'`;
  await eventually(() => database.value(end));
  await database.rows("ALTER SYSTEM RESET synchronous_standby_names");
  await database.rows("SELECT pg_reload_conf()");

  assert.equal((await reply).status, 503);
  assert.match((await reply).text, /may have been stored/);
  assert.equal((await server.post(stream, "next")).status, 204);
  assert.deepEqual(await database.stored(stream), ["once", "next"]);
});

slowTest("the protocol's own client creates, appends and follows through restarts", async () => {
  let server = await gateway(database.config);
  const name = unique();
  const backoffOptions = { initialDelay: 20, maxDelay: 200, multiplier: 1.5 };
  const options = {
    url: `${server.url}/v1/stream/${name}`,
    headers: { authorization: `Bearer ${mint()}` },
    backoffOptions,
  };
  const stream = await DurableStream.create({ ...options, contentType: "application/json" });

  // The client may give up on a response that is cut off.  It then resumes from its last offset.
  async function follow(live) {
    const seen = [];
    for (let offset = "-1", closed = false; !closed; ) {
      // After three short connections in a row the client blames a proxy, and stops following.
      // Its stream() function takes the option against that; a DurableStream's method drops it.
      const sseResilience = { minConnectionDuration: 0 };
      const response = await readStream({ ...options, live, offset, sseResilience });
      await new Promise((resolve) => {
        response.subscribeJson((batch) => {
          seen.push(...batch.items);
          ({ offset, streamClosed: closed } = batch);
          if (closed) resolve();
        });
        response.closed.catch(resolve);
      });
    }
    return seen;
  }
  const followers = Promise.all([follow("long-poll"), follow("sse")]);

  const errors = [];
  const retrying = createFetchWithBackoff(fetch, backoffOptions);
  const writer = new IdempotentProducer(stream, "writer", {
    lingerMs: 1,
    onError: (error) => errors.push(error),

    // The producer must see a 409 itself, which the wrapper would make an exception.
    fetch: (...request) =>
      retrying(...request).catch(({ status, headers }) => new Response(null, { status, headers })),
  });
  const restarts = [];
  for (const n of range(600)) {
    writer.append(JSON.stringify({ n }));
    if (n % 200 === 100) {
      await Promise.all(restarts);
      restarts.push(
        replace(server, n === 300 ? "SIGTERM" : "SIGKILL").then((next) => (server = next)),
      );
    }
    await sleep(2);
  }
  await writer.close();

  const expected = range(600).map((n) => ({ n }));
  assert.deepEqual(errors, []);
  assert.deepEqual((await database.stored(name)).slice(0, -1).map(JSON.parse), expected);
  assert.deepEqual(await followers, [expected, expected]);
});

slowTest("a quiet prefix is told of a later position", async () => {
  const server = await gateway(database.config);
  const reader = await server.follow("/v1/events?prefix=f/quiet/&after=now");
  await database.append("f/busy/a", "not ours");
  const head = await database.value("SELECT stream_feed_head('f/quiet/')");
  await eventually(() => reader.events.length === 2);
  assert.deepEqual(reader.events[1], { event: "start", id: head, data: '{"exists":true}' });
  await database.append("f/quiet/a", "ours");
  await eventually(() => reader.of("message").length === 1);
});

slowTest("on a logical copy, which sends no notifications, readers are woken", async () => {
  await database.rows("ALTER SYSTEM SET wal_level = logical");
  await database.crash();
  await database.start();
  const [source, copy] = [
    await database.database("CREATE EXTENSION streams"),
    await database.database("CREATE EXTENSION streams"),
  ];
  const [publisher, subscriber] = [await database.session(source), await database.session(copy)];
  await publisher.query("CREATE PUBLICATION p FOR TABLE stream_catalog, stream_entries");
  await publisher.query("SELECT pg_create_logical_replication_slot('s', 'pgoutput')");
  await subscriber.query(`CREATE SUBSCRIPTION s
    CONNECTION 'host=${WORK} port=${source.port} dbname=${source.database} user=postgres'
    PUBLICATION p WITH (create_slot = false, copy_data = false)`);
  defer(() => subscriber.query("DROP SUBSCRIPTION s"));

  const server = await gateway(copy);
  const reader = await server.follow("/v1/events?stream=s");
  for (const n of range(3)) {
    await publisher.query(`SELECT stream_append('s', '${n}')`);
    await eventually(() => reader.of("message").length > n);
  }
  assert.equal(await server.metric("listening"), 0);
});

slowTest("a reader that listens learns of a revoked grant, which nothing announces", async () => {
  const config = await database.role("", "read");
  const server = await gateway(config);
  const reader = await server.follow("/v1/events?stream=never");
  await eventually(() => server.metric("listening"));
  await sleep(200);
  await database.rows("SELECT stream_revoke($1, 'read', '')", config.user);
  await eventually(() => reader.of("gone").length > 0);

  // Without readers it stops listening, and begins again for the next.
  await database.rows("SELECT stream_grant($1, 'read', '')", config.user);
  await sleep(5000);
  await eventually(async () => (await server.metric("listening")) === 0);
  const next = await server.follow("/v1/events?stream=never");
  await eventually(() => server.metric("listening"));
  await database.append("never", "after all");
  await eventually(() => next.of("message").length > 0);
});

slowTest("a server that has come to a standby finds its primary again", async () => {
  const standby = await database.standby();
  const both = `host=${WORK},${WORK} port=${database.config.port},${standby.config.port}`;
  const server = await gateway(database.config, ["-d", both]);
  await database.crash();
  await eventually(async () => (await server.put(unique())).status === 405);
  await database.start();
  await eventually(async () => (await server.put(unique())).status === 201);
});

slowTest("slow senders neither keep the buffer from others nor outlast their token", async () => {
  const server = await gateway(database.config, ["--max-body-size=1 MB", "--max-buffer-size=2 MB"]);
  const stream = unique();
  await server.put(stream);
  function unfinished(size, token) {
    const socket = connect(server.port, "127.0.0.1").on("error", () => {});
    defer(() => socket.destroy());
    socket.write(
      `POST /v1/stream/${stream} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer ${token}\r\n`,
    );
    socket.write(
      `Content-Type: text/plain\r\nContent-Length: ${size}\r\n\r\n${"x".repeat(size - 1)}`,
    );
    return Object.assign(socket, { answer: once(socket, "data").then(String) });
  }
  const expiring = unfinished(1, mint(undefined, 1.5));
  const hogs = range(2).map(() => unfinished(1_000_000, mint()));
  await eventually(async () => (await server.metric("input_bytes")) > 2_000_000);
  await eventually(async () => (await server.post(stream, "y".repeat(500_000))).status === 204);
  assert.match(await Promise.race(hogs.map(({ answer }) => answer)), /^HTTP\/1.1 503 .*no room/s);

  expiring.write("x");
  assert.match(await expiring.answer, /^HTTP\/1.1 401 /);
  assert.equal((await database.stored(stream)).length, 1);
});

// This comes last, since it leaves the first database waiting for a standby.
slowTest("through a failover to a synchronous standby", async () => {
  const standby = await database.standby();
  await database.rows("ALTER SYSTEM SET synchronous_standby_names = '*'");
  await database.rows("SELECT pg_reload_conf()");
  await eventually(() => database.value("SELECT sync_state = 'sync' FROM pg_stat_replication"));
  const ports = `${database.config.port},${standby.config.port}`;
  const both = `host=${WORK},${WORK} port=${ports} target_session_attrs=read-write`;
  const servers = await Promise.all(range(2).map(() => gateway(database.config, ["-d", both])));
  const load = await traffic(servers);
  await load.progress();

  await database.crash();
  defer(() => database.start());
  await standby.control("promote");
  await load.progress();
  await load.finish(standby);
});
