/* /v1/events?prefix=, beyond the scenarios that it shares with the packages. */
import { gateway } from "./streaming.mjs";
import { assert, eventually, range, Server, test, unique } from "./support.mjs";

const database = await Server.shared();
const texts = (reader) => reader.of("message").map((data) => JSON.parse(data).data);

async function newFeed() {
  const prefix = `${unique()}/`;
  await database.rows("SELECT stream_create_feed($1)", prefix);
  return prefix;
}

test("readers of a prefix at different positions share their reads", async () => {
  const server = await gateway(database.config);
  const feed = await newFeed();
  const readers = [];
  for (const _ of range(20)) {
    await database.append(`${feed}8/a`, "not ours");
    readers.push(await server.follow(`/v1/events?prefix=${feed}7/&after=now`));
  }
  await eventually(() => readers.every(({ events }) => events.length === 1));
  await eventually(() => server.metric("listening"));
  assert.equal(new Set(readers.map(({ events }) => events[0].id)).size, 20);

  const before = await server.metric("database_reads_total");
  await server.put(`${feed}7/a`, undefined, "ours");
  await eventually(() => readers.every((reader) => texts(reader).length > 0));
  assert.deepEqual(readers.map(texts), Array(20).fill(["ours"]));
  assert.ok((await server.metric("database_reads_total")) - before <= 3);
});

test("a reader from the start gets what is kept, and then is told of what is not", async () => {
  const server = await gateway(database.config);
  const feed = await newFeed();
  const entries = range(700).map((n) => `${n}`);
  await database.append(`${feed}a`, "trimmed", ...entries);
  await database.append(`${feed}b`, "trimmed last");
  await database.rows("SELECT stream_trim($1 || 'a', 2), stream_trim($1 || 'b', 2)", feed);
  const forged = await server.follow(`/v1/events?prefix=${feed}&last_event_id=0:${2 ** 53 - 1}`);
  await forged.ended;
  assert.ok(forged.status === 204 || forged.of("gone").length === 1);
  const readers = await Promise.all(range(3).map(() => server.follow(`/v1/events?prefix=${feed}`)));
  await eventually(() => readers.every((reader) => texts(reader).length === 700));
  await database.rows("SELECT stream_append($1, 'x'), stream_trim($1, 3)", `${feed}b`);
  await database.append(`${feed}b`, "last");

  for (const reader of readers) {
    await eventually(() => texts(reader).at(-1) === "last");
    assert.deepEqual(texts(reader).slice(0, 700), entries);
    assert.equal(texts(reader).length, 702);
    assert.match(reader.events[700].id, /^\d+:\d+$/);
    assert.match(reader.events[701].id, /^\d+$/);
  }
});

test("an open entry holds a prefix back, and its rollback frees it", async () => {
  const server = await gateway(database.config);
  const feed = await newFeed();
  const reader = await server.follow(`/v1/events?prefix=${feed}7/`);
  const other = await server.follow(`/v1/events?prefix=${feed}8/`);
  const session = await database.session();
  await session.query(`BEGIN; SELECT stream_append('${feed}7/a', 'open')`);
  await database.append(`${feed}7/b`, "behind");
  await database.append(`${feed}8/b`, "free");
  await eventually(() => texts(other).length === 1);
  assert.deepEqual(texts(reader), []);
  await session.query("ROLLBACK");
  await eventually(() => texts(reader).length === 1);
  assert.deepEqual(texts(reader), ["behind"]);
});

test("one prefix's refusal or large entries are no other's loss", async () => {
  const server = await gateway(database.config);
  const [kept, dropped] = [await newFeed(), await newFeed()];
  const follow = (prefix) => server.follow(`/v1/events?prefix=${prefix}&after=now`);
  const readers = await Promise.all([dropped, ...range(3).map((n) => `${kept}${n}/`)].map(follow));
  await database.rows(
    `SELECT stream_drop_feed($2), stream_append($1 || '0/a', repeat('x', 9000000)),
      stream_append($1 || '1/a', repeat('x', 9000000)), stream_append($1 || '2/a', 'small')`,
    kept,
    dropped,
  );
  await readers[0].ended;
  assert.deepEqual(readers[0].of("gone"), ['{"code":"42704"}']);
  await eventually(() => readers.slice(1).every(({ events }) => events.length === 2));
  assert.deepEqual(
    readers.slice(1).map((reader) => texts(reader)[0].length),
    [9e6, 9e6, 5],
  );
  assert.equal((await follow(dropped)).status, 404);
});

test("an EventSource is told to come back while a feed is being restored", async () => {
  const server = await gateway(database.config);
  const feed = await newFeed();
  await database.append(`${feed}a`, "linked");
  await database.rows("TRUNCATE stream_catalog, stream_entries, stream_checkpoints");
  const response = await server.fetch(`/v1/events?prefix=${feed}`);
  assert.equal(response.status, 200);
  assert.match(await response.text(), /retry: 1000\n\n$/);
  await eventually(() => /55000: .* still to be restored/.test(server.err));
});

test("on a logical copy an EventSource is stopped, and the log says why", async () => {
  const config = await database.database("CREATE EXTENSION streams");
  const session = await database.session(config);
  await session.query("SELECT stream_create_feed('f/')");
  const server = await gateway(config);
  const reader = await server.follow("/v1/events?prefix=f/");
  await eventually(() => reader.events.length > 0);

  // This row is all that the extension sees of a subscription.
  await session.query(`SELECT stream_append('f/a', 'wakes the reader');
    INSERT INTO pg_subscription_rel VALUES (1, 'stream_entries'::regclass, 'r', NULL)`);
  await reader.ended;
  assert.deepEqual(reader.of("gone"), ['{"code":"55000"}']);
  await eventually(() => /55000: cannot use a feed on a logical copy/.test(server.err));
  for (const query of ["", "&after=now", "&after=1"]) {
    const again = await server.follow(`/v1/events?prefix=f/${query}`);
    await again.ended;
    assert.ok(again.status === 500 || again.of("gone").length === 1, query);
  }
});
