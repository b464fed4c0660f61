/* Who may do what over HTTP. */
import {
  assert,
  assertRefused,
  eventually,
  file,
  mint,
  pgStreams,
  SECRET,
  Server,
  serve,
  sign,
  test,
  unique,
} from "./support.mjs";
import { ask, dial, head, statusesOf, statusOf, withBody } from "./wire.mjs";

const server = await Server.shared();
const { config } = server;
const TEXT = { "content-type": "text/plain" };
const ALL = { read: ["*"], append: ["*"], manage: ["*"] };
const NO_SECRET = { env: { PG_STREAMS_SECRET: undefined } };
const soon = () => Math.floor(Date.now() / 1000) + 600;
const bearer = (token) => ({ authorization: `Bearer ${token}` });
const pathOf = (name) => `/v1/stream/${encodeURIComponent(name)}`;
await server.append("open", "a");

/** Every kind of request for a stream, with the claim that it needs, in an order that works. */
const requestsFor = (name) => [
  ["append", pathOf(name), { method: "PUT", headers: TEXT }],
  ["append", pathOf(name), { method: "POST", headers: TEXT, body: "a" }],
  ["append", pathOf(name), { method: "POST", headers: { "stream-closed": "true" } }],
  ["read", pathOf(name), { method: "HEAD" }],
  ["read", pathOf(name), {}],
  ["read", `${pathOf(name)}?offset=-1&live=long-poll`, {}],
  ["read", `${pathOf(name)}?offset=-1&live=sse`, {}],
  ["read", `/v1/events?stream=${encodeURIComponent(name)}`, {}],
  ["manage", pathOf(name), { method: "DELETE" }],
];

async function statusFor(http, path, init) {
  const response = await http.fetch(path, init);
  await response.body?.cancel();
  return response.status;
}

test("each request needs its own claim, and no claim implies another", async () => {
  const http = await serve(config);
  const name = unique();
  for (const [claim, path, init] of requestsFor(name)) {
    const what = `${init.method} ${path}`;
    const before = await server.rows("SELECT * FROM stream_info($1)", name);
    assert.equal(await statusFor(http, path, { ...init, token: null }), 401, what);
    for (const without of [undefined, [], [`${name}x`]]) {
      const token = mint({ ...ALL, [claim]: without });
      assert.equal(await statusFor(http, path, { ...init, token }), 403, what);
    }
    assert.deepEqual(await server.rows("SELECT * FROM stream_info($1)", name), before);
    const response = await http.fetch(path, { ...init, token: mint({ [claim]: [name] }) });
    assert.ok(response.ok, what);
    assert.match(response.headers.get("cache-control"), /private|no-store/, what);
    assert.doesNotMatch(response.headers.get("cache-control"), /public|s-maxage/, what);
  }
});

test("a refusal is the same whether the stream exists or not", async () => {
  const http = await serve(config);
  await server.append("there", "a");
  const replies = async (name) => {
    const all = [];
    for (const [, path, init] of requestsFor(name)) {
      const response = await http.fetch(path, { ...init, token: mint({ read: ["other"] }) });
      const headers = [...response.headers].filter(([header]) => header !== "date");
      all.push([response.status, headers, (await response.text()).replaceAll(name, "")]);
    }
    return all;
  };
  assert.deepEqual(await replies("there"), await replies("never"));
});

test("a pattern is one name, or a prefix followed by a star", async () => {
  const http = await serve(config);
  for (const [pattern, allowed, refused] of [
    ["u/7", ["u/7"], ["u/70", "u/7/", "u/", "U/7", "/u/7", "u//7", "u/7*", "u/7%20"]],
    [
      "u/7/*",
      ["u/7/", "u/7/a/b", "u/7/*", "u/7/../8/a"],
      ["u/7", "u/70/a", "u/8/../7/a", "./u/7/a"],
    ],
    ["u/7/*", ["u%2F7%2fa", "%75/7/a"], ["u%252F7%252Fa", "u%5C7%5Ca", "x/u/7/a"]],
    ["u/*/a", ["u/*/a"], ["u/7/a", "u/*/ab"]],
    ["u/**", ["u/*", "u/*a"], ["u/a"]],
    ["u_%", ["u_%25"], ["ux7"]],
    ["é*", ["%C3%A9a"], ["e%CC%81a", "%C3%A8"]],
    ["", [], ["a"]],
  ]) {
    const headers = bearer(mint({ read: [pattern] }));
    for (const name of [...allowed, ...refused]) {
      for (const target of [`/v1/stream/${name}`, `/v1/events?must_exist=true&stream=${name}`]) {
        const status = await ask(http, head("GET", target, headers));
        assert.equal(status, allowed.includes(name) ? 404 : 403, `${pattern} for ${target}`);
      }
    }
  }
});

