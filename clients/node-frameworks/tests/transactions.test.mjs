/* Each library's transaction as the tx of a write, and as a worker's transaction. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { after, beforeEach } from "node:test";
import { inspect } from "node:util";
import { drizzle } from "drizzle-orm/node-postgres";
import { GiveUp, RetryLater } from "pg-streams";
import { libraries } from "./libraries.mjs";
import { column, eventually, recipe, rows, streams, test } from "./support.mjs";

const LAG = "SELECT lag::int FROM streams.stream_groups";
const STREAM = "order/1";

const invoices = () => column("SELECT amount FROM invoices ORDER BY 1");
const stored = (stream = STREAM) =>
  column("SELECT coalesce(data, end_status, bytes::text) FROM streams.stream_read($1)", stream);
const allAcknowledged = () => eventually(async () => (await column(LAG))[0] === 0);

// An order without an amount is refused at the commit, after the recipe's append.
await rows(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'an order needs an amount'; END $$`);
await rows(`CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON orders INITIALLY DEFERRED
            FOR EACH ROW WHEN (NEW.amount = 0) EXECUTE FUNCTION refuse()`);
await rows(`CREATE ROLE clerk; GRANT INSERT ON invoices TO clerk`);

beforeEach(async (t) => {
  // The libraries and the recipes log the failures that these tests cause.
  for (const level of ["error", "warn", "log"]) t.mock.method(console, level, () => {});
  await rows("SELECT streams.stream_drop_group(group_name) FROM streams.stream_groups");
  await rows("SELECT streams.stream_delete(stream) FROM streams.stream_list()");
  await rows("DELETE FROM orders; DELETE FROM invoices");
});
after(() => Promise.all(Object.values(libraries).map((library) => library.close())));

/**
 * Append one entry, and have a worker handle it until it is acknowledged.  The
 * handler gets the context and the number of its run.  Gives the failures reported.
 */
async function handleOne(options, handler) {
  const failures = [];
  const onError = (error) => failures.push(error);
  let runs = 0;
  await streams.append(STREAM, "placed");
  const worker = streams.work(
    "bill",
    { prefix: "order/", retryIn: () => "1 ms", onError, ...options },
    (entry, context) => handler({ ...context, entry }, ++runs),
  );
  try {
    await Promise.race([allAcknowledged(), worker.done]);
  } finally {
    await worker.stop();
  }
  return failures;
}

