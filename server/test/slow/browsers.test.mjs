/* A bare EventSource in Chromium and Firefox: across origins, and behind the manual's nginx. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { request } from "node:https";
import { after } from "node:test";
import { launch } from "../../../examples/tests/web/browser.mjs";
import {
  assert,
  blocksOf,
  defer,
  eventually,
  mint,
  run,
  Server,
  serve,
  slowTest,
  unique,
  WORK,
} from "../support.mjs";

const server = await Server.shared();
await server.rows("SELECT stream_create_feed('user/')");

/** Start an application's own server, which has an empty page and mints tokens.  Returns its origin. */
async function application(newToken = mint) {
  const http = createServer(({ url }, response) => {
    response.writeHead(200, { "content-type": "text/html" });
    response.end(url === "/stream-token" ? newToken() : "<!doctype html><title>app</title>");
  });
  await once(http.listen(0, "127.0.0.1"), "listening");
  defer(() => http.close().closeAllConnections());
  return `http://127.0.0.1:${http.address().port}`;
}

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

/** Run the guide's nginx before two servers, changing only its addresses and paths. */
async function startNginx(servers) {
  const folder = `${WORK}/${unique("nginx")}`;
  const port = await freePort();
  mkdirSync(folder);
  const certificate =
    "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  await run("openssl", `${certificate} -out streams.pem -keyout streams.key`.split(" "), {
    cwd: folder,
  });
  const site = blocksOf("docs/guide-http.md", "nginx")[0]
    .replace(/:443([78])\b/g, (_, digit) => `:${servers[digit - 7].port}`)
    .replace("listen 443", `listen 127.0.0.1:${port}`)
    .replace(/\/(etc\/ssl(\/private)?|var\/log\/nginx)/g, folder);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${name};`,
  );
  writeFileSync(
    `${folder}/nginx.conf`,
    `daemon off; master_process off; pid nginx.pid; events {} http { access_log off; ${temporary.join(" ")}\n${site} }`,
  );
  const nginx = spawn("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "stderr"], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  defer(() => nginx.kill("SIGKILL"));

  const ca = readFileSync(`${folder}/streams.pem`);
  const send = async (method, path, body) => {
    const headers = { authorization: `Bearer ${mint()}`, "content-type": "text/plain" };
    const sent = request({ host: "127.0.0.1", port, ca, method, path, headers }).end(body);
    const [reply] = await once(sent, "response");
    return reply.resume().statusCode;
  };
  await eventually(() => send("HEAD", "/v1/stream/none").catch(() => false));
  const logs = () =>
    ["streams.log", "streams-error.log"].map((name) => readFileSync(`${folder}/${name}`)).join("");
  return { url: `https://127.0.0.1:${port}`, send, logs };
}

/** Open an EventSource in a page, which keeps the texts in "shown". */
function listen(page, url) {
  return page.evaluate((url) => {
    window.shown = [];
    window.errors = 0;
    window.source = new EventSource(url);
    source.onmessage = (event) => shown.push(JSON.parse(event.data));
    source.onerror = () => errors++;
  }, url);
}

async function shows(page, ...texts) {
  await eventually(() => page.evaluate((count) => shown.length >= count, texts.length));
  assert.deepEqual(await page.evaluate(() => shown), texts);
}

const hasStopped = (page) =>
  eventually(() => page.evaluate(() => source.readyState === EventSource.CLOSED));

