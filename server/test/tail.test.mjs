/* "pg_streams tail". */
import {
  assert,
  assertRefused,
  eventually,
  onTerminal,
  pgStreams,
  range,
  Server,
  start,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
const { config } = server;
const numbers = (from, to) => range(to - from + 1).map((n) => `${from + n}`);
const linesOf = (text) => text.split("\n").slice(0, -1);

async function tail(...args) {
  const { status, out, err } = await pgStreams(["tail", ...args], { config });
  assert.deepEqual([status, err], [0, ""]);
  return linesOf(out);
}

/** Start following, and return once the command waits in the database. */
async function follow(args, on = server, through = on.config) {
  const name = unique("tail");
  const child = start(["tail", "-f", ...args], { config: through, env: { PGAPPNAME: name } });
  const waiting = "SELECT 1 FROM pg_stat_activity WHERE application_name = $1 AND query ~ '^CALL'";
  await eventually(() => on.value(waiting, name));
  return child;
}

const prints = (child, ...lines) => eventually(() => `${linesOf(child.out)}` === `${lines}`);

test("-n counts entries as tail(1) counts lines", async () => {
  await server.append("many", ...numbers(1, 2500));
  await server.close("many");
  assert.deepEqual(await tail("many"), numbers(2491, 2500));
  assert.deepEqual(await tail("-n", "0", "many"), []);
  assert.deepEqual(await tail("many", "-n-1"), ["2500"]);
  assert.deepEqual(await tail("--lines=2001", "many"), numbers(500, 2500));
  assert.deepEqual(await tail("-n", "9223372036854775807", "many"), numbers(1, 2500));
  assert.deepEqual(await tail("-n", "+2499", "many"), ["2499", "2500"]);
  assert.deepEqual(await tail("-n", "+9999", "many"), []);
  await server.rows("SELECT stream_trim('many', 2498)");
  assert.deepEqual(await tail("many"), numbers(2498, 2500));
  assert.deepEqual(await tail("-n+1", "many"), numbers(2498, 2500));
});

test("-n is exact across rolled-back numbers, and stops at an open entry", async () => {
  const session = await server.session();
  const lost = "BEGIN; SELECT stream_append_batch('gaps', array_fill('x'::text, '{300}'))";
  for (const from of [1, 11, 21]) {
    await server.append("gaps", ...numbers(from, from + 9));
    await session.query(lost);
    await server.append("gaps", "");
    await session.query("ROLLBACK");
  }
  await session.query(lost);
  await server.append("gaps", "behind an open entry");
  const all = [1, 11, 21].flatMap((from) => [...numbers(from, from + 9), ""]);
  for (const n of [1, 2, 11, 12, 13, 25, 33, 34]) {
    assert.deepEqual(await tail(`-n${n}`, "gaps"), all.slice(-n));
  }
});

test("-n is exact beyond what one read returns", async () => {
  await server.rows(
    "SELECT stream_append('large', repeat(n::text, 9000000)) FROM generate_series(1, 4) n",
  );
  const lines = await tail("-n3", "large");
  assert.deepEqual(
    lines.map((line) => `${line[0]} ${line.length}`),
    ["2 9000000", "3 9000000", "4 9000000"],
  );
});

test("an entry is one line, and cannot steer a terminal", async () => {
  const text = "a\r\nb\t\x1b[2J\x7f\x9b\u202eé\\";
  await server.append("odd", text);
  await server.rows("SELECT stream_append('odd', '\\x00ff'::bytea)");
  assert.deepEqual(await tail("odd"), [text.replace("\r\n", "\\r\\n"), "\\x00ff"]);
  const shown = await onTerminal(["tail", "odd"], { config });
  assert.equal(shown, "a\\r\\nb\t\\u001b[2J\\u007f\\u009b\\u202eé\\\n\\x00ff\n");
  const [json] = linesOf(await onTerminal(["tail", "--json", "odd"], { config }));
  assert.match(json, /^[ -~é]+$/);
  assert.equal(JSON.parse(json).data, text);
});

test("--json has all columns, and the end entry", async () => {
  await server.append("json", "a");
  await server.close("json", "failed");
  const rows = (await tail("--json", "json")).map((line) => JSON.parse(line));
  assert.deepEqual(rows, await server.column("SELECT to_json(r) FROM stream_read('json') r"));
  const plain = await pgStreams(["tail", "json"], { config });
  assert.deepEqual(plain, {
    status: 0,
    out: "a\n",
    err: 'pg_streams: stream "json" ended as "failed"\n',
  });
});

test("a stream that is missing or forbidden is an error", async () => {
  assertRefused(await pgStreams(["tail", "none"], { config }), /there is no stream "none"/);
  const role = await server.role("mine", "read");
  assertRefused(await pgStreams(["tail", "-f", "none"], { config: role }), /permission denied/);
});

test("-f waits for a stream, skips no open entry, and ends with the stream", async () => {
  const child = await follow(["live"]);
  await server.append("live", "a");
  await prints(child, "a");
  const session = await server.session();
  await session.query("BEGIN; SELECT stream_append('live', 'b')");
  await server.append("live", "c");
  await session.query("COMMIT");
  await server.close("live");
  assert.equal(await child.ended, 0);
  assert.equal(child.out, "a\nb\nc\n");
  assert.deepEqual(await tail("-f", "-n0", "live"), []);
});

test("-f tells of trimmed entries, and never shows a later stream of the name", async () => {
  await server.append("kept", "old");
  const child = await follow(["-n0", "kept"]);
  await server.rows(
    "SELECT stream_append_batch('kept', '{a,b,c}'::text[]), stream_trim('kept', 4)",
  );
  await prints(child, "c");
  await server.rows(
    "SELECT stream_delete('kept'), stream_append_batch('kept', $1::text[])",
    numbers(1, 9),
  );
  assert.equal(await child.ended, 2);
  assert.equal(child.out, "c\n");
  assert.match(child.err, /^.*warning: entries were removed.*\n.*"kept".*\n$/);
});

test("-f works through a pooler, on a standby, and under a statement_timeout", async () => {
  await server.append("far", "a");
  const standby = await server.standby();
  const hurried = await server.role("far", "read");
  await server.rows(`ALTER ROLE ${hurried.user} SET statement_timeout = '1 s'`);
  const errors = server.watchErrors();
  const followers = await Promise.all([
    follow(["far"], server, await server.pooler()),
    follow(["far"], standby),
    follow(["far"], server, hurried),
  ]);
  await eventually(() => errors().some((line) => line.includes("statement timeout")));
  await server.append("far", "b");
  for (const child of followers) await prints(child, "a", "b");
});

test("--prefix prints the last entries of all its streams, and follows them", async () => {
  const fill = (from, to) =>
    server.rows(
      `SELECT stream_append('user/' || n % 2 || '/' || n % 3, n::text) FROM generate_series(${from}, ${to}) n`,
    );
  await fill(1, 30);
  await server.rows("SELECT stream_create_feed('user/')");
  await fill(31, 40);
  await server.close("user/1/0");
  await server.rows("SELECT stream_delete('user/1/1')");
  const kept = numbers(1, 40)
    .filter((n) => n % 2 === 1 && n % 3 !== 1)
    .map((n) => `user/1/${n % 3}\t${n}`);
  for (const n of [1, 3, 5, 12, 99])
    assert.deepEqual(await tail("--prefix", "user/1/", `-n${n}`), kept.slice(-n));
  assert.deepEqual(await tail("--prefix", "user/9/"), []);
  const kinds = (await tail("--prefix=user/1/", "--json", "-n2")).map(
    (line) => JSON.parse(line).kind,
  );
  assert.deepEqual(kinds, ["entry", "deleted"]);

  const child = await follow(["--prefix", "user/1/", "-n1"]);
  await server.close("user/1/2");
  await server.rows(
    "SELECT stream_append_batch('user/1/new', '{lost,a}'::text[]), stream_trim('user/1/new', 2)",
  );
  await prints(child, kept.at(-1), "user/1/new\ta");
  await server.rows("SELECT stream_drop_feed('user/')");
  assert.equal(await child.ended, 2);
  assert.match(child.err, /^.*an entry of "user\/1\/new" was removed.*\n.*feed.*\n$/);
  assertRefused(await pgStreams(["tail", "--prefix", "user/"], { config }), /stream_create_feed/);
});

test("--prefix waits for the history of a new feed, also for a role that may read one part", async () => {
  await server.append("old/1/a", ...numbers(1, 30_000));
  const role = await server.role("old/1/", "read");
  const session = await server.session();
  await session.query(
    "SELECT stream_create_feed('old/'); COMMIT; BEGIN; LOCK stream_feed_links IN SHARE MODE",
  );
  const child = start(["tail", "-n1", "--prefix", "old/1/"], { config: role });
  await eventually(() => child.err.includes("waiting for the feed's history"));
  await session.query("COMMIT");
  assert.equal(await child.ended, 0);
  assert.equal(child.out, "old/1/a\t30000\n");
});

test("-f goes on after a crash of the database, and -n counts across a feed's leap", async () => {
  await server.rows("SELECT stream_create_feed('last')");
  await server.append("lasting", "older", "a");
  const child = await follow(["-n1", "lasting"]);
  await server.crash();
  await server.start();
  await server.append("lasting", "b");
  await prints(child, "a", "b");
  assert.match(child.err, /waiting for the database/);
  await server.append("lasting", "c");
  assert.deepEqual(await tail("--prefix", "last", "-n3"), [
    "lasting\ta",
    "lasting\tb",
    "lasting\tc",
  ]);
});
