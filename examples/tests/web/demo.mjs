/* Runs web/run for the tests, and nginx in front of it. */
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import pg from "pg";

/** Poll until the condition gives something true, and return that. */
export async function eventually(condition, what = condition) {
  for (const deadline = Date.now() + 30_000; ; await setTimeout(20)) {
    const result = await condition();
    if (result) return result;
    assert.ok(Date.now() < deadline, `never held: ${what}`);
  }
}

/** Start the demo, and learn from what it prints how to reach it and its database. */
export async function startDemo() {
  const child = spawn(fileURLToPath(new URL("../../web/run", import.meta.url)), {
    env: { ...process.env, PORT: "0" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  let host, port, pgCtl, url;
  for await (const line of createInterface(child.stdout)) {
    if (line.includes("psql")) [, host, port] = line.match(/-h (\S+) -p (\d+)/);
    if (line.includes("pg_ctl")) pgCtl = line.split(": ")[1].split(" ").slice(0, -1);
    url = line.match(/http:\S+/)?.[0];
    if (url) break;
  }
  assert.ok(url, "the demo did not start");
  const config = { host, port: Number(port), user: "postgres", database: "postgres" };
  const database = new pg.Pool(config).on("error", () => {});
  const control = (...args) => promisify(execFile)(pgCtl[0], [...pgCtl.slice(1), ...args]);
  return { child, url, folder: host, config, database, control };
}

/** Run nginx in front of the demo for one test, with nothing set but the address. */
export async function startProxy(t, { folder, url }) {
  const free = createServer().listen(0, "127.0.0.1");
  await once(free, "listening");
  const address = `127.0.0.1:${free.address().port}`;
  await once(free.close(), "close");
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  writeFileSync(
    `${folder}/nginx.conf`,
    `daemon off; master_process off; pid nginx.pid; events {}
     http { access_log off; ${folders.map((name) => `${name}_temp_path nginx-${name};`).join(" ")}
            server { listen ${address}; location / { proxy_pass ${url}; } } }`,
  );
  let nginx;
  const start = async () => {
    nginx = spawn("nginx", ["-p", folder, "-c", "nginx.conf", "-e", "nginx.log"]);
    await eventually(() => fetch(`http://${address}/`).catch(() => false), "nginx answers");
  };
  const kill = () => nginx.kill("SIGKILL");
  t.after(kill);
  await start();
  return { address: `http://${address}/`, start, kill };
}
