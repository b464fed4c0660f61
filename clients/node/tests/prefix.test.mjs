/* Following a prefix and projecting it: many followers, faults, and processes that are killed. */
import { Relay } from "./relay.mjs";
import {
  assert,
  child,
  connect,
  defer,
  eventually,
  range,
  Server,
  sleep,
  slowTest,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();

async function newFeed() {
  const prefix = `${unique()}/`;
  await server.rows("SELECT stream_create_feed($1)", prefix);
  return prefix;
}

/** All rows under a prefix in their final order, each as "stream seq". */
const finalOrder = (prefix) =>
  server.column("SELECT stream || ' ' || seq FROM stream_read_feed($1, NULL, 1e6::int)", prefix);

/** Append under a prefix from overlapping transactions, of which some roll back, until told. */
function keepWriting(prefix) {
  let going = true;
  const writers = range(3).map(async (writer) => {
    for (let n = 0; going; n++) {
      const append = `SELECT stream_append('${prefix}${n % 2}/${writer}', 'x')`;
      const end = n % 5 === writer ? "ROLLBACK" : "COMMIT";
      const sql = `BEGIN; ${append}; SELECT pg_sleep(random() / 100); ${end}`;
      await server.rows(sql).catch(() => sleep(20));
    }
  });
  const stop = () => {
    going = false;
    return Promise.all(writers);
  };
  defer(stop);
  return stop;
}

for (const [how, listen] of Object.entries({ listening: true, "waiting in SQL": false })) {
  test(`${how}, followers get the final order through cuts and lost replies`, async () => {
    const feed = await newFeed();
    const relay = new Relay(server);
    const streams = connect(relay.config, { listen, batch: 3 });
    const prefixes = [feed, `${feed}0/`, `${feed}1/2`];
    const seen = prefixes.map(() => []);
    const stop = keepWriting(feed);
    prefixes.forEach(async (prefix, n) => {
      try {
        for await (const { stream, seq } of streams.follow({ prefix })) {
          seen[n].push(`${stream} ${seq}`);
        }
      } catch (error) {
        seen[n].push(error);
      }
    });
    for (const fault of [() => relay.cut(), () => relay.loseReplyTo("stream_read_feeds")]) {
      for (const _ of range(2)) {
        const before = seen[2].length;
        await eventually(() => seen[2].length > before);
        await fault();
      }
    }
    await stop();
    for (const [n, prefix] of prefixes.entries()) {
      const expected = await finalOrder(prefix);
      await eventually(() => seen[n].length >= expected.length);
      assert.deepEqual(seen[n], expected);
    }
    assert.ok(streams.retries.length >= 4);
  });

  (listen ? test : slowTest)(`${how}, 10,000 idle followers share two connections`, async () => {
    const feed = await newFeed();
    const relay = new Relay(server);
    const streams = connect(relay.config, { listen });
    const heard = [];
    for (const n of range(10_000)) {
      const next = streams.follow({ prefix: `${feed}${n}/` }, "now").next();
      next.then(({ value }) => heard.push(value.data)).catch(() => {});
    }
    await eventually(() => relay.count(listen ? "stream_read_feeds" : "1000 ms"));
    for (const n of [9999, 0]) {
      relay.sent = "";
      await server.append(`${feed}other/a`, "nobody's");
      await server.append(`${feed}${n}/a`, `for ${n}`);
      await eventually(() => heard.includes(`for ${n}`));
    }
    assert.deepEqual(heard, ["for 9999", "for 0"]);
    assert.equal(relay.connections, listen ? 1 : 2);
    // The last entry cost one read, of its own prefix.
    if (listen) assert.equal(relay.count(feed), 1);
  });
}

test("followers that came to a prefix at different times share their reads", async () => {
  const feed = await newFeed();
  const relay = new Relay(server);
  const streams = connect(relay.config);
  const next = [];
  for (const n of range(10)) {
    await server.append(`${feed}other/a`, "moves the head");
    next.push(streams.follow({ prefix: `${feed}7/` }, "now").next());
    await eventually(() => relay.count("stream_read_feeds") > n);
  }
  await server.append(`${feed}7/a`, "for all");
  for (const { value } of await Promise.all(next)) assert.equal(value.data, "for all");
  assert.ok(relay.count("stream_read_feeds") <= 12, `${relay.count("stream_read_feeds")}`);
});

test("a standby that is behind does not end a follower's way through the history", async () => {
  const feed = await newFeed();
  await server.append(`${feed}a`, "1");
  const standby = await server.standby();
  await eventually(async () => (await standby.stored(`${feed}a`)).length === 1);
  await standby.rows("SELECT pg_wal_replay_pause()");
  await eventually(() => standby.value("SELECT pg_get_wal_replay_pause_state() = 'paused'"));
  await server.append(`${feed}a`, "2", "3");

  const relay = new Relay(server);
  const entries = connect(relay.config, { batch: 1, pollMs: 100 }).follow({ prefix: feed });
  assert.equal((await entries.next()).value.data, "1");
  relay.server = standby;
  relay.cut();
  const next = entries.next();
  await eventually(() => relay.count("stream_wait_feed") > 1);
  await standby.rows("SELECT pg_wal_replay_resume()");
  await server.append(`${feed}a`, "4");
  assert.equal((await next).value.data, "2");
});

slowTest("a follower and a drain wait for a history that is being numbered", async () => {
  const prefix = `${unique()}/`;
  const fill = "SELECT stream_append_batch($1 || n || '/a', array_fill('x'::text, '{1000}'))";
  await server.rows(`${fill} FROM generate_series(1, 500) n`, prefix);
  await server.append(`${prefix}last/a`, "history");
  const streams = connect(server.config);
  await streams.createFeed(prefix);
  const part = { prefix: `${prefix}last/` };
  const first = streams.follow(part).next();
  const applied = [];
  const projection = streams.project("p", part, (entries) => applied.push(entries[0].data));
  await projection.ready;
  assert.ok(await server.value("SELECT building FROM stream_feeds WHERE prefix = $1", prefix));
  await projection.drain();
  assert.deepEqual(applied, ["history"]);
  await server.append(`${prefix}last/a`, "new");
  assert.equal((await first).value.data, "history");
});

slowTest("stalled followers of prefixes hold a bounded amount of memory", async () => {
  const feed = await newFeed();
  await server.rows(
    `SELECT stream_append_batch($1 || n || '/a', array_fill(repeat('x', 2e5::int), '{15}'))
       FROM generate_series(0, 59) n`,
    feed,
  );
  const program = child(
    server.config,
    `const streams = new Streams(config);
     const followers = Array.from({ length: 60 }, (_, n) => streams.follow({ prefix: "${feed}" + n + "/" }));
     for (let seq = 1; seq <= 15; seq++) {
       await Promise.all(followers.map(async (f) => { if ((await f.next()).value.seq !== seq) throw seq; }));
       gc();
       console.log(process.memoryUsage().heapUsed);
     }
     await streams.close();`,
    ["--expose-gc"],
  );
  assert.deepEqual(await program.ended, [0, null]);
  // The streams hold 180 MB.
  assert.ok(Math.max(...program.lines) < 65e6, `${program.lines}`);
});

/** Two processes run one projection.  In each round, the one inside a batch gets the signal. */
async function projectsThrough(signals, config = server.config, timeLimitMs = 60_000) {
  const feed = await newFeed();
  const table = unique("t");
  await server.rows(`CREATE TABLE ${table} (n serial, entry text)`);
  const start = () =>
    child(
      config,
      `const streams = new Streams(config, { onRetry() {} });
       const options = { prefix: "${feed}", batch: 5, timeLimitMs: ${timeLimitMs}, onError() {} };
       let holds = false;
       process.on("SIGUSR2", () => { holds = true; });
       const projection = streams.project("p", options, async (entries, { tx }) => {
         for (const { stream, seq } of entries) {
           await tx.query("INSERT INTO ${table} (entry) VALUES ($1)", [stream + " " + seq]);
         }
         if (holds) await new Promise(() => console.log("inside"));
       });
       await projection.ready;
       console.log("ready");`,
    );
  const applied = () => server.column(`SELECT entry FROM ${table} ORDER BY n`);
  const progress = async () => {
    const before = (await applied()).length;
    await eventually(async () => (await applied()).length > before);
  };
  const programs = [start()];
  const stop = keepWriting(feed);
  for (const signal of signals) {
    programs.push(start());
    await eventually(() => programs.every(({ lines }) => lines.includes("ready")));
    await progress();
    const victim = programs.shift();
    if (signal !== "anywhere") {
      victim.kill("SIGUSR2");
      await eventually(() => victim.lines.includes("inside"));
    }
    victim.kill(signal === "anywhere" ? "SIGKILL" : signal);
    await progress();
  }
  await stop();
  const expected = await finalOrder(feed);
  await eventually(async () => (await applied()).length >= expected.length);
  assert.deepEqual(await applied(), expected);
}

test("a projection applies each entry once through kills, with a second standing by", () =>
  projectsThrough(["SIGKILL", "anywhere"]));

slowTest("so it does through many kills behind PgBouncer", async () =>
  projectsThrough(
    range(20).map((n) => (n % 2 ? "SIGKILL" : "anywhere")),
    await server.pooler(),
  ),
);

slowTest("and when its process is frozen inside a batch", () =>
  projectsThrough(["SIGSTOP", "SIGSTOP"], server.config, 1000),
);

slowTest("a projection and a follower go on through a crash of the server", async () => {
  const prefix = await newFeed();
  const table = unique("t");
  await server.rows(`CREATE TABLE ${table} (n serial, entry text)`);
  const streams = connect({
    ...server.config,
    options: "-c default_transaction_isolation=serializable",
  });
  const entryOf = ({ stream, seq }) => `${stream} ${seq}`;
  const projections = range(2).map(() =>
    streams.project("p", { prefix }, (entries, { tx }) =>
      tx.query(`INSERT INTO ${table} (entry) SELECT unnest($1::text[])`, [entries.map(entryOf)]),
    ),
  );
  const follower = streams.follow({ prefix });
  const seen = [];
  const take = async (count) => {
    for (const _ of range(count)) seen.push(entryOf((await follower.next()).value));
  };
  const stop = keepWriting(prefix);
  await take(50);
  await server.crash().then(server.start);
  await take(100);
  await stop();
  const expected = await finalOrder(prefix);
  await take(expected.length - seen.length);
  await projections[0].drain();
  assert.deepEqual(seen, expected);
  assert.deepEqual(await server.column(`SELECT entry FROM ${table} ORDER BY n`), expected);
});

test("a projection counts its attempts for retryIn, and reports each with its batch", async () => {
  const prefix = await newFeed();
  await server.append(`${prefix}a`, "first", "second");
  const [attempts, reports] = [[], []];
  const options = {
    prefix,
    batch: 1,
    retryIn: (attempt) => (attempts.push(attempt) === 1 ? "no duration" : "0 s"),
    onError: (error, [{ data }]) => reports.push(`${data}: ${error.name}`),
  };
  let calls = 0;
  connect(server.config).project("p", options, (entries) => {
    entries[0].feedSeq += 1000;
    if ([1, 2, 4].includes(++calls)) throw new Error("no luck");
  });
  await eventually(() => calls === 5);
  assert.deepEqual(attempts, [1, 2, 1]);
  assert.deepEqual(reports, ["first: Error", "first: RangeError", "first: Error", "second: Error"]);
});

test("a misspelt prefix, or one where a stream belongs, is refused", async () => {
  const streams = connect(server.config);
  assert.throws(() => streams.follow({ prefx: "a/" }), /no option "prefx"/);
  assert.throws(() => streams.follow({}), /prefix must be a string/);
  await assert.rejects(streams.text({ prefix: "a/" }), TypeError);
  assert.throws(() => streams.read({ prefix: "a/" }), TypeError);
});