test("the name that was judged is the name that is used", async () => {
  const http = await serve(config);
  await server.append("theirs", "confidential");
  const headers = bearer(mint({ read: ["mine/*"], append: ["mine/*"] }));
  assert.equal(await ask(http, withBody("PUT", "/v1/stream/mine/../theirs", "a", headers)), 201);
  assert.deepEqual(await server.stored("mine/../theirs"), ["a"]);
  await server.append("mine/a", "harmless");
  for (const target of [
    "/v1/stream/mine/%00/../../theirs",
    "/v1/stream/mine/a?stream=theirs",
    "/v1/stream/mine/a%22,%22theirs",
    "/v1/events?stream=mine/a&stream=theirs",
    "/v1/events?stream=theirs&stream=mine/a",
    "/v1/events?stream=mine/a&prefix=their",
    "/v1/events?prefix=mine/&stream=theirs",
    `/v1/events?stream=mine/a&stream_id=${await server.value("SELECT stream_id FROM stream_info('theirs')")}`,
  ]) {
    const socket = await dial(http);
    socket.write(head("GET", target, headers));
    if ((await statusOf(socket)) === 200)
      await eventually(() => /harmless|gone/.test(socket.received));
    assert.doesNotMatch(socket.received, /confidential/, target);
  }
});

test("?prefix= needs a pattern with a star that covers it", async () => {
  const http = await serve(config);
  await server.rows("SELECT stream_create_feed('user/')");
  for (const [read, prefix, status] of [
    ["user/7/*", "user/7/", 200],
    ["user/7/*", "user/7/chat/", 200],
    ["*", "user/", 200],
    ["user/7/", "user/7/", 403],
    ["user/7/*", "user/7", 403],
    ["user/7/*", "user/", 403],
    ["user/7/*", "nofeed/", 403],
    ["user/7/**", "user/7/", 403],
  ]) {
    const token = mint({ read: [read], append: ["*"] });
    assert.equal(
      await statusFor(http, `/v1/events?prefix=${prefix}`, { token }),
      status,
      `${read} ${prefix}`,
    );
  }
  const token = mint({ read: ["user/7/*"] });
  assert.ok([400, 403].includes(await statusFor(http, "/v1/events?prefix=", { token })));
});

