/* "pg_streams status". */
import { appendFileSync } from "node:fs";
import { assert, eventually, pgStreams, Server, test } from "./support.mjs";

const server = await Server.shared();

/** A new database, in which the statements have run, with a session and a way to see its status. */
async function scene(...statements) {
  const config = await server.database("CREATE EXTENSION streams");
  const session = await server.session(config);
  for (const statement of statements) await session.query(statement);
  const status = async (args = [], as = {}) => {
    const { status, out, err } = await pgStreams(["status", ...args], {
      config: { ...config, ...as },
    });
    assert.equal(err, "");
    return { status, out, problems: out.split("Needs attention\n")[1] ?? "" };
  };
  return { config, session, status };
}

const ORDERS =
  "SELECT stream_append_batch('order/1', '{a,b,c}'::text[]), stream_append('order/2', 'a')";
const GROUP = "SELECT stream_create_group('ship', 'order/', max_attempts => 1)";

test("a healthy database shows its notifier, groups, consumers and disk, and exits 0", async () => {
  const { status } = await scene(GROUP, ORDERS, "SELECT stream_seek('audit', 'order/1', 1)");
  const { status: code, out } = await status();
  assert.equal(code, 0);
  assert.match(out, /^ {2}d\d+x +0\.3\.0 +primary +\d+ kB +everything$/m);
  assert.match(out, /^Notifier\n.*\n {2}pid \d+ /m);
  assert.match(out, /^Groups\n.*\n {2}ship +order\/ +4 +00:00:\d\d +2 +0 +0 +0$/m);
  assert.match(out, /^Consumers\n.*\n {2}audit +1 +2 /m);
  assert.match(out, /^Largest streams\n.*\n {2}order\/1 +3 +\d bytes\n {2}order\/2 /m);
  assert.ok(out.endsWith("\nNothing needs attention.\n"));
});

test("a parked stream needs a person until it is retried, and its error cannot steer a terminal", async () => {
  const { session, status } = await scene(GROUP, "SELECT stream_append('order/1', 'a')");
  await session.query("SELECT stream_fail(claim, stream, seq, $1) FROM stream_claim('ship')", [
    "no\nstock\x1b[2J",
  ]);
  const parked = await status();
  assert.equal(parked.status, 1);
  assert.match(
    parked.out,
    /^Parked streams\n.*\n {2}ship +order\/1 +1 +1 +no\\nstock\\u001b\[2J$/m,
  );
  assert.match(parked.problems, /group "ship" has parked streams/);
  await session.query("SELECT stream_retry_group('ship')");
  assert.equal((await status()).status, 0);
});

test("lag needs a person, and so does a long pause, but not the lag of a short one", async () => {
  const { session, status } = await scene(
    GROUP,
    ORDERS,
    "SELECT stream_seek('audit', 'order/1', 1)",
  );
  const strict = () => status(["--max-lag", "1 ms"]);
  assert.equal(
    (await strict()).problems,
    '  group "ship" is behind\n  consumer "audit" is behind\n',
  );
  await session.query(
    "SELECT stream_pause_group('ship', '2 hours'), stream_seek('audit', 'order/1', 3)",
  );
  const paused = await strict();
  assert.equal(paused.status, 0);
  assert.match(paused.out, /^ {2}ship .* for 01:59:\d\d$/m);
  assert.match((await status(["--max-pause", "1 ms"])).problems, /group "ship" is still paused/);
});

test("a feed's consumer that is behind needs a person", async () => {
  const { status } = await scene(
    "SELECT stream_create_feed('order/')",
    ORDERS,
    "SELECT stream_seek_feed('search', 'order/', NULL)",
  );
  const { out, problems } = await status(["--max-lag", "1 ms"]);
  assert.match(out, /^Feed consumers\n.*\n {2}search +order\/ +00:00/m);
  assert.equal(problems, '  consumer "search" of prefix "order/" is behind\n');
});

test("a consumer that a trim has overtaken needs a person", async () => {
  const { status } = await scene(
    ORDERS,
    "SELECT stream_seek('audit', 'order/1', 1)",
    "SELECT stream_trim('order/1', 3)",
  );
  assert.match((await status()).problems, /consumer "audit" has lost entries/);
});

test("a blocker is shown with its stream, and needs a person once it is old", async () => {
  const { session, status } = await scene(ORDERS, "BEGIN; SELECT stream_append('order/2', 'open')");
  const { status: code, out } = await status();
  assert.equal(code, 0);
  assert.match(out, new RegExp(`^ {2}${session.processID} +postgres +idle in transaction`, "m"));
  assert.match(out, new RegExp(`^ {2}order/2 +2 +${session.processID}$`, "m"));
  assert.match(
    (await status(["--max-open", "1 ms"])).problems,
    new RegExp(`pid ${session.processID} holds back`),
  );
});

test("many parked streams and consumers still fit one screen", async () => {
  const { status } = await scene(
    GROUP,
    "SELECT stream_append('order/' || n, 'a') FROM generate_series(1, 200) n",
    "SELECT stream_seek('c' || n, 'order/1', 0) FROM generate_series(1, 200) n",
    "DO $$ BEGIN FOR n IN 1..200 LOOP PERFORM stream_fail(claim, stream, seq) FROM stream_claim('ship'); END LOOP; END $$",
  );
  const { out, problems } = await status(["--max-lag", "1 ms"]);
  assert.ok(out.split("\n").length <= 50, out);
  assert.match(problems, /and 191 more\n$/);
});

test("pg_monitor sees all, and another role is told that it does not", async () => {
  const { status } = await scene(GROUP, ORDERS, "BEGIN; SELECT stream_append('order/2', 'open')");
  await server.rows("CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE plain LOGIN");
  assert.match(
    (await status([], { user: "watcher" })).out,
    /everything.*ship.*open entries.*order\/1/s,
  );
  const { out } = await status([], { user: "plain" });
  assert.match(out, /only what plain may see/);
  assert.doesNotMatch(out, /order|ship/);
});

test("a worker's failure needs a person", async () => {
  const { status } = await scene(
    "CREATE UNIQUE INDEX ON stream_entries (data)",
    "SELECT stream_append('a', 'twice'), stream_schedule('b', 'twice', now())",
  );
  await eventually(async () =>
    /a worker has just failed: .*duplicate key/.test((await status()).problems),
  );
});

test("it works through a pooler and on a standby, and notices a library that is not preloaded", async () => {
  const { config, status } = await scene(GROUP, ORDERS);
  assert.equal(
    (await status([], { ...(await server.pooler()), database: config.database })).status,
    0,
  );
  const standby = await server.standby();
  const there = () => status([], { port: standby.config.port });
  assert.match((await there()).out, /standby.*Notifier.*ship.*Nothing needs attention/s);

  appendFileSync(`${standby.data}/postgresql.conf`, "shared_preload_libraries = ''\n");
  await standby.crash();
  await standby.start();
  assert.match((await there()).problems, /not in shared_preload_libraries/);
});
