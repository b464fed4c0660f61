import { once } from "node:events";
import { createServer, get } from "node:http";
import http2 from "node:http2";
import { mock } from "node:test";
import { Relay } from "./relay.mjs";
import {
  assert,
  child,
  connect,
  defer,
  eventually,
  gate,
  range,
  Server,
  sleep,
  slowTest,
  test,
  unique,
} from "./support.mjs";

const server = await Server.shared();
const idOf = (stream) => server.value("SELECT stream_id FROM stream_info($1)", stream);

/** Returns the address, and the number of responses that have not ended. */
async function serve(streams, options) {
  const site = { open: 0 };
  const http = createServer(async (request, response) => {
    site.open++;
    await streams.sse(decodeURIComponent(request.url.slice(1)), request, response, options);
    site.open--;
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  defer(() => http.close().closeAllConnections());
  return Object.assign(site, { http, url: `http://127.0.0.1:${http.address().port}/` });
}

/** Each makes a function that requests a stream. */
const FLAVOURS = {
  async sse(streams, options) {
    const { url } = await serve(streams, options);
    return (stream, init) => fetch(url + encodeURIComponent(stream), init);
  },
  sseResponse: (streams, options) => (stream, init) =>
    streams.sseResponse(stream, new Request("http://localhost/", init), options),
};

const after = (id) => ({ headers: { "last-event-id": id } });

/** Ask again after a 200, which is the answer whenever the database takes a second. */
async function answers(expected, request) {
  const status = await eventually(async () => {
    const { status, body } = await request();
    await body?.cancel();
    return status !== 200 && status;
  });
  assert.equal(status, expected, `${request}`);
}

/** Returns a function that reads on until the text so far matches, and gives that text. */
function listen(response) {
  const chunks = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  return async (pattern) => {
    while (!pattern.test(text)) {
      const { value, done } = await chunks.read();
      assert.ok(!done, `ended without ${pattern}: ${text}`);
      text += value;
    }
    return text;
  };
}

for (const [flavour, open] of Object.entries(FLAVOURS)) {
  test(`${flavour}: sends every kind of entry, resumes, and answers 204 after the end`, async () => {
    const stream = unique();
    const request = await open(connect(server.config), { retryMs: "1 s" });
    await server.append(stream, "a\r\n\nb", "");
    await server.rows("SELECT stream_append($1, '\\x00ff'::bytea), stream_close($1)", stream);
    const id = await idOf(stream);
    const events = [
      `id: ${id}:1\ndata: "a\\r\\n\\nb"\n\n`,
      `id: ${id}:2\ndata: ""\n\n`,
      `id: ${id}:3\nevent: bytes\ndata: "AP8="\n\n`,
      `id: ${id}:4\nevent: end\ndata: "done"\n\n`,
    ];
    for (const seq of [0, 2]) {
      const start = `event: start\nid: ${id}:${seq}\nretry: 1000\ndata: {"exists":true}\n\n`;
      const text = await eventually(async () => {
        const body = await (await request(stream, after(`${id}:${seq}`))).text();
        return body.startsWith("event") && body;
      });
      assert.equal(text, start + events.slice(seq).join(""));
    }
    await answers(204, () => request(stream, after(`${id}:4`)));
  });

  test(`${flavour}: keeps responses alive across a database restart`, async () => {
    const stream = unique();
    const request = await open(connect(server.config), { keepAliveMs: 20 });
    await server.append(stream, "before");
    const early = listen(await request(stream));
    await early(/"before"\n\n(:\n\n){2}/);
    await server.crash();
    const during = await request(stream).finally(server.start);
    assert.equal(during.status, 200);
    await server.append(stream, "after");
    for (const until of [early, listen(during)]) {
      assert.deepEqual((await until(/"after"/)).match(/data: ".*/g), [
        'data: "before"',
        'data: "after"',
      ]);
    }
  });

  test(`${flavour}: ends without a verdict when the client closes`, async () => {
    const streams = connect(server.config);
    const request = await open(streams);
    const response = await request(unique());
    await streams.close();
    assert.doesNotMatch(await response.text(), /gone/);
    assert.equal((await request(unique())).status, 200);
  });
}

test("a browser that has the end does not get it again when the database is slow", async () => {
  const stream = unique();
  await server.close(stream);
  const id = await idOf(stream);
  const holder = await server.session();
  await holder.query("BEGIN; LOCK stream_entries");
  const response = await FLAVOURS.sseResponse(connect(server.config))(stream, after(`${id}:1`));
  await holder.query("COMMIT");
  assert.deepEqual([response.status, await response.text()], [200, ":\n\n"]);
});

test("a HEAD request gets the headers, and is over", async () => {
  const site = await serve(connect(server.config));
  const { headers } = await fetch(site.url + unique(), { method: "HEAD" });
  assert.match(headers.get("content-type"), /^text\/event-stream/);
  await eventually(() => site.open === 0);
});

test("a bad start is the request's fault, and the cause of a 500 is logged", async () => {
  const request = FLAVOURS.sseResponse(connect(server.config), { after: Number.NaN });
  await answers(400, () => request("a"));
  const logged = mock.method(console, "error", () => {}).mock;
  defer(() => logged.restore());
  const astray = FLAVOURS.sseResponse(connect({ ...server.config, database: "nowhere" }));
  await answers(500, () => astray("a"));
  assert.equal(logged.calls[0].arguments.at(-1).code, "3D000");
  await assert.rejects(FLAVOURS.sseResponse(connect(server.config), { keepAliveMs: 0 })("a"));
});

test("a slow browser leaves its entries in the database, and one that leaves is let go", async () => {
  const stream = unique();
  await server.rows(
    "SELECT stream_append($1, repeat('x', 1e5::int)) FROM generate_series(1, 400)",
    stream,
  );
  const relay = new Relay(server);
  const streams = connect(relay.config, { batch: 5 });
  const site = await serve(streams);
  const [stalled] = await once(get(site.url + stream), "response");
  const [idle] = await once(get(site.url + unique()), "response");
  const unread = await streams.sseResponse(stream, new Request(site.url));
  for (let before; before !== relay.received; await sleep(300)) before = relay.received;
  assert.ok(relay.received < 15e6, `${relay.received}`);
  await unread.body.cancel();
  stalled.destroy();
  idle.destroy();
  await eventually(() => site.open === 0);
});

slowTest("an entry that is removed while a slow browser has half of it is told of", async () => {
  const prefix = `${unique()}/`;
  const streams = connect(server.config);
  await streams.createFeed(prefix);
  const request = FLAVOURS.sseResponse(streams, { after: "now" });
  const slow = (await request({ prefix })).body.pipeThrough(new TextDecoderStream());
  const chunks = slow.values();
  let text = (await chunks.next()).value;
  await server.append(`${prefix}a`, "x".repeat(500_000));
  while (!text.includes("xxx")) text += (await chunks.next()).value;
  await server.rows("SELECT stream_trim($1, 2)", `${prefix}a`);
  // These stalled followers push the entry out of memory.
  for (const name of range(12).map(() => unique())) {
    await server.append(name, ...range(4).map(() => "y".repeat(1e6)));
    await streams.follow(name).next();
  }
  for await (const chunk of chunks) text += chunk;
  assert.match(text, /"data":"x+$/);
  const [, id] = text.match(/^event: start\nid: (\d+)/m);
  await listen(await request({ prefix }, after(id)))(/"seq":1,"removed":true}\n\n/);
});

test("a web Response ends when its request is aborted", async () => {
  const gone = new AbortController();
  const request = new Request("http://localhost/", { signal: gone.signal });
  const text = (await connect(server.config).sseResponse(unique(), request)).text();
  gone.abort();
  assert.doesNotMatch(await text, /gone/);
});

/** An HTTP/2 server, and a session with it.  handle is given each request and response. */
async function serveHttp2(handle) {
  const site = http2.createServer(handle);
  await once(site.listen(0, "127.0.0.1"), "listening");
  const session = http2.connect(`http://127.0.0.1:${site.address().port}`);
  defer(() => site.close(() => {}) && session.destroy());
  return { site, session };
}

for (const when of ["before the call", "during the first look", "while it is stalled"]) {
  test(`an HTTP/2 client that leaves ${when} is let go`, async () => {
    const stream = unique();
    const streams = connect(server.config);
    const [arrived, ended] = [gate(), gate()];
    if (when === "while it is stalled") await server.append(stream, "x".repeat(2e6));
    const { session } = await serveHttp2(async (request, response) => {
      arrived.open();
      if (when === "before the call") await once(response, "close");
      ended.open(streams.sse(stream, request, response));
    });
    const request = session.request().on("error", () => {});
    await (when === "while it is stalled" ? once(request, "response") : arrived);
    request.destroy();
    await ended;
  });
}

test("a server can close while it has responses, idle or stalled, also on HTTP/2", async () => {
  const stream = unique();
  await server.append(stream, "x".repeat(1.5e7));
  const streams = connect(server.config);
  const { http, url } = await serve(streams);
  const { site, session } = await serveHttp2((request, response) =>
    streams.sse(request.url.slice(1), request, response),
  );
  http.keepAliveTimeout = 3_600_000;
  for (const name of [stream, unique()]) {
    const requests = [get(url + name), session.request({ ":path": `/${name}` })];
    if (name !== stream) requests[1].resume();
    await Promise.all(
      requests.map((request) =>
        once(
          request.on("error", () => {}),
          "response",
        ),
      ),
    );
  }
  await Promise.all([http, site].map((each) => once(each.close(), "close")));
});

test("stalled browsers hold a slice of a large entry each, and get all of it later", async () => {
  const prefix = unique();
  const fill = "SELECT stream_append($1 || n, repeat('x', 3e6::int)), stream_close($1 || n)";
  await server.rows(`${fill} FROM generate_series(0, 39) n`, prefix);
  const program = child(
    server.config,
    `const streams = new Streams(config);
     const open = (_, n) => streams.sseResponse("${prefix}" + n, new Request("http://localhost/"));
     const responses = await Promise.all(Array.from({ length: 40 }, open));
     for (const { body } of responses) {
       for await (const chunk of body.values({ preventCancel: true })) if (chunk.length > 99) break;
     }
     gc();
     console.log(process.memoryUsage().heapUsed + process.memoryUsage().external);
     for (const { body } of responses) {
       let length = 0;
       for await (const chunk of body) length += chunk.length;
       if (length < 3e6 - 16_384 || length > 3e6 - 16_000) throw length;
     }
     await streams.close();`,
    ["--expose-gc"],
  );
  assert.deepEqual(await program.ended, [0, null]);
  // The streams hold 120 MB.
  assert.ok(program.lines[0] < 80e6, program.lines[0]);
});
