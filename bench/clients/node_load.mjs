/*
 * Loads for the Node client, each beside its baseline.  Prints "name value" lines.
 *
 *   node node_load.mjs LOAD --postgres URL
 *        [--redis SOCKET|URL] [--seconds 3] [--count N] [--batch N] [--port N --token TOKEN]
 *
 * The loads are listed at the end.  The database needs the extension.
 * A load fails if an entry is lost or doubled.
 */
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Redis } from "ioredis";
import pg from "pg";
import { Streams } from "pg-streams";

const PAYLOAD = "x".repeat(64);
const WARM_UP_MS = 500;
const TOKEN_MS = 1000 / 30;
const WORKERS = 4;
const BATCH = 100;
const LARGE_ENTRY = 1_000_000;

const text = { type: "string" };
const { values: options, positionals } = parseArgs({
  options: {
    postgres: text,
    redis: text,
    count: text,
    port: text,
    token: text,
    batch: text,
    seconds: { ...text, default: "3" },
  },
  allowPositionals: true,
});
const durationMs = options.seconds * 1000;
const run = randomUUID().slice(0, 8);
const streams = new Streams({ connectionString: options.postgres, application_name: run });
const pool = new pg.Pool({ connectionString: options.postgres, max: WORKERS });

const report = (name, value) => console.log(name, Number(value.toFixed(3)));
const value = async (...query) => Number(Object.values((await pool.query(...query)).rows[0])[0]);
const namesOf = (prefix, length) => Array.from({ length }, (_, n) => `${run}/${prefix}/${n}`);
const percentile = (times, share) =>
  Float64Array.from(times).sort()[Math.floor(times.length * share)];

/** One producer per name, each awaiting its append, which has to return the next seq. */
async function closedLoop(names, append) {
  const start = performance.now() + WARM_UP_MS;
  const times = [];
  const produce = async (name) => {
    for (let seq = 1, now = performance.now(); now < start + durationMs; seq++) {
      const before = now;
      if ((await append(name, seq)) !== seq) assert.fail(`${name} did not get seq ${seq}`);
      now = performance.now();
      if (now > start) times.push(now - before);
    }
  };
  await Promise.all(names.map(produce));
  return { rate: times.length / ((performance.now() - start) / 1000), p50: percentile(times, 0.5) };
}

async function producers(count = 1000) {
  const names = namesOf("many", count);
  const ours = await closedLoop(names, (name) => streams.append(name, PAYLOAD));
  report("appends_per_s", ours.rate);
  report("p50_ms", ours.p50);
  if (!options.redis) return;
  const redis = new Redis(options.redis, { enableAutoPipelining: true });
  const theirs = await closedLoop(names, async (name, seq) => {
    await redis.xadd(name, "*", "data", PAYLOAD);
    return seq;
  });
  await redis.del(names);
  await redis.quit();
  report("redis_appends_per_s", theirs.rate);
  report("redis_p50_ms", theirs.p50);
  report("ratio", ours.rate / theirs.rate);
}

/** The two take turns, so that both meet the same disk. */
async function single() {
  const [name, bareName] = namesOf("single", 2);
  const client = await pool.connect();
  const [ours, bare] = [[], []];
  await closedLoop([name], async () => {
    const start = performance.now();
    await client.query("SELECT stream_append($1, $2)", [bareName, PAYLOAD]);
    const middle = performance.now();
    const seq = await streams.append(name, PAYLOAD);
    ours.push(performance.now() - middle);
    bare.push(middle - start);
    return seq;
  });
  client.release();
  report("p50_ms", percentile(ours, 0.5));
  report("bare_p50_ms", percentile(bare, 0.5));
  report("ratio", percentile(ours, 0.5) / percentile(bare, 0.5));
}

/**
 * This process produces and serves, and another one reads.  A token holds its
 * number and the time it was due, so falling behind shows as latency.  With
 * --port, the pg_streams there serves instead.
 */