for (const [name, library] of Object.entries(libraries)) {
  const { transaction, execute, nest, commit } = library;
  const bill = (tx, amount) => execute(tx, `INSERT INTO invoices VALUES (1, ${amount})`);

  if (library.recipe) {
    test(`${name}: the recipe bills each order once, and none that was rolled back`, async (t) => {
      const { placeOrder, startBilling } = library.recipe;
      await placeOrder({ id: 1, amount: 10 });
      await assert.rejects(placeOrder({ id: 2, amount: 0 }), (error) =>
        inspect(error).includes("an order needs an amount"),
      );
      const worker = startBilling();
      t.after(() => worker.stop());
      await worker.ready;
      await placeOrder({ id: 3, amount: 30 });
      await streams.end("order/3", "done");
      await allAcknowledged();
      assert.deepEqual(await column("SELECT id FROM orders ORDER BY 1"), [1, 3]);
      assert.deepEqual(await stored("order/2"), []);
      assert.deepEqual(await invoices(), [10, 30]);
    });
  }

  test(`${name}: every kind of write shows at the commit, and not after a rollback`, async () => {
    // Libraries take these signs for parameters, and some quote text themselves.
    const text = `? \\? $1 $$ :name 'é' "\\" {a,b} NULL`;
    async function write(tx) {
      await streams.create(STREAM, { ttl: "1 day", metadata: { text }, tx });
      assert.equal(await streams.append(STREAM, text, { tx, key: "k", expectedSeq: 0 }), 1);
      await streams.append(STREAM, [{ text }], { tx });
      await streams.append(STREAM, Buffer.of(0, 255), { tx });
      assert.equal(await streams.appendBatch(STREAM, [text, "", "NULL"], { tx }), 6);
      await streams.appendBatch(STREAM, [Buffer.of(1), Buffer.of(92)], { tx });
      await streams.schedule(STREAM, text, { after: "1 h", key: text, tx });
      await streams.schedule(STREAM, Buffer.of(0), { at: new Date(2999, 0), tx });
      assert.equal(await streams.unschedule(STREAM, text, { tx }), true);
      await streams.end(STREAM, "done", { tx });
      await streams.delete("order/old", { tx });
      assert.deepEqual([await stored(), await stored("order/old")], [[], ["old"]]);
    }
    await streams.append("order/old", "old");
    const undone = transaction((tx) => write(tx).then(() => Promise.reject(new Error("undo"))));
    await assert.rejects(undone, /^Error: undo$/);
    assert.equal(await streams.info(STREAM), null);

    await transaction(write);
    const [first, json, ...rest] = await stored();
    assert.deepEqual([first, JSON.parse(json)], [text, [{ text }]]);
    assert.deepEqual(rest, ["\\x00ff", text, "", "NULL", "\\x01", "\\x5c", "done"]);
    assert.deepEqual((await streams.info(STREAM)).metadata, { text });
    assert.equal(await streams.info("order/old"), null);
  });

  test(`${name}: a refusal keeps its SQLSTATE and its lastSeq`, async () => {
    await streams.append(STREAM, "first");
    const stale = transaction((tx) => streams.append(STREAM, "second", { tx, expectedSeq: 0 }));
    await assert.rejects(stale, { code: "ST002", lastSeq: 1 });
  });

  test(`${name}: the pool is refused as tx`, async () => {
    await assert.rejects(async () => streams.append(STREAM, "x", { tx: library.pool }), TypeError);
    assert.deepEqual(await stored(), []);
  });

  test(`${name}: the acknowledgement is in the handler's transaction`, async () => {
    const lags = [];
    const failingOnce = (run) =>
      transaction(async (tx) => {
        const result = await run(tx);
        lags.push({ inside: (await execute(tx, LAG))[0].lag, outside: (await column(LAG))[0] });
        if (lags.length === 1) throw new Error("the commit failed");
        return result;
      });
    await handleOne({ transaction: failingOnce }, ({ tx }, run) => bill(tx, run));
    assert.deepEqual(lags, Array(2).fill({ inside: 0, outside: 1 }));
    assert.deepEqual(await invoices(), [2]);
  });

  test(`${name}: a handler that throws leaves no row and no entry, and is counted`, async () => {
    const attempts = [];
    const failures = await handleOne({ transaction }, async ({ tx, entry }, run) => {
      attempts.push(entry.attempt);
      await bill(tx, run);
      await streams.append("billed", `${run}`, { tx });
      if (run === 1) throw new Error("declined");
      if (run === 2) throw new RetryLater(1);
      if (run === 3) await execute(tx, "SELECT 1 / 0");
    });
    assert.deepEqual([await invoices(), await stored("billed")], [[4], ["4"]]);
    assert.deepEqual(attempts, [1, 2, 2, 3]);
    assert.equal(failures[0].message, "declined");
  });

  test(`${name}: GiveUp leaves a dead letter and no row`, async () => {
    await handleOne({ transaction, maxAttempts: 5, deadLetters: "dead" }, async ({ tx }, run) => {
      await bill(tx, run);
      throw new GiveUp("no such customer");
    });
    assert.deepEqual(await invoices(), []);
    assert.match((await stored("dead")).join(), /no such customer/);
  });

  test(`${name}: a handler past its time limit leaves no row, whatever it does next`, async () => {
    const late = [];
    await handleOne({ transaction, timeLimitMs: 500 }, async ({ tx, signal }, run) => {
      await bill(tx, run);
      if (run > 1) return;
      await once(signal, "abort");
      late.push(await Promise.allSettled([(async () => bill(tx, -1))()]));
    });
    await eventually(() => late.length > 0);
    assert.match(`${await invoices()}`, /^[2-9]$/);
  });

  test(`${name}: a statement that runs past the time limit is ended, and counted`, async () => {
    await handleOne({ transaction, timeLimitMs: 500 }, async ({ tx, entry }, run) => {
      await bill(tx, entry.attempt);
      if (run === 1) await execute(tx, "SELECT pg_sleep(600)::text");
    });
    assert.match(`${await invoices()}`, /^[2-9]$/);
    const sleepers = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    await eventually(async () => (await rows(sleepers)).length === 0);
  });

  test(`${name}: a handler that swallows an error of SQL is not acknowledged`, async () => {
    await handleOne({ transaction }, async ({ tx, entry }, run) => {
      await bill(tx, entry.attempt);
      if (run === 1) await execute(tx, "SELECT 1 / 0").catch(() => {});
    });
    assert.deepEqual(await invoices(), [2]);
  });

  test(`${name}: BEGIN and ROLLBACK in a handler let no later statement commit`, async () => {
    await handleOne({ transaction }, async ({ tx }, run) => {
      if (run < 3) for (const command of ["BEGIN", "ROLLBACK"]) await execute(tx, command);
      await bill(tx, run);
      if (run < 3) throw new Error("declined");
    });
    assert.deepEqual(await invoices(), [3]);
  });

  test(`${name}: a connection lost in a handler ends neither process nor worker`, async () => {
    await handleOne({ transaction }, async ({ tx }, run) => {
      await bill(tx, run);
      if (run > 1) return;
      const [{ pid }] = await execute(tx, "SELECT pg_backend_pid() AS pid");
      await rows("SELECT pg_terminate_backend($1, 10000)", pid);
    });
    assert.deepEqual(await invoices(), [2]);
  });

  test(`${name}: SET LOCAL ROLE does not stop the acknowledgement`, async () => {
    const failures = await handleOne({ transaction }, async ({ tx }, run) => {
      await execute(tx, "SET LOCAL ROLE clerk");
      await bill(tx, run);
    });
    assert.deepEqual([failures, await invoices()], [[], [1]]);
  });

  if (nest) {
    test(`${name}: a nested transaction commits only with the acknowledgement`, async () => {
      const seenOutside = [];
      await handleOne({ transaction }, async ({ tx }, run) => {
        await nest(tx, async (inner) => {
          await bill(inner, run);
          await streams.append("billed", `${run}`, { tx: inner });
        });
        await nest(tx, (inner) => bill(inner, -run).then(() => Promise.reject(new Error()))).catch(
          () => {},
        );
        seenOutside.push(...(await invoices()));
        if (run < 3) throw new Error("declined");
      });
      assert.deepEqual([seenOutside, await invoices(), await stored("billed")], [[], [3], ["3"]]);
    });
  }

  const earlyCommits = { "BEGIN and COMMIT": (tx) => execute(tx, "COMMIT") };
  if (commit) earlyCommits["the library's commit"] = commit;
  for (const [how, commitEarly] of Object.entries(earlyCommits)) {
    test(`${name}: ${how} in a handler that then throws bills once`, async () => {
      await handleOne({ transaction }, async ({ tx }, run) => {
        if (commitEarly !== commit) await execute(tx, "BEGIN");
        await bill(tx, run);
        if (run > 2) return;
        await commitEarly(tx);
        throw new Error("declined");
      });
      assert.equal((await invoices()).length, 1);
    });
  }
}

test("Drizzle's transaction on a worker's own tx, and then a throw, leaves no row", async () => {
  const table = (await recipe("drizzle")).invoices;
  await handleOne({}, async ({ tx }, run) => {
    await drizzle(tx).transaction((inner) => inner.insert(table).values({ id: 1, amount: run }));
    if (run < 3) throw new Error("declined");
  });
  assert.deepEqual(await invoices(), [3]);
});

test("TypeORM: a QueryRunner is a tx once it has started a transaction", async (t) => {
  const tx = libraries.TypeORM.recipe.db.createQueryRunner();
  t.after(() => tx.release());
  await assert.rejects(async () => streams.append(STREAM, "early", { tx }), TypeError);
  for (const end of ["rollbackTransaction", "commitTransaction"]) {
    await tx.startTransaction();
    await streams.append(STREAM, end, { tx });
    await tx[end]();
  }
  assert.deepEqual(await stored(), ["commitTransaction"]);
});
