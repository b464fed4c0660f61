import {
  aborted,
  assert,
  connect,
  eventually,
  gate,
  range,
  Server,
  sleep,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
const writeAll = (tokens) => async (out) => {
  for (const token of tokens) await out.write(token);
};

test("of several producers one runs, with its settings, and closes as done", async () => {
  const stream = unique();
  const settings = { ttl: "1 day", idleTimeout: "30 s", maxEntries: 9, metadata: ["x"] };
  const produce = () => connect(server.config).produce(stream, settings, writeAll(["a", "b"]));
  assert.deepEqual((await Promise.all(range(3).map(produce))).sort(), ["done", null, null]);
  assert.deepEqual(await server.stored(stream), ["a", "b", "done"]);
  const info =
    "SELECT concat_ws('|', ttl, idle_timeout, max_entries, metadata) FROM stream_info($1)";
  assert.equal(await server.value(info, stream), '1 day|00:00:30|9|["x"]');
});

test("an error closes as failed, after what was written, and is thrown", async () => {
  const stream = unique();
  const streams = connect(server.config);
  const error = new Error("the model broke");
  const production = streams.produce(stream, {}, (out) => {
    out.write("a");
    throw error;
  });
  await assert.rejects(production, error);
  assert.deepEqual(await server.stored(stream), ["a", "failed"]);
});

test("a write that fails leaves no gap, even if nobody awaits it", async () => {
  const config = { ...server.config, options: "-c streams.max_entry_size=1kB" };
  const streams = connect(config, { maxBacklogBytes: 10_000 });
  const refusals = { 22021: "\0", 54000: "x".repeat(2000), 53400: "x".repeat(20_000) };
  for (const [code, bad] of Object.entries(refusals)) {
    const stream = unique();
    const production = streams.produce(stream, {}, (out) => {
      for (const token of ["a", undefined, bad, "b"]) out.write(token);
    });
    await assert.rejects(production, { code, stream });
    assert.deepEqual(await server.stored(stream), ["a", "failed"]);
  }
});

for (const route of ["directly", "through PgBouncer"]) {
  test(`a Stop reaches a silent producer ${route}, and is no failure`, async () => {
    const streams = connect(route === "directly" ? server.config : await server.pooler());
    const errors = server.watchErrors();
    for (const [tokens, silentMs] of [
      [[], 0],
      [["a"], 0],
      [["a"], 1200],
    ]) {
      const stream = unique();
      const silent = gate();
      const production = streams.produce(stream, { idleTimeout: "1 h" }, async (out) => {
        await writeAll(tokens)(out);
        silent.open();
        await sleep(1e6, null, { signal: out.signal });
      });
      await silent;
      await sleep(silentMs);
      await connect(server.config).cancel(stream);
      assert.equal(await production, "cancelled");
      assert.deepEqual(await server.stored(stream), [...tokens, "cancelled"]);
    }
    assert.deepEqual(errors(), []);
  });
}

test("a Stop ends a producer that ignores the signal, and no other", async () => {
  const [stopped, other] = [unique(), unique()];
  const streams = connect(server.config);
  const errors = server.watchErrors();
  let more = true;
  const generate = async (out) => {
    while (more) await out.write("x");
  };
  const productions = [stopped, other].map((name) => streams.produce(name, {}, generate));
  await streams.follow(stopped).next();
  await streams.cancel(stopped);
  assert.equal(await productions[0], "cancelled");
  more = false;
  assert.equal(await productions[1], "done");
  await streams.cancel(other);
  assert.equal((await streams.info(other)).endStatus, "done");
  assert.deepEqual(errors(), []);
});

test("a Stop waits out the slow commit of another, and logs no error", async () => {
  const stream = unique();
  const streams = connect({ ...server.config, application_name: stream });
  const errors = server.watchErrors();
  await server.append(stream, "a");
  const other = await server.session();
  await other.query(`BEGIN; SELECT stream_close('${stream}', 'cancelled')`);
  const stop = streams.cancel(stream);
  const waiting = `SELECT true FROM pg_stat_activity WHERE application_name = $1
    AND state = 'active' AND query_start < now() - interval '200 ms'`;
  await eventually(async () => streams.retries.length || (await server.value(waiting, stream)));
  await other.query("COMMIT");
  await stop;
  assert.deepEqual([await server.stored(stream), errors()], [["a", "cancelled"], []]);
});

test("a producer without the read grant is told so, and leaves no stream", async () => {
  const stream = unique();
  const streams = connect(await server.role(stream, "append"));
  await assert.rejects(streams.produce(stream, {}, writeAll(["a"])), { code: "42501" });
  assert.equal(await connect(server.config).info(stream), null);
});

for (const [what, generate] of Object.entries({
  writes: (out) => out.write("stale"),
  "is silent": (out) => aborted(out.signal),
  returns: () => {},
})) {
  test(`a stale producer that ${what} leaves a reused name alone`, async () => {
    const stream = unique();
    const production = connect(server.config).produce(stream, {}, async (out) => {
      await server.rows("SELECT stream_delete($1), stream_append($1, 'new')", stream);
      await generate(out);
    });
    await assert.rejects(production, { code: "ST004" });
    assert.deepEqual(await server.stored(stream), ["new"]);
  });
}

test("closing the client ends a running answer as failed, with what it wrote", async () => {
  const stream = unique();
  const streams = connect(server.config);
  const started = gate();
  const production = streams.produce(stream, {}, (out) => {
    out.write("a");
    started.open(out);
    return gate();
  });
  const { signal } = await started;
  await Promise.all([assert.rejects(production, /the client is closed/), streams.close()]);
  assert.ok(signal.aborted);
  assert.deepEqual(await server.stored(stream), ["a", "failed"]);
});