async function answers(count = 1000) {
  const names = namesOf("answer", count);
  const tokens = Math.ceil((WARM_UP_MS * 2 + durationMs) / TOKEN_MS);
  const server = createServer((req, res) => streams.sse(req.url.slice(1), req, res));
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: count }), "listening");
  const readers = fork(new URL("node_sse_readers.mjs", import.meta.url));
  const port = options.port ?? server.address().port;
  const path = options.port ? `v1/events?token=${options.token}&stream=` : "";
  readers.send({ port, path, names, tokens, skip: (WARM_UP_MS * 2) / TOKEN_MS });
  await once(readers, "message");

  readers.once("exit", (status) => assert.equal(status, 0));
  const result = once(readers, "message");
  let waiting = count;
  const started = once(server, "all created");
  const answer = (name, n) =>
    streams.produce(name, { ttl: "1 hour", idleTimeout: "30 s" }, async (out) => {
      if (--waiting === 0) server.emit("all created", Date.now());
      const first = (await started)[0] + (TOKEN_MS * n) / count;
      for (let token = 0; token < tokens; token++) {
        const due = first + token * TOKEN_MS;
        if (due > Date.now()) await sleep(due - Date.now());
        await out.write(`${token} ${Math.floor(due)}`);
      }
    });
  await Promise.all(names.map(answer));
  const [{ p50, p99, rate }] = await result;
  server.close();
  report("tokens_per_s", rate);
  report("offered_per_s", (count * 1000) / TOKEN_MS);
  report("p50_ms", p50);
  report("p99_ms", p99);
  const connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1";
  report("connections", await value(connections, [run]));
}

/** Entries per second for a drain, which gives the number that it has handled. */
async function rateOf(count, drain) {
  const start = performance.now();
  assert.equal(await drain(), count);
  return count / ((performance.now() - start) / 1000);
}

/** Let two ways take turns, and report their median rates.  The first round warms up. */
async function compareRates(ours, baseline) {
  const rates = [[], []];
  for (let round = 0; round < 4; round++) {
    rates[1].push(await baseline(round));
    rates[0].push(await ours(round));
  }
  const [rate, baselineRate] = rates.map((each) => percentile(each.slice(1), 0.5));
  report("entries_per_s", rate);
  report("baseline_entries_per_s", baselineRate);
  report("ratio", rate / baselineRate);
}

/** Entries per second for draining a group's new backlog, which is spread over so many streams. */
async function drainRate(kind, count, drain, streamCount = 1000) {
  const group = `${run}/${kind}`;
  await pool.query("SELECT stream_create_group($1, $1)", [group]);
  const fill = "SELECT count(stream_append_batch(name, $2)) FROM unnest($1::text[]) name";
  await pool.query(fill, [namesOf(kind, streamCount), Array(count / streamCount).fill(PAYLOAD)]);
  const rate = await rateOf(count, () => drain(group));
  await pool.query("SELECT stream_drop_group($1)", [group]);
  return rate;
}

async function bareLoop(group) {
  let handled = 0;
  const loop = async () => {
    const client = await pool.connect();
    for (;;) {
      const { rows } = await client.query("SELECT * FROM stream_claim($1, $2)", [group, BATCH]);
      if (rows.length === 0) return client.release();
      await client.query("SELECT stream_ack($1)", [rows[0].claim]);
      handled += rows.length;
    }
  };
  await Promise.all(Array.from({ length: WORKERS }, loop));
  return handled;
}

async function packageLoop(group, settings = { batch: BATCH }) {
  let handled = 0;
  const worker = streams.work(group, { ...settings, concurrency: WORKERS }, (entries) => {
    handled += entries.length;
  });
  await worker.drain();
  await worker.stop();
  return handled;
}

const work = (count = 50_000) =>
  compareRates(
    (round) => drainRate(`ours${round}`, count, packageLoop),
    (round) => drainRate(`bare${round}`, count, bareLoop),
  );

/**
 * Jobs per second for pg-boss, with its options for throughput: a table for the queue,
 * batches, several workers, and no pause while batches come back full.
 */
async function bossRate(boss, queue, count, batchSize) {
  await boss.createQueue(queue, { partition: true });
  for (let n = 0; n < count; n += 1000) {
    await boss.insert(queue, Array(1000).fill({ data: { text: PAYLOAD } }));
  }
  const { table } = await boss.getQueue(queue);
  await pool.query(`ANALYZE boss${run}.${table}`);
  const rate = await rateOf(count, async () => {
    const settings = { batchSize, localConcurrency: WORKERS, burstWhenBatchFull: true };
    let handled = 0;
    await new Promise((resolve) =>
      boss.work(queue, { ...settings, pollingIntervalSeconds: 0.5 }, async (jobs) => {
        handled += jobs.length;
        if (handled >= count) resolve();
      }),
    );
    await boss.offWork(queue, { wait: true });
    return handled;
  });
  const completed = `SELECT count(*) FROM boss${run}.${table} WHERE state = 'completed'`;
  assert.equal(await value(completed), count);
  await boss.deleteQueue(queue);
  return rate;
}

