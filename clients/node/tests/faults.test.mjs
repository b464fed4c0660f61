/* Appenders, a producer, followers and workers all at once, while things go wrong. */
import { Relay } from "./relay.mjs";
import {
  assert,
  collect,
  connect,
  defer,
  eventually,
  range,
  Server,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
await server.rows("CREATE TABLE effects (n serial, stream text, data text)");

/** Run the whole job in two clients, with each fault in turn in the middle of it. */
async function survives(config, faults, { home = () => server, timeoutMs } = {}) {
  const prefix = `${unique()}/`;
  const clients = range(2).map(() => connect(config, { timeoutMs, pollMs: 500 }));
  const names = range(5).map((n) => prefix + n);
  const written = names.map(() => []);
  const errors = [];
  let going = true;
  let handled = 0;
  defer(() => {
    going = false;
  });

  const write = async (n, append) => {
    while (going) {
      const texts = range(3).map((offset) => `${written[n].length + offset}`);
      await Promise.all(texts.map(append));
      written[n].push(...texts);
      await eventually(() => !going || handled > written.flat().length - 60);
    }
  };
  const writers = names.map(async (name, n) => {
    const streams = clients[n % 2];
    if (n === 0) return streams.produce(name, {}, (out) => write(n, out.write));
    await write(n, (text) => streams.append(name, text));
    await streams.cancel(name);
  });
  const followers = names.map((name, n) => collect(clients[(n + 1) % 2].follow(name)));
  for (const [n, streams] of clients.entries()) {
    const options = { prefix, concurrency: 2, leaseMs: 2000, batch: n ? 10 : undefined };
    const onError = (error) => errors.push(error);
    streams.work(prefix, { ...options, onError }, async (work, { tx }) => {
      for (const { stream, data, endStatus } of [work].flat()) {
        await tx.query("INSERT INTO public.effects VALUES (DEFAULT, $1, $2)", [
          stream,
          data ?? endStatus,
        ]);
        handled++;
      }
    });
  }

  const progress = async () => {
    const before = written.map((texts) => texts.length);
    await eventually(() => written.every((texts, n) => texts.length > before[n] + 6));
  };
  await progress();
  for (const fault of faults) {
    await fault();
    await progress();
  }
  going = false;
  await Promise.all(writers);

  const effects = (name) =>
    home().column("SELECT data FROM effects WHERE stream = $1 ORDER BY n", name);
  for (const [n, name] of names.entries()) {
    const expected = [...written[n], n === 0 ? "done" : "cancelled"];
    assert.deepEqual(await home().stored(name), expected);
    assert.deepEqual(
      (await followers[n]).map((e) => e.data ?? e.endStatus),
      expected,
    );
    await eventually(async () => (await effects(name)).length >= expected.length);
    assert.deepEqual(await effects(name), expected);
  }
  assert.deepEqual(errors, []);
  return clients.flatMap(({ retries }) => retries);
}

const terminate = () =>
  server.rows(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`);

test("terminated backends", async () => {
  assert.ok((await survives(server.config, [terminate, terminate, terminate])).length > 0);
});

test("an immediate stop and a restart", async () => {
  assert.ok((await survives(server.config, [() => server.crash().then(server.start)])).length > 0);
});

test("replies that are lost after their commits", async () => {
  const relay = new Relay(server);
  const faults = ["stream_append_many", "stream_ack", "stream_claim", "stream_read_bounded("].map(
    (call) => () => relay.loseReplyTo(call),
  );
  assert.ok((await survives(relay.config, faults)).length >= faults.length);
});

test("connections that fall silent", async () => {
  const relay = new Relay(server);
  const retries = await survives(relay.config, [() => relay.freeze()], { timeoutMs: 1500 });
  assert.match(`${retries}`, /timeout/);
});

test("PgBouncer in transaction mode, also with its backends terminated", async () => {
  assert.ok((await survives(await server.pooler(), [terminate])).length > 0);
});

test("sessions that default to SERIALIZABLE, behind PgBouncer and off the search path", async () => {
  await server.rows("ALTER ROLE postgres SET default_transaction_isolation = 'serializable'");
  defer(() => server.rows("ALTER ROLE postgres RESET ALL"));
  assert.deepEqual(await survives(await server.pooler(), []), []);
  assert.deepEqual(await survives({ ...server.config, options: "-c search_path=nowhere" }, []), []);
});

test("a failover, to a standby that is still in recovery at first", async () => {
  const standby = await server.standby();
  await server.rows("ALTER SYSTEM SET synchronous_standby_names = '*'");
  await server.rows("SELECT pg_reload_conf()");
  await eventually(() => server.value("SELECT sync_state = 'sync' FROM pg_stat_replication"));
  const relay = new Relay(server);
  const failOver = async () => {
    await server.crash();
    defer(server.start);
    relay.server = standby;
    await eventually(() => /ERROR:.*(read-only|recovery)/.test(standby.log()));
    await standby.control("promote");
  };
  assert.ok((await survives(relay.config, [failOver], { home: () => standby })).length > 0);
});
