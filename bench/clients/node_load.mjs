/*
 * Loads for the Node client, each beside its baseline.  Prints "name value" lines.
 *
 *   node node_load.mjs producers|single|answers|work|followers --postgres URL
 *        [--redis SOCKET|URL] [--seconds 3] [--count N] [--port N --token TOKEN]
 *
 * The database needs the extension.  A load fails if an entry is lost or doubled.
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

/** Entries per second for draining a new backlog of 1,000 streams. */
async function drainRate(kind, count, drain) {
  const group = `${run}/${kind}`;
  await pool.query("SELECT stream_create_group($1, $1)", [group]);
  const fill = "SELECT count(stream_append_batch(name, $2)) FROM unnest($1::text[]) name";
  await pool.query(fill, [namesOf(kind, 1000), Array(count / 1000).fill(PAYLOAD)]);
  const start = performance.now();
  assert.equal(await drain(group), count);
  const rate = count / ((performance.now() - start) / 1000);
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

async function packageLoop(group) {
  let handled = 0;
  const worker = streams.work(group, { batch: BATCH, concurrency: WORKERS }, (entries) => {
    handled += entries.length;
  });
  await worker.drain();
  await worker.stop();
  return handled;
}

/** The two take turns, and the medians count; the first round warms up. */
async function work(count = 50_000) {
  const [ours, bare] = [[], []];
  for (let round = 0; round < 4; round++) {
    bare.push(await drainRate(`bare${round}`, count, bareLoop));
    ours.push(await drainRate(`ours${round}`, count, packageLoop));
  }
  const [rate, bareRate] = [ours, bare].map((rates) => percentile(rates.slice(1), 0.5));
  report("entries_per_s", rate);
  report("bare_entries_per_s", bareRate);
  report("ratio", rate / bareRate);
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

const load = { producers, single, answers, work, followers }[positionals[0]];
assert.ok(load, "name a load: producers, single, answers, work or followers");
await load(options.count && Number(options.count));
await Promise.all([streams.close(), pool.end()]);
