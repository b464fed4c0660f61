import { execFileSync } from "node:child_process";
import pg from "pg";
import { Relay } from "./relay.mjs";
import {
  aborted,
  assert,
  child,
  connect,
  defer,
  eventually,
  gate,
  NEVER,
  range,
  Server,
  sleep,
  slowTest,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
await server.rows(`CREATE TABLE effects (n serial, job text, data text,
  once int UNIQUE DEFERRABLE INITIALLY DEFERRED)`);

/** A group's streams, each given as its entries' texts, and what became of them. */
async function jobOf(streams, target = server.config) {
  const name = unique("g");
  const prefix = `${name}/`;
  const client = connect(target);
  const errors = [];
  const onError = (error) => errors.push(error);
  for (const [key, texts] of Object.entries(streams)) await server.append(prefix + key, ...texts);
  return {
    name,
    prefix,
    client,
    errors,
    work: (options, handler, by = client) =>
      by.work(name, { prefix, retryInMs: 0, onError, ...options }, handler),
    record: (entry, { tx }) =>
      tx.query("INSERT INTO effects (job, data) VALUES ($1, $2)", [name, entry.data]),
    effects: () => server.column("SELECT data FROM effects WHERE job = $1 ORDER BY n", name),
    /** The state, attempts and last error of a stream. */
    lag: async (key) => {
      const sql = "SELECT state, attempts::int, last_error FROM stream_lag($1, $2)";
      return (await server.rows(sql, name, prefix + key))[0];
    },
    claimed: () =>
      server.value("SELECT claimed_streams::int FROM stream_groups WHERE group_name = $1", name),
  };
}

test("entries are handled in order per stream, so many at a time, also later ones", async () => {
  const keys = [..."abcdef"];
  const textsOf = (key) => range(20).map((n) => key + n);
  const job = await jobOf(Object.fromEntries(keys.map((key) => [key, textsOf(key)])));
  const go = gate();
  let running = 0;
  const worker = job.work({ concurrency: 3 }, async (entry, context) => {
    running++;
    await go;
    await job.record(entry, context);
  });
  await eventually(() => running === 3);
  await sleep(100);
  assert.deepEqual([running, await job.claimed()], [3, 3]);
  go.open();
  await worker.drain();
  const effects = await job.effects();
  for (const key of keys)
    assert.deepEqual(
      effects.filter((text) => text[0] === key),
      textsOf(key),
    );
  await server.append(`${job.prefix}new`, "later");
  await eventually(async () => (await job.effects()).at(-1) === "later");
  assert.deepEqual([job.errors, job.client.retries], [[], []]);
});

slowTest(
  "one slow stream delays no other, and keeps its lease with every connection taken",
  async () => {
    const pool = new pg.Pool({ ...server.config, max: 2 });
    defer(() => pool.end());
    const job = await jobOf({ a: ["slow"], b: ["b1", "b2"], c: ["c1"] }, pool);
    const go = gate();
    const worker = job.work({ concurrency: 5, leaseMs: 3000 }, async (entry, context) => {
      if (entry.data === "slow") await go;
      await job.record(entry, context);
    });
    await eventually(async () => (await job.effects()).length === 3);
    const last = await pool.connect();
    const rival = job.work({}, assert.fail, connect(server.config));
    await sleep(3100);
    await rival.drain();
    last.release();
    go.open();
    await worker.drain();
    assert.deepEqual([(await job.effects()).at(-1), job.errors], ["slow", []]);
  },
);

test("handlers cannot use up the connection that leases need", async () => {
  const job = await jobOf({ a: ["a"], b: ["b"], c: ["c"], d: ["d"] });
  const role = await server.role(job.prefix, "consume", "manage");
  await server.rows(`ALTER ROLE ${role.user} CONNECTION LIMIT 4`);
  const relay = new Relay(server);
  // Idle connections are given up before the first extension, as with the defaults.
  const streams = connect({ ...role, port: relay.config.port, idleTimeoutMillis: 1 });
  const signals = [];
  job.work(
    { concurrency: 4, leaseMs: 4000 },
    (_, { signal }) => signals.push(signal) && gate(),
    streams,
  );
  await eventually(() => relay.count("stream_extend"));
  assert.ok(!signals[0].aborted);
});

const throwing = (value) => () => {
  throw value;
};
for (const [what, misbehave, message] of [
  ["throws", throwing(new Error("a\0b \ud83d 'c'")), /^Error: a\\0b \ufffd 'c'$/],
  ["throws a huge text", throwing("x".repeat(2e7)), /^x+$/],
  ["throws nothing", throwing(undefined), /undefined/],
  [
    "throws what cannot be shown",
    throwing(Object.assign(new Error(), { toString: null })),
    /shown/,
  ],
  [
    "throws what looks like an outage",
    (tx) => tx.query("DO 'BEGIN RAISE SQLSTATE ''08006''; END'"),
    /08006/,
  ],
  [
    "throws what looks like a lost claim",
    (tx) => tx.query("DO 'BEGIN RAISE SQLSTATE ''ST006''; END'"),
    /ST006/,
  ],
  ["swallows an SQL error", (tx) => tx.query("SELECT 1/0").catch(() => {}), /aborted/],
  [
    "breaks a deferred constraint",
    (tx) => tx.query("INSERT INTO effects (once) VALUES (1), (1)"),
    /duplicate/,
  ],
  ["makes it read-only", (tx) => tx.query("SET TRANSACTION READ ONLY"), /read-only/],
  ["rolls back", (tx) => tx.query("ROLLBACK"), /ended tx itself/],
  ["commits, and ignores the error", (tx) => tx.query("COMMIT").catch(() => {}), /ended tx itself/],
  ["commits behind a statement", (tx) => tx.query("SELECT 1; /* ; */ end work"), /ended tx itself/],
  [
    "rolls back past its tx",
    (tx) => pg.Client.prototype.query.call(tx, "ROLLBACK"),
    /ended tx itself/,
  ],
  ["returns a generator", () => (function* () {})(), /must not be a generator/],
  ["releases the connection", (tx) => tx.release(), /the worker releases/],
]) {
  test(`a handler that ${what} is rolled back and counted`, async () => {
    const job = await jobOf({ a: ["good", "bad", "behind"] });
    const attempts = [];
    const worker = job.work({ maxAttempts: 2 }, async (entry, context) => {
      attempts.push(`${entry.data} ${entry.attempt}`);
      await job.record(entry, context);
      if (entry.data === "bad") return misbehave(context.tx);
    });
    await worker.drain();
    assert.deepEqual(attempts, ["good 1", "bad 1", "bad 2"]);
    assert.deepEqual(await job.effects(), ["good"]);
    const [state, count, error] = await job.lag("a");
    assert.deepEqual([state, count, job.errors.length], ["parked", 2, 2]);
    assert.match(error, message);
  });
}

test("a handler's own transactions become savepoints", async () => {
  const job = await jobOf({ a: ["x"] });
  const insert = (data) => `INSERT INTO effects (job, data) VALUES ('${job.name}', ${data})`;
  const worker = job.work({ maxAttempts: 1 }, async (_entry, { tx }) => {
    await tx.query({ text: "begin isolation level serializable", name: "prepared" });
    await tx.query(insert("current_setting('transaction_isolation')"));
    await tx.query(`START TRANSACTION; ${insert("'undone'")}; ROLLBACK;`);
    await tx.query(`${insert("'; commit; ' || $a$;end$a$")} -- ; commit`);
    await tx.query("CREATE FUNCTION pg_temp.f() RETURNS int BEGIN ATOMIC SELECT 1; END");
    await tx.query("COMMIT; BEGIN READ ONLY");
    await assert.rejects(tx.query(insert("'read only'")), { code: "25006" });
    await tx.query("ROLLBACK");
    assert.deepEqual(await job.effects(), []);
  });
  await worker.drain();
  assert.deepEqual([await job.effects(), job.errors], [["serializable", "; commit; ;end"], []]);
});

test("retryIn is asked for each attempt, and a bad answer leaves the failure counted", async () => {
  const job = await jobOf({ a: ["x"] });
  const asked = [];
  const retryIn = (attempt) => (asked.push(attempt) < 3 ? "0 s" : 30);
  job.work({ retryInMs: undefined, retryIn, maxAttempts: 3 }, throwing(new Error("no")));
  await eventually(async () => (await job.lag("a"))?.[0] === "parked");
  assert.deepEqual(asked, [1, 2, 3]);
  assert.match(job.errors.at(-1).message, /retryIn needs a unit/);
});

test("a worker's start does not count the group's backlog", async () => {
  const relay = new Relay(server);
  await (await jobOf({ a: ["x"] }, relay.config)).work({}, () => {}).ready;
  assert.deepEqual([relay.count("stream_get_groups"), relay.count(".stream_groups")], [1, 0]);
});

test("a lost lease is not released, so that the entry is counted in the end", async () => {
  const relay = new Relay(server);
  const job = await jobOf({ a: ["x"] }, relay.config);
  const suspects = [];
  job.work({ leaseMs: 600, maxAttempts: 1 }, async ({ suspect }, { signal }) => {
    suspects.push(suspect);
    relay.silent = true;
    relay.freeze();
    await aborted(signal);
    relay.silent = false;
    relay.cut();
  });
  await eventually(async () => suspects.length > 1 && (await job.lag("a"))?.[0] === "parked");
  assert.deepEqual([suspects, relay.count("stream_release")], [[false, true], 0]);
});

test("the server ends a frozen handler's transaction at the stricter of the limits", async () => {
  // The setting exists from PostgreSQL 17 on.  Before that, the other timeout takes its place.
  const exists = await server.value("SELECT current_setting('transaction_timeout', true)");
  const setting = exists ? "transaction_timeout" : "idle_in_transaction_session_timeout";
  const { host, port, user } = server.config;
  const target = `host=${host} port=${port} user=${user} options=-clock_timeout=15s`;
  for (const [timeout, timeLimitMs] of Object.entries({ "900ms": 60_000, "1h": 500 })) {
    const config = { ...server.config, options: `-c ${setting}=${timeout}` };
    const job = await jobOf({ a: ["x"] }, config);
    let thawed = 0;
    const worker = job.work({ maxAttempts: 1, timeLimitMs }, async (_entry, { tx }) => {
      await tx.query("LOCK effects");
      execFileSync("psql", [target, "-c", "SELECT count(*) FROM effects"]);
      thawed++;
    });
    await eventually(async () => (await job.lag("a"))?.[0] === "parked");
    await worker.stop();
    assert.equal(thawed, 1);
  }
});

/** A function for the option "transaction", on a pool of pg.  wrap stands for a library. */
function transactionOn(wrap = (client) => client, config = server.config) {
  const pool = new pg.Pool(config).on("error", () => {});
  defer(() => pool.end());
  return async (run) => {
    const client = await pool.connect();
    try {
      await client.query("BEGIN");
      await run(wrap(client));
      await client.query("COMMIT");
    } finally {
      await client.query("ROLLBACK").catch(() => {});
      client.release();
    }
  };
}

/** A transaction in the shape of Drizzle's, with a way to send SQL that the package cannot see. */
const asLibrary = (client) => ({
  dialect: {},
  session: { client },
  query: (...args) => client.query(...args),
  unseen: (sql) => client.query(sql),
});

test("in a library's transaction, effects commit only with the acknowledgement", async () => {
  const role = await server.role("nothing", "read");
  const misdeeds = {
    good: "SELECT 1",
    role: `SET LOCAL ROLE ${role.user}`,
    commits: "COMMIT",
    "rolls back": "ROLLBACK",
    "is aborted": "SELECT 1/0",
    "breaks a constraint": "INSERT INTO effects (once) VALUES (1), (1)",
    "is cut once": "SELECT pg_terminate_backend(pg_backend_pid())",
  };
  const job = await jobOf(Object.fromEntries(Object.keys(misdeeds).map((key) => [key, [key]])));
  job.work({ maxAttempts: 1, transaction: transactionOn(asLibrary) }, async (entry, context) => {
    await job.record(entry, context);
    await context.tx.unseen(misdeeds[entry.data]).catch(() => {});
    misdeeds[entry.data] = "SELECT 1";
  });
  await eventually(async () => job.errors.length === 4 && (await job.effects()).length === 3);
  assert.deepEqual((await job.effects()).sort(), ["good", "is cut once", "role"]);
});

test("nor do those after a ROLLBACK of the handler's", async () => {
  const job = await jobOf({ a: ["x"] });
  job.work({ maxAttempts: 1, transaction: transactionOn(asLibrary) }, async (entry, context) => {
    await (async () => context.tx.query("ROLLBACK"))().catch(() => {});
    await job.record(entry, context);
  });
  await eventually(async () => (await job.lag("a"))?.[0] === "parked");
  assert.deepEqual(await job.effects(), []);
});

test("at the time limit its statement is cancelled, and its tx refuses more", async () => {
  const job = await jobOf({ a: ["x"] });
  const late = gate();
  const options = { maxAttempts: 1, timeLimitMs: 500, transaction: transactionOn(asLibrary) };
  job.work(options, async (entry, context) => {
    await context.tx.query("SET LOCAL statement_timeout = 0; SELECT pg_sleep(1000)").catch(String);
    late.open((async () => job.record(entry, context))().catch(String));
  });
  assert.match(await late, /has ended/);
  await eventually(async () => (await job.lag("a"))?.[0] === "parked");
  assert.deepEqual(await job.effects(), []);
});

test("a library that ends its transaction under the handler counts it, and a standby does not", async () => {
  const job = await jobOf({ a: ["x"] });
  const [started, standby] = [gate(), await server.standby()];
  const pools = [standby.config, server.config].map((config) => transactionOn(undefined, config));
  const transaction = (run) => Promise.race([pools.shift()(run), started]);
  job.work({ maxAttempts: 1, transaction }, (_entry, { signal }) => {
    started.open();
    return aborted(signal);
  });
  await eventually(async () => (await job.lag("a"))?.[0] === "parked");
  assert.deepEqual([pools.length, job.client.retries.length], [0, 1]);
  assert.match((await job.lag("a"))[2], /ended tx itself/);
});

test("a function that opens no transaction ends the worker, and costs no attempt", async () => {
  const job = await jobOf({ a: ["x"] });
  for (const transaction of [() => {}, (run) => run(new pg.Pool())]) {
    await assert.rejects(job.work({ transaction }, assert.fail).done, TypeError);
    assert.equal((await job.lag("a"))[1], 0);
  }
});

test("a message that the database's encoding cannot hold is counted too", async () => {
  const config = await server.database("CREATE EXTENSION streams", "ENCODING 'LATIN1'");
  const streams = connect(config);
  await streams.append("a", "x");
  const options = {
    prefix: "a",
    maxAttempts: 1,
    deadLetters: "dead",
    onError: throwing(new Error()),
  };
  await streams.work("g", options, throwing(new Error("no 😀"))).drain();
  assert.equal(
    JSON.parse((await streams.follow("dead").next()).value.data).error,
    "Error: no \\ud83d\\ude00",
  );
});

test("a silent connection costs no attempt, and a slow statement is not taken for one", async () => {
  const relay = new Relay(server);
  const job = await jobOf({ a: ["x"] });
  const signals = [];
  const handler = async (entry, context) => {
    if (signals.push(context.signal) === 1) relay.freeze();
    await context.tx.query("SELECT pg_sleep(2)");
    await job.record(entry, context);
  };
  job.work({ maxAttempts: 1 }, handler, connect(relay.config, { timeoutMs: 800 }));
  await eventually(async () => (await job.effects()).length);
  const reasons = signals.map((signal) => signal.reason?.message);
  assert.deepEqual([reasons, job.errors], [["the connection is silent", undefined], []]);
});

test("without a transaction none is open, and an acknowledgement sits out a cut", async () => {
  const relay = new Relay(server);
  const job = await jobOf({ a: ["a", "bad"] }, { ...relay.config, application_name: "http" });
  const open =
    "SELECT count(*)::int FROM pg_stat_activity WHERE application_name = 'http' AND state ~ 'in trans'";
  const calls = [];
  const worker = job.work({ transaction: false, maxAttempts: 1 }, async ({ data }, { tx }) => {
    calls.push([data, tx, await server.value(open)]);
    if (data === "bad") throw new Error("502");
    relay.cut();
  });
  await worker.drain();
  assert.deepEqual(calls, [
    ["a", undefined, 0],
    ["bad", undefined, 0],
  ]);
  assert.deepEqual(await job.lag("a"), ["parked", 1, "Error: 502"]);
});

test("without a transaction, a lost reply to an acknowledgement does not stall the stream", async () => {
  const relay = new Relay(server);
  const job = await jobOf({ a: ["unanswered", "next"] }, relay.config);
  const calls = [];
  job.work({ transaction: false, leaseMs: NEVER }, ({ data, suspect }) => {
    if (calls.push([data, suspect]) === 1) relay.loseReplyTo("stream_ack");
  });
  await eventually(() => calls.length === 2);
  assert.deepEqual(calls[1], ["next", false]);
});

test("a handler that leaves a statement running is counted, and a slow commit is waited for", async () => {
  const job = await jobOf({ a: ["throws"], b: ["returns"], c: ["commits slowly"] });
  await (
    await server.session()
  ).query(`CREATE TABLE slow (); CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON slow INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION slow()`);
  const handler = async (entry, context) => {
    await job.record(entry, context);
    if (entry.data === "commits slowly") return context.tx.query("INSERT INTO slow DEFAULT VALUES");
    context.tx.query("SELECT pg_sleep(1.5)").catch(() => {});
    if (entry.data === "throws") throw new Error("early");
  };
  job.work(
    { concurrency: 3, maxAttempts: 1 },
    handler,
    connect(server.config, { timeoutMs: 1000 }),
  );
  await eventually(async () => (await job.lag("a"))?.[0] === "parked");
  await eventually(async () => (await job.effects()).length === 2);
  assert.deepEqual(await job.lag("a"), ["parked", 1, "Error: early"]);
});

test("a batch commits as one, and a failed one is run singly before anything is counted", async () => {
  const job = await jobOf({ a: ["a1", "bad", "a3"], b: ["b1", "b2"] });
  const logged = server.watchErrors();
  const sizes = [];
  const worker = job.work({ batch: 100, maxAttempts: 1 }, async (entries, context) => {
    sizes.push(entries.length);
    for (const entry of entries.reverse()) await job.record(entry, context);
    if (entries.some(({ data }) => data === "bad")) throw new Error("bad");
  });
  await worker.drain();
  assert.deepEqual([sizes, logged()], [[5, 1, 1, 1, 1], []]);
  assert.deepEqual((await job.effects()).sort(), ["a1", "b1", "b2"]);
  assert.deepEqual([await job.lag("a"), job.errors.length], [["parked", 1, "Error: bad"], 1]);
  await server.append(`${job.prefix}b`, ...range(150).map(String));
  await worker.drain();
  assert.deepEqual([sizes.slice(5), (await job.effects()).length], [[100, 50], 153]);
});

for (const batch of [undefined, 10]) {
  test(`at the time limit ${batch ? "a batch" : "a handler"} is aborted, and only the slow entry is counted`, async () => {
    const job = await jobOf({ a: ["a1", "slow", "a3"] });
    const late = gate();
    const options = { batch, timeLimitMs: 2000, maxAttempts: 1, deadLetters: `dead/${job.name}` };
    job.work(options, async (work, context) => {
      for (const entry of [work].flat()) {
        await job.record(entry, context);
        if (entry.data !== "slow") continue;
        await context.tx.query("SELECT pg_sleep(1000)").catch(() => {});
        late.open([context.signal.reason.name, await job.record(entry, context).catch(String)]);
        await gate();
      }
    });
    await eventually(async () => (await job.effects()).length === 2);
    assert.deepEqual(await late, ["TimeoutError", "Error: the handler's transaction has ended"]);
    assert.deepEqual(await job.effects(), ["a1", "a3"]);
    const letters = (await server.stored(options.deadLetters)).map(JSON.parse);
    assert.deepEqual(
      letters.map(({ data }) => data),
      ["slow"],
    );
    await eventually(
      async () =>
        !(await server.value("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")),
    );
  });
}

test("a handler that has returned cannot reach the next one's transaction", async () => {
  const job = await jobOf({ a: ["first", "second"] });
  let earlier;
  const worker = job.work({ maxAttempts: 1 }, async (entry, context) => {
    if (earlier) await assert.rejects(job.record({ data: "stray" }, earlier), /has ended/);
    await job.record(entry, context);
    earlier = context;
  });
  await worker.drain();
  assert.deepEqual(await job.effects(), ["first", "second"]);
});

test("nor with a callback, as query builders use, and the process lives", async () => {
  const job = await jobOf({ a: ["x"] });
  const kept = gate();
  await job.work({}, (_entry, context) => kept.open(context)).drain();
  const { tx } = await kept;
  const refusals = await Promise.all([
    new Promise((resolve) => tx.query("SELECT 1", resolve)),
    new Promise((resolve) => tx.query({ text: "SELECT $1" }, [1], resolve)),
    new Promise((resolve) => tx.query(new pg.Query("SELECT 1")).on("error", resolve)),
  ]);
  for (const refusal of refusals) assert.match(refusal.message, /has ended/);
});

test("a given pool without an error listener survives what the worker does to its connections", async () => {
  const pool = new pg.Pool(server.config);
  defer(() => pool.end());
  const job = await jobOf({ a: ["slow"], b: ["cut"] }, pool);
  let cuts = 0;
  job.work({ timeLimitMs: 500, maxAttempts: 1 }, async ({ data }, { tx }) => {
    if (data === "slow") await tx.query("SELECT pg_sleep(1000)");
    if (cuts++ < 3) await tx.query("SELECT pg_terminate_backend(pg_backend_pid())");
    throw new Error("enough");
  });
  await eventually(() => job.errors.length === 2);
});

for (const cause of ["its deadline passes unconfirmed", "the claim is ended"]) {
  test(`a lease is lost when ${cause}, and no further entry starts`, async () => {
    const relay = new Relay(server);
    const job = await jobOf({ a: ["first", "second"] }, relay.config);
    const calls = [];
    const started = gate();
    const worker = job.work({ leaseMs: 900, transaction: false }, async ({ data }, { signal }) => {
      calls.push(data);
      started.open(signal);
      await aborted(signal);
    });
    const signal = await started;
    if (cause === "the claim is ended") {
      await server.rows("SELECT stream_seek_group($1, $2, 2)", job.name, `${job.prefix}a`);
    } else {
      relay.silent = true;
      relay.freeze();
    }
    await aborted(signal);
    await worker.stop({ graceMs: 100 });
    assert.deepEqual(
      [signal.reason.message, calls, job.errors],
      ["the lease was lost", ["first"], []],
    );
  });
}

test("a frozen process keeps no locks, and repeats no effect when it thaws", async () => {
  const job = await jobOf({ a: ["x"] });
  const program = child(
    server.config,
    `const streams = new Streams(config, { onRetry() {} });
     const options = { prefix: "${job.prefix}", leaseMs: 500, timeLimitMs: 1000, onError() {} };
     await streams.work("${job.name}", options, async (entry, { tx }) => {
       await tx.query("LOCK effects; INSERT INTO effects (job, data) VALUES ('${job.name}', 'frozen')");
       console.log("locked");
       process.kill(process.pid, "SIGSTOP");
     }).drain();
     await streams.close();`,
  );
  await eventually(() => program.lines.length);
  job.work({}, job.record);
  await eventually(async () => (await job.effects()).length);
  program.kill("SIGCONT");
  assert.deepEqual(await program.ended, [0, null]);
  assert.deepEqual(await job.effects(), ["x"]);
});

test("a suspect claim runs alone", async () => {
  const job = await jobOf({ a: ["suspect"] });
  await server.rows("SELECT stream_create_group($1, $2)", job.name, job.prefix);
  const claim = await server.value("SELECT claim FROM stream_claim($1, lease => '1 h')", job.name);
  await server.append(`${job.prefix}b`, "before");
  const events = [];
  job.work({ concurrency: 4 }, async ({ data, suspect }) => {
    events.push(`${data} starts`);
    if (data === "before") {
      await server.rows("SELECT stream_extend($1, '1 ms')", claim);
      const lag = "SELECT state FROM stream_lag($1, $2)";
      await sleep(300);
      await eventually(
        async () => (await server.value(lag, job.name, `${job.prefix}a`)) === "working",
      );
    }
    if (suspect) await server.append(`${job.prefix}c`, "after");
    await sleep(300);
    events.push(`${data} ends`);
  });
  await eventually(() => events.length === 6);
  const inTurn = ["before", "suspect", "after"].flatMap((data) => [
    `${data} starts`,
    `${data} ends`,
  ]);
  assert.deepEqual(events, inTurn);
});

test("a suspect waits for running handlers only, not for the rest of their claims", async () => {
  const relay = new Relay(server);
  const job = await jobOf({ a: ["suspect"] }, relay.config);
  await server.rows("SELECT stream_create_group($1, $2)", job.name, job.prefix);
  const claim = await server.value("SELECT claim FROM stream_claim($1, lease => '1 h')", job.name);
  await server.append(`${job.prefix}b`, "b1", "b2");
  const calls = [];
  job.work({ concurrency: 2, leaseMs: 3000 }, async ({ data }) => {
    if (calls.push(data) > 1) return;
    await server.rows("SELECT stream_extend($1, '1 ms')", claim);
    // Only once the worker has the suspect's claim does it extend a second one.
    await eventually(() => new Set(relay.sent.match(/[0-9a-f-]{36}(?=\0{3}.3000 ms)/gs)).size > 1);
  });
  await eventually(() => calls.length === 3);
  assert.deepEqual(calls, ["b1", "suspect", "b2"]);
});

test("effects roll back if the claim has ended meanwhile", async () => {
  const job = await jobOf({ a: ["skipped", "next"] });
  const worker = job.work({}, async (entry, context) => {
    await job.record(entry, context);
    if (entry.seq === 1)
      await server.rows("SELECT stream_seek_group($1, $2, 1)", job.name, entry.stream);
  });
  await worker.drain();
  assert.deepEqual([await job.effects(), job.errors], [["next"], []]);
});

test("suspect claims of two groups in one client take turns", async () => {
  const jobs = [await jobOf({ a: ["a"] }), await jobOf({ a: ["a"] })];
  const events = [];
  for (const job of jobs) {
    await server.rows("SELECT stream_create_group($1, $2)", job.name, job.prefix);
    await server.rows("SELECT stream_claim($1, lease => '1 ms')", job.name);
  }
  const handler = async () => {
    events.push("start");
    await sleep(300);
    events.push("end");
  };
  for (const job of jobs) job.work({}, handler, jobs[0].client);
  await eventually(() => events.length === 4);
  assert.deepEqual(events, ["start", "end", "start", "end"]);
});

test("nothing is claimed without a connection to run it on, and stop does not wait for one", async () => {
  const pool = new pg.Pool({ ...server.config, max: 1 });
  defer(() => pool.end());
  const job = await jobOf({ a: ["a"] }, pool);
  const only = await pool.connect();
  const worker = job.work({}, assert.fail);
  await eventually(() => pool.waitingCount);
  assert.equal(await job.claimed(), 0);
  await worker.stop({ graceMs: NEVER });
  only.release();
});

test("close lets the process exit while failures queue for a silent connection", async () => {
  const relay = new Relay(server);
  const job = await jobOf(Object.fromEntries(range(8).map((n) => [n, ["x"]])));
  const program = child(
    relay.config,
    `const streams = new Streams(config, { timeoutMs: 1e6 });
     const silent = new Promise((resolve) => process.once("SIGUSR2", resolve));
     const options = { prefix: "${job.prefix}", concurrency: 8, leaseMs: 1e6, onError() {} };
     streams.work("${job.name}", { ...options, transaction: false }, async () => {
       console.log("started");
       throw await silent;
     });
     await silent;
     await streams.close({ timeoutMs: 200 });`,
  );
  await eventually(() => program.lines.length === 8);
  relay.freeze();
  relay.silent = true;
  program.kill("SIGUSR2");
  await eventually(() => program.exitCode === 0);
});

test("drain also waits for what handlers append, but not for a retry that lies ahead", async () => {
  const job = await jobOf({ 5: ["5"], bad: ["bad"] });
  const worker = job.work({ concurrency: 3, retryInMs: 1e6 }, async (entry, context) => {
    if (entry.data === "bad") throw new Error("later");
    await job.record(entry, context);
    const next = entry.data - 1;
    if (next > 0) await job.client.append(job.prefix + next, next, { tx: context.tx });
  });
  await worker.drain();
  assert.deepEqual(await job.effects(), ["5", "4", "3", "2", "1"]);
});