test("a token must be HS256 under the secret, with an exp that has not come", async () => {
  const http = await serve(config);
  const claims = { exp: soon(), streams: ALL };
  const good = sign(claims);
  const [header, payload, signature] = good.split(".");
  const bad = {
    "another secret": sign(claims, { secret: `${SECRET}x` }),
    "the secret as hexadecimal": sign(claims, { secret: Buffer.from(SECRET, "hex") }),
    "alg none": sign(claims, { header: { alg: "none" } }).replace(/[^.]+$/, ""),
    HS512: sign(claims, { header: { alg: "HS512" }, hash: "sha512" }),
    RS256: sign(claims, { header: { alg: "RS256" } }),
    "two algs": sign(claims, { header: '{"alg":"HS256","alg":"none"}' }),
    "no signature": `${header}.${payload}.`,
    "a short signature": `${header}.${payload}.${signature.slice(0, 4)}`,
    "a long signature": `${good}AAAA`,
    "other claims": `${header}.${sign({ ...claims, sub: "b" }).split(".")[1]}.${signature}`,
    "padding in the header": `e=${header.slice(2)}.${payload}.${signature}`,
    "padding in the claims": `${header}.e=${payload.slice(2)}.${signature}`,
    "padding in the signature": `${header}.${payload}.e=${signature.slice(2)}`,
    "text behind padding": `${good}=more`,
    "two parts": `${header}.${payload}`,
    "four parts": `${good}.${signature}`,
    "no exp": sign({ streams: ALL }),
    "text as exp": sign({ ...claims, exp: `${soon()}` }),
    "an exp just past": sign({ ...claims, exp: Date.now() / 1000 }),
    "an nbf to come": sign({ ...claims, nbf: soon() }),
    "text as a list": sign({ ...claims, streams: { read: "*" } }),
    "a zero in a pattern": sign({ ...claims, streams: { read: ["open\0x"] } }),
    "no JSON": sign("{"),
    junk: "...",
  };
  for (const [what, token] of Object.entries(bad)) {
    const response = await http.fetch("/v1/stream/open", { token });
    assert.equal(response.status, 401, what);
    assert.match(response.headers.get("www-authenticate"), /^Bearer/, what);
  }

  // cjose would read past a short signature, where no sanitizer sees it.  It never gives this reason.
  const shortened = [0, 2, 4, 40, 42].map((n) => `${header}.${payload}.${signature.slice(0, n)}`);
  const dotAtItsPlace = `${header}.${"A".repeat(38)}.AAAA`;
  for (const token of [...shortened, dotAtItsPlace, `${header}..`, `${good}A`]) {
    const response = await http.fetch("/v1/stream/open", { token });
    assert.match(await response.text(), /cut short or too long/, token);
  }
  for (const token of [
    good,
    sign(
      { ...claims, exp: 1e300, sub: "7", iat: 1, aud: ["x"] },
      { header: { alg: "HS256", kid: "1" } },
    ),
    sign({ exp: soon() + 0.5, streams: { read: ["open"], append: null } }),
    (await pgStreams(["token", "--read", "open"])).out.trim(),
  ]) {
    assert.equal(await statusFor(http, "/v1/stream/open", { token }), 200);
  }
  assert.equal(await statusFor(http, "/v1/stream/open", { token: sign({ exp: soon() }) }), 403);
  assert.equal(
    await ask(http, head("GET", "/v1/stream/open", { authorization: `bearer  ${good}` })),
    200,
  );
  assert.equal(
    await ask(http, head("GET", "/v1/stream/open", { authorization: `Basic ${good}` })),
    401,
  );
});

test("token= serves for reads alone", async () => {
  const http = await serve(config);
  const name = unique();
  await server.append(name, "a");
  await server.close(name);
  for (const [claim, path, init] of requestsFor(name)) {
    const target = `${path}${path.includes("?") ? "&" : "?"}token=${mint()}`;
    assert.equal(
      await statusFor(http, target, { ...init, token: null }),
      claim === "read" ? 200 : 401,
    );
  }
});

test("requests on one connection are each judged by their own token", async () => {
  const http = await serve(config);
  const socket = await dial(http);
  const good = mint();
  const forged = good.slice(0, -2) + (good.at(-2) === "A" ? "BA" : "AA");
  const read = (token) =>
    head("HEAD", "/v1/stream/open", token ? bearer(token) : { authorization: null });
  const others = [null, mint({ read: ["other"] }), forged, good.slice(0, -1), `${good}A`];
  socket.write(others.map((token) => read(good) + read(token)).join(""));
  await eventually(() => statusesOf(socket).length === 10);
  assert.deepEqual(statusesOf(socket), [200, 401, 200, 403, 200, 401, 200, 401, 200, 401]);

  const expiry = Date.now() + 1000;
  const brief = sign({ exp: expiry / 1000, streams: ALL });
  socket.write(read(brief));
  await eventually(() => Date.now() > expiry);
  socket.write(read(brief));
  await eventually(() => statusesOf(socket).length === 12);
  assert.equal(statusesOf(socket).at(-1), 401);
});

test("a live response ends when its token expires, and events end with gone", async () => {
  const http = await serve(config, ["--long-poll-timeout", "1 hour"]);
  const token = mint(ALL, 2);
  const [events, protocol, poll] = await Promise.all(
    [
      "/v1/events?stream=open",
      "/v1/stream/open?offset=now&live=sse",
      "/v1/stream/open?offset=now&live=long-poll",
    ].map(async (path) => {
      const response = await http.fetch(path, { token });
      return { status: response.status, text: await response.text() };
    }),
  );
  assert.match(events.text, /data: "a"\n.*event: gone\n(id: .*\n)?data: {"code":"28000"}\n\n$/s);
  assert.equal(protocol.status, 200);
  assert.ok([204, 401].includes(poll.status));
});

test("any secret of a file is accepted, and the variable is then not", async () => {
  const secrets = ["n".repeat(32), "an older secret, with spaces and é"];
  const http = await serve(config, ["--secret-file", file(`${secrets.join("\r\n")}\r\n`)]);
  for (const secret of [...secrets, SECRET]) {
    const token = sign({ exp: soon(), streams: ALL }, { secret });
    assert.equal(
      await statusFor(http, "/v1/stream/open", { token }),
      secret === SECRET ? 401 : 200,
    );
  }
});