for (const name of ["chromium", "firefox"]) {
  let browser;
  after(() => browser?.close());

  const open = async (url) => {
    browser ??= await launch(name, { acceptInsecureCerts: true });
    const page = await browser.newPage();
    defer(() => page.close());
    await page.goto(url);
    return page;
  };

  slowTest(
    `${name}: a page of another origin follows a stream through crashes, and stops at its end`,
    async () => {
      const origin = await application();
      const http = await serve(server.config, ["--cors-origin", origin]);
      const page = await open(origin);
      const stream = unique();
      await listen(
        page,
        `${http.url}/v1/events?stream=${stream}&token=${mint({ read: [stream] })}`,
      );
      await server.append(stream, " a\r\n\né😀");
      await shows(page, " a\r\n\né😀");

      http.kill("SIGKILL");
      await http.ended;
      await server.append(stream, "b");
      await serve(server.config, ["--cors-origin", origin], { port: http.port });
      await shows(page, " a\r\n\né😀", "b");
      await server.crash();
      await server.start();
      await server.append(stream, "c");
      await server.close(stream);
      await hasStopped(page);
      await shows(page, " a\r\n\né😀", "b", "c");
    },
  );

  slowTest(
    `${name}: an allowed origin can write, and another can neither read nor write`,
    async () => {
      const [allowed, foreign] = [await application(), await application()];
      const http = await serve(server.config, ["--cors-origin", allowed]);
      const stream = unique();
      const put = (page) =>
        page.evaluate(
          (url, authorization) =>
            fetch(url, { method: "PUT", headers: { authorization }, body: "a" }).then(
              (response) => `${response.status} ${response.headers.has("stream-next-offset")}`,
              () => "blocked",
            ),
          `${http.url}/v1/stream/${stream}`,
          `Bearer ${mint()}`,
        );
      const stranger = await open(foreign);
      assert.equal(await put(stranger), "blocked");
      assert.equal(await put(await open(allowed)), "201 true");
      await listen(stranger, `${http.url}/v1/events?stream=${stream}&token=${mint()}`);
      await eventually(() => stranger.evaluate(() => errors > 0));
      await shows(stranger);
    },
  );

  slowTest(`${name}: stored HTML does not run`, async () => {
    const http = await serve(server.config);
    const path = `/v1/stream/${unique()}`;
    const body = '<title>inert</title><script>document.title = "ran"</script>';
    await http.fetch(path, { method: "PUT", headers: { "content-type": "text/html" }, body });
    assert.equal(await (await open(`${http.url}${path}?token=${mint()}`)).title(), "inert");
  });

  slowTest(`${name}: the guide's page follows a prefix from one token to the next`, async () => {
    let minted = 0;
    const origin = await application(() => mint({ read: ["user/7/*"] }, ++minted < 3 ? 3 : 3600));
    const http = await serve(server.config, ["--cors-origin", origin]);
    const page = await open(origin);
    const code = blocksOf("docs/guide-http.md", "js").find((block) =>
      block.includes("EventSource"),
    );
    await page.evaluate(`window.shown = []; window.show = (stream, text) => shown.push(text);
      ${code.replace("https://streams.example.com", http.url)}`);
    await eventually(async () => {
      await server.rows(
        "SELECT stream_append(unnest(ARRAY['user/7/a', 'user/8/a']), $1), pg_sleep(0.1)",
        unique(),
      );
      return minted >= 3;
    });
    await server.append("user/7/b", "last");
    await shows(page, ...(await server.column("SELECT data FROM stream_read_feed('user/7/')")));
  });

  slowTest(`${name}: behind nginx a page has many sources, which outlast all servers`, async () => {
    const origin = await application();
    const start = (options) => serve(server.config, ["--cors-origin", origin], options);
    const servers = [await start(), await start()];
    const nginx = await startNginx(servers);
    const page = await open(origin);
    const [stream, token] = [unique(), mint()];
    const url = `${nginx.url}/v1/events?stream=${stream}&token=${token}`;

    // HTTP/1.1 would stop at six.  If nginx let them back one at a time, so many would take a minute.
    await page.evaluate((url) => {
      window.others = Array.from({ length: 30 }, (_, n) => new EventSource(`${url}&n=${n}`));
      for (const other of others) other.onmessage = ({ data }) => (other.last = JSON.parse(data));
    }, url);
    await eventually(() =>
      page.evaluate(() => others.every((other) => other.readyState === EventSource.OPEN)),
    );
    await listen(page, url);
    assert.equal(await nginx.send("PUT", `/v1/stream/${stream}`, "a"), 201);
    await shows(page, "a");
    assert.equal(await nginx.send("POST", `/v1/stream/${stream}`, "b"), 204);
    await shows(page, "a", "b");

    for (const http of servers) http.kill("SIGKILL");
    await server.append(stream, "c");
    await eventually(() => page.evaluate(() => errors >= 3));
    assert.equal(await nginx.send("POST", `/v1/stream/${stream}`, "x"), 503);
    await start({ port: servers[1].port });
    await eventually(() => page.evaluate(() => others.every((other) => other.last === "c")));
    await shows(page, "a", "b", "c");
    assert.ok(nginx.logs().includes("GET 200") && !nginx.logs().includes(token));
  });
}

slowTest("nginx passes a name as it came, and a body of 16 MB", async () => {
  const nginx = await startNginx([await serve(server.config), await serve(server.config)]);
  assert.equal(await nginx.send("PUT", "/v1/stream/a//b/../c%2541", "x".repeat(2 ** 24)), 201);
  assert.equal((await server.stored("a//b/../c%41"))[0].length, 2 ** 24);
});