/** Independent jobs, so each has a stream of its own.  Neither side opens a transaction for them. */
async function peer(count = 20_000) {
  const { PgBoss } = await import("pg-boss");
  const batch = Number(options.batch ?? BATCH);
  const boss = await new PgBoss({
    connectionString: options.postgres,
    schema: `boss${run}`,
  }).start();
  const drain = (group) => packageLoop(group, { batch, transaction: false });
  await compareRates(
    (round) => drainRate(`jobs${round}`, count, drain, count),
    (round) => bossRate(boss, `jobs${round}`, count, batch),
  );
  await boss.stop();
  await pool.query(`DROP SCHEMA boss${run} CASCADE`);
}

/** Rebuild a read model from a feed of 1,000 streams.  A batch is applied with one statement. */
async function project(count = 100_000) {
  const prefix = `${run}/orders/`;
  const fill = "SELECT count(stream_append(name, $2)) FROM unnest($1::text[]) name";
  await streams.createFeed(prefix);
  for (let n = 0; n < count; n += 1000) await pool.query(fill, [namesOf("orders", 1000), PAYLOAD]);
  await pool.query(`CREATE TABLE totals${run} (consumer text PRIMARY KEY, total bigint)`);
  const apply = (tx, consumer, entries) =>
    tx.query(
      `INSERT INTO totals${run} AS t VALUES ($1, $2)
       ON CONFLICT (consumer) DO UPDATE SET total = t.total + excluded.total`,
      [consumer, entries.filter(({ data }) => data === PAYLOAD).length],
    );
  const bare = async (consumer) => {
    const client = await pool.connect();
    const key = [consumer, prefix];
    for (let more = true; more; await client.query("COMMIT")) {
      await client.query("BEGIN");
      const { rows } = await client.query("SELECT * FROM stream_claim_feed($1, $2)", key);
      more = rows.length > 0;
      if (!more) continue;
      await apply(client, consumer, rows);
      await client.query("SELECT stream_seek_feed($1, $2, $3)", [...key, rows.at(-1).feed_seq]);
    }
    client.release();
  };
  const ours = async (consumer) => {
    const handler = (entries, { tx }) => apply(tx, consumer, entries);
    const projection = streams.project(consumer, { prefix }, handler);
    await projection.drain();
    await projection.stop();
  };
  const total = `SELECT total FROM totals${run} WHERE consumer = $1`;
  const timed = (loop) => (round) => {
    const consumer = loop.name + round;
    return rateOf(count, () => loop(consumer).then(() => value(total, [consumer])));
  };
  await compareRates(timed(ours), timed(bare));
}

/**
 * Follow parts of the feed "stream:" that nobody writes, from the line "ready" until the
 * input ends.  Then each gets an entry, to show that it was following.
 */
async function idle(count = 10_000) {
  const parts = Array.from({ length: count }, (_, n) => `stream:${run}-${n}/`);
  const head = await value("SELECT stream_feed_head('stream:')");
  const firsts = parts.map((prefix) => streams.follow({ prefix }, head).next());
  // Followers are served in their order, so the others have been read when this one has.
  const last = `stream:${run}/`;
  await Promise.all([streams.follow({ prefix: last }, head).next(), streams.append(last, "")]);
  console.log("ready");
  await once(process.stdin.resume(), "end");
  await pool.query("SELECT count(stream_append(unnest, '')) FROM unnest($1::text[])", [parts]);
  const entries = await Promise.all(firsts);
  report("delivered", entries.filter(({ value }, n) => value.stream === parts[n]).length);
}

/** Followers start together, each before one large entry in a stream of its own. */
async function followers(count = 2000) {
  const names = namesOf("large", count);
  const fill = "SELECT count(stream_append(name, repeat('x', $2))) FROM unnest($1::text[]) name";
  await pool.query(fill, [names, LARGE_ENTRY]);
  const start = performance.now();
  let delivered = 0;
  const follow = async (name) => {
    for await (const { data } of streams.follow(name)) {
      assert.equal(data.length, LARGE_ENTRY);
      delivered++;
      break;
    }
  };
  await Promise.all(names.map(follow));
  report("delivered", delivered);
  report("peak_mb", process.resourceUsage().maxRSS / 1024);
  report("seconds", (performance.now() - start) / 1000);
}

const LOADS = { producers, single, answers, work, peer, project, idle, followers };
const load = LOADS[positionals[0]];
assert.ok(load, `name a load: ${Object.keys(LOADS).join(", ")}`);
await load(options.count && Number(options.count));
await Promise.all([streams.close(), pool.end()]);