test("the database role's grants apply as well", async () => {
  const role = await server.role("granted/", "read", "append");
  const http = await serve(role);
  await server.append("withheld", "a");
  for (const [claim, path, init] of requestsFor("granted/a")) {
    assert.equal(
      (await statusFor(http, path, init)) === 403,
      claim === "manage",
      `${init.method} ${path}`,
    );
  }
  for (const name of ["withheld", "missing"]) {
    for (const [, path, init] of requestsFor(name)) {
      assert.equal(await statusFor(http, path, init), 403, `${init.method} ${path}`);
    }
  }
  await server.rows("SELECT stream_revoke($1, 'append', 'granted/')", role.user);
  await server.append("granted/b", "a");
  const live = await http.fetch("/v1/events?stream=granted/b");
  await server.rows("SELECT stream_revoke($1, 'read', 'granted/')", role.user);
  await server.append("granted/b", "late");
  const text = await live.text();
  assert.match(text, /event: gone\n(id: .*\n)?data: {"code":"42501"}/);
  assert.doesNotMatch(text, /late/);
});

test("no token reaches a log, a reply or the metrics", async () => {
  const http = await serve(config, ["--metrics-listen", "127.0.0.1:0"]);
  const tokens = [mint(), mint({}), mint(ALL, -1), `${mint()}x`];
  let seen = "";
  for (const token of tokens) {
    for (const target of [
      "stream/open?",
      "stream/open?offset=x&",
      "stream/%zz?",
      "events?",
      "none?",
      "\x01?",
    ]) {
      const socket = await dial(http);
      socket.write(
        head("GET", `/v1/${target}token=${token}`, { authorization: null, connection: "close" }),
      );
      await eventually(() => socket.closed);
      seen += socket.received;
    }
  }
  const [, metrics] = await eventually(() => http.err.match(/metrics on (http:\S+)/));
  seen += await (await fetch(new URL("/metrics", metrics))).text();
  assert.equal(await statusFor(http, "/metrics"), 404);
  http.kill("SIGTERM");
  await http.ended;
  seen += http.err + http.out + server.log();
  for (const token of tokens) assert.ok(!seen.includes(token.split(".")[2]));
});

test("without a secret it does not start, unless with --no-auth on loopback", async () => {
  // There is no database, so nothing would be served even if the check failed.
  const refuses = async (args, pattern, options = NO_SECRET) =>
    assertRefused(await pgStreams(["serve", ...args], options), pattern);
  await refuses(["--listen", "127.0.0.1:0"], /secret/);
  await refuses(["--listen", "127.0.0.1:0"], /32 bytes/, { env: { PG_STREAMS_SECRET: "short" } });
  for (const address of ["0.0.0.0:0", "[::]:0"])
    await refuses(["--no-auth", "--listen", address], /loopback/);
});

test("with --no-auth, the Host must be loopback, and a write's Origin allowed", async () => {
  const http = await serve(
    config,
    ["--no-auth", "--cors-origin", "https://app.example"],
    NO_SECRET,
  );
  const hosts = {
    200: ["localhost", "LOCALHOST:4437", "127.0.0.1", `127.0.0.1:${http.port}`, "[::1]:4437"],
    403: [
      "app.example",
      "localhost.app.example",
      "127.0.0.1.app.example",
      "localhost@app.example",
      "0.0.0.0",
    ],
  };
  for (const [status, names] of Object.entries(hosts)) {
    for (const host of names) {
      assert.equal(
        await ask(http, head("GET", "/v1/stream/open", { host, authorization: null })),
        Number(status),
        host,
      );
    }
  }
  for (const host of [null, "", ["localhost", "app.example"], ["app.example", "localhost"]]) {
    assert.ok(
      [400, 403].includes(await ask(http, head("GET", "/v1/stream/open", { host }))),
      `${host}`,
    );
  }

  const foreign = [
    "https://other.example",
    "null",
    "https://app.example.org",
    "http://app.example",
    "http://localhost:1",
  ];
  for (const origin of [undefined, "https://app.example", http.url, ...foreign]) {
    const name = unique();
    for (const [, path, init] of requestsFor(name).filter(([claim]) => claim !== "read")) {
      const headers = { ...init.headers, ...(origin && { origin }) };
      const status = await statusFor(http, path, { ...init, headers, token: null });
      assert.equal(
        status < 300 ? "allowed" : status,
        foreign.includes(origin) ? 403 : "allowed",
        origin,
      );
    }
  }
});

