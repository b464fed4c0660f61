/* Serving where LISTEN is not to be had: through PgBouncer, on a standby, and without the grant. */
import { gateway, producer, TEXT } from "./streaming.mjs";
import { assert, eventually, range, Server, sleep, test, unique } from "./support.mjs";

const database = await Server.shared();
await database.rows("SELECT stream_create_feed('p/')");

/** Follow a new stream in all ways, and check that entries arrive in short waits and in long ones. */
async function assertFollows(server, write) {
  const stream = `p/${unique()}/a`;
  await database.rows("SELECT stream_create($1)", stream);
  await eventually(async () => (await server.head(stream)).status === 200);
  const protocol = await server.follow(`/v1/stream/${stream}?offset=-1&live=sse`);
  const events = await server.follow(`/v1/events?stream=${stream}`);
  const prefix = await server.follow(`/v1/events?prefix=${stream.slice(0, -1)}`);
  const missing = await server.follow(`/v1/events?stream=${stream}2`);

  for (const n of range(6)) {
    if (n === 4) await sleep(1300);
    await write(stream, `${n}`, n);
    await eventually(() => [events, prefix].every((each) => each.of("message").length > n));
  }
  await database.append(`${stream}2`, "new");
  await eventually(() => protocol.of("data").join("") === "012345" && missing.of("message")[0]);
  assert.deepEqual(events.of("message").map(JSON.parse), [..."012345"]);
  assert.equal(await server.metric("listening"), 0);
  assert.ok((await server.metric("database_connections")) <= 8);
  return events;
}

test("through PgBouncer in transaction mode", async () => {
  const errors = database.watchErrors();
  const server = await gateway(await database.pooler());
  await assertFollows(server, async (stream, text, seq) => {
    assert.equal((await server.post(stream, text, producer(seq))).status, 200);
  });
  assert.equal((await server.put(unique())).status, 201);
  assert.deepEqual(errors(), []);
});

test("for a role that may not listen, until its grant goes", async () => {
  const config = await database.role("p/", "read");
  await database.rows("SELECT stream_grant($1, 'read', 'q/')", config.user);
  const server = await gateway(config);
  const other = await server.follow("/v1/events?stream=q/a");
  const events = await assertFollows(server, (stream, text) => database.append(stream, text));
  await database.rows("SELECT stream_revoke($1, 'read', 'p/')", config.user);
  await events.ended;
  assert.deepEqual(events.of("gone"), ['{"code":"42501"}']);
  await database.append("q/a", "still served");
  await eventually(() => other.of("message").length === 1);
});

test("on a standby, which serves reads only, and waits for what it has yet to replay", async () => {
  const standby = await database.standby();
  const [primary, server] = [await gateway(database.config), await gateway(standby.config)];
  await assertFollows(server, (stream, text) => primary.post(stream, text));
  assert.equal((await server.put(unique())).status, 405);

  const [sliding, late] = [unique(), unique()];
  await primary.put(sliding, { ...TEXT, "stream-ttl": "3600" }, "a");
  await eventually(async () => (await server.get(sliding)).text === "a");
  assert.equal((await server.post(sliding, "b")).status, 405);

  await standby.rows("SELECT pg_wal_replay_pause()");
  await eventually(
    async () => (await standby.value("SELECT pg_get_wal_replay_pause_state()")) === "paused",
  );
  const ahead = (await primary.post(sliding, "b")).offset;
  const behind = await server.get(`${sliding}?offset=${ahead}`);
  assert.deepEqual([behind.status, behind.offset], [200, ahead]);
  const { offset } = await primary.put(late, TEXT, "a");
  const poll = server.get(`${late}?offset=${offset}&live=long-poll`);
  const events = await server.follow(`/v1/events?stream=${late}&after=1`);
  await eventually(() => events.events.length > 0);
  assert.deepEqual(events.events, [{ event: "start", id: undefined, data: '{"exists":false}' }]);
  await primary.post(late, "b");
  await standby.rows("SELECT pg_wal_replay_resume()");
  assert.equal((await poll).text, "b");
  assert.doesNotMatch(standby.log(), /stream_renew/);
});
