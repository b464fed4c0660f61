/* The recipes for a prefix, and each library's transaction in a projection. */
import assert from "node:assert/strict";
import { after } from "node:test";
import { EventSource } from "eventsource";
import { libraries } from "./libraries.mjs";
import { column, eventually, listen, recipe, rows, streams, test } from "./support.mjs";

after(() => Promise.all(Object.values(libraries).map((library) => library.close())));

test("one response has all of a user's streams, once each across a cut", async (t) => {
  const { url, server } = await listen(t, (await recipe("events")).app);
  assert.equal((await fetch(`${url}/events`)).status, 401);
  await streams.append("user/1/a", "before");
  const source = new EventSource(`${url}/events`, {
    fetch: (url, init) => fetch(url, { ...init, headers: { ...init.headers, cookie: "user=1" } }),
  });
  t.after(() => source.close());
  const received = [];
  source.onmessage = ({ data }) => received.push(JSON.parse(data));
  await eventually(() => received.length === 1);
  server.closeAllConnections();
  await streams.append("user/10/a", "another's");
  await streams.end("user/1/a");
  await streams.append("user/1/b", "later");
  await eventually(() => received.length === 3);
  assert.deepEqual(received, [
    { stream: "user/1/a", seq: 1, data: "before" },
    { stream: "user/1/a", seq: 2, end: "done" },
    { stream: "user/1/b", seq: 1, data: "later" },
  ]);
});

test("the read model sums each order once, and can be rebuilt while it runs", async (t) => {
  await streams.append("order/1", { customer: "ann", amount: 5 });
  const { TABLE, startTotals } = await recipe("totals");
  await rows(TABLE);
  const projections = [startTotals(), startTotals()];
  t.after(() => Promise.all(projections.map((projection) => projection.stop())));
  await streams.append("order/2", { customer: "bob", amount: 1 });
  await streams.append("order/3", { customer: "ann", amount: 7 });
  await streams.end("order/1");
  for (const _ of ["built", "rebuilt"]) {
    await projections[0].drain();
    assert.deepEqual(await column("SELECT amount::int FROM totals ORDER BY customer"), [12, 1]);
    await rows(`DO $$ BEGIN
      PERFORM streams.stream_seek_feed('totals', 'order/', NULL); DELETE FROM totals; END $$`);
  }
});

for (const [id, [name, { transaction, execute }]] of Object.entries(libraries).entries()) {
  test(`${name}: a projection's batch commits with its checkpoint, and only so`, async (t) => {
    for (const level of ["error", "warn", "log"]) t.mock.method(console, level, () => {});
    // Libraries take these signs for parameters.
    const prefix = `${id} ? $1 :name '/`;
    assert.equal(await transaction((tx) => streams.createFeed(prefix, { tx })), true);
    await streams.appendBatch(`${prefix}a`, [prefix, Buffer.of(0, 255)]);
    const batches = [];
    const options = { prefix, transaction, retryIn: "1 ms" };
    const projection = streams.project(prefix, options, async (entries, { tx }) => {
      const run = batches.push(entries.map(({ data, bytes }) => data ?? bytes));
      await execute(tx, `INSERT INTO invoices VALUES (${id}, ${run})`);
      if (run === 1) throw new Error("declined");
      if (run === 2) await execute(tx, "COMMIT");
      if (run === 3) await execute(tx, "SELECT 1 / 0").catch(() => {});
    });
    t.after(() => projection.stop());
    const amounts = () => column("SELECT amount FROM invoices WHERE id = $1", id);
    await eventually(async () => (await amounts()).length > 0);
    await projection.drain();
    assert.deepEqual(await amounts(), [4]);
    assert.deepEqual(batches, Array(4).fill([prefix, Buffer.of(0, 255)]));

    await rows("SELECT streams.stream_drop_feed($1)", prefix);
    await assert.rejects(projection.done, { code: "42704" });
  });
}