test("OPTIONS needs no token, and only the named origins are allowed", async () => {
  const named = await serve(config, [
    "--cors-origin",
    "https://a.example",
    "--cors-origin",
    "https://b.example",
  ]);
  const unnamed = await serve(config);
  for (const [http, origin, isAllowed] of [
    [named, "https://a.example", true],
    [named, "https://b.example", true],
    [named, "https://a.example.org", false],
    [named, "https://a.example:8443", false],
    [named, "null", false],
    [unnamed, "https://a.example", false],
  ]) {
    const headers = { origin, "access-control-request-method": "POST" };
    const preflight = await http.fetch("/v1/stream/open", {
      method: "OPTIONS",
      headers,
      token: null,
    });
    assert.equal(preflight.status, 204);
    for (const name of ["authorization", "content-type", "producer-id", "last-event-id"]) {
      assert.ok(preflight.headers.get("access-control-allow-headers").toLowerCase().includes(name));
    }
    const reads = [mint(), null].map((token) =>
      http.fetch("/v1/stream/open", { headers: { origin }, token }),
    );
    for (const response of [preflight, ...(await Promise.all(reads))]) {
      const allowed = response.headers.get("access-control-allow-origin");
      assert.equal([origin, "*"].includes(allowed), isAllowed, origin);
      assert.equal(response.headers.get("access-control-allow-credentials"), null);
      if (http === named) assert.match(response.headers.get("vary"), /origin/i);
    }
  }
});

test("an origin as people type it works, or is refused at the start", async () => {
  for (const typed of ["https://a.example/", "https://A.example", "https://a.example:443"]) {
    const http = await serve(config, ["--cors-origin", typed]);
    const response = await http.fetch("/v1/stream/open", {
      headers: { origin: "https://a.example" },
    });
    assert.equal(response.headers.get("access-control-allow-origin"), "https://a.example", typed);
  }
  for (const typed of [
    "a.example",
    "https://a.example/app",
    "https://*.example",
    "https://a.example,https://b.example",
  ]) {
    const args = ["serve", "--listen", "127.0.0.1:0", "--cors-origin", typed];
    assertRefused(await pgStreams(args), /--cors-origin/);
  }
});

test("stored content reaches no header and no event's framing", async () => {
  const http = await serve(config);
  const text = "a\r\n\r\nevent: forged\rdata: x\n\nid: 9\nretry: 1\nX-Forged: 1";
  await server.append("framed", text);
  await server.close("framed", 'event: forged"');
  for (const path of [
    "events?stream=framed",
    "events?stream=framed&raw=true",
    "stream/framed?offset=-1&live=sse",
  ]) {
    const lines = (await (await http.fetch(`/v1/${path}`)).text()).split(/\r\n?|\n/);
    assert.ok(lines.some((line) => line.includes("X-Forged")));
    assert.deepEqual(
      lines.filter((line) => /^(event: ?forged|data: ?x|id: ?9$|retry: ?1$|X-)/.test(line)),
      [],
    );
  }

  assert.equal(await ask(http, withBody("PUT", "/v1/stream/a%0D%0AX-Forged:%201", "")), 400);
  const created = await http.fetch(pathOf('é "<b>?#%'), { method: "PUT", headers: TEXT });
  assert.match(created.headers.get("location"), /^[!-~]+$/);
  assert.equal(
    decodeURIComponent(new URL(created.headers.get("location"), http.url).pathname),
    '/v1/stream/é "<b>?#%',
  );
});

test("stored content is marked so that it never runs as a page", async () => {
  const http = await serve(config);
  for (const type of ["text/html", "image/svg+xml", "application/xhtml+xml", "text/plain"]) {
    const path = pathOf(unique());
    await http.fetch(path, {
      method: "PUT",
      headers: { "content-type": type },
      body: "<script></script>",
    });
    for (const query of ["", "?offset=-1&live=long-poll"]) {
      const { headers } = await http.fetch(path + query);
      assert.match(headers.get("content-security-policy"), /\bsandbox\s*(;|$)/);
      assert.equal(headers.get("x-content-type-options"), "nosniff");
    }
  }
});
