/*
 * Running pg_streams, and making tokens for it.  server/test/run sets the
 * environment.  Databases, test() and waiting are those of the Node package's tests.
 */
import { spawn } from "node:child_process";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { assert, defer, eventually, unique, WORK } from "../../clients/node/tests/support.mjs";

export * from "../../clients/node/tests/support.mjs";

export const SECRET = "0123456789abcdef0123456789abcdef";

/** The build without sanitizers, for tests of memory.  It is made if a test file names it. */
export const PLAIN_PROGRAM = process.env.PG_STREAMS_PLAIN;

const SANITIZER_REPORT = /Sanitizer|runtime error:/;

/** A JWT with any claims, which may be JSON text, made without the program's help. */
export function sign(claims, { secret = SECRET, header = { alg: "HS256" }, hash = "sha256" } = {}) {
  const encode = (part) =>
    Buffer.from(typeof part === "string" ? part : JSON.stringify(part)).toString("base64url");
  const body = `${encode(header)}.${encode(claims)}`;
  return `${body}.${createHmac(hash, secret).update(body).digest("base64url")}`;
}

/** A token for { read, append, manage }, by default for everything. */
export const mint = (streams = { read: ["*"], append: ["*"], manage: ["*"] }, seconds = 3600) =>
  sign({ exp: Date.now() / 1000 + seconds, streams });

/** Write a new file, and return its path. */
export function file(content) {
  const path = `${WORK}/${unique("file")}`;
  writeFileSync(path, content);
  return path;
}

/** A file of the repository. */
export const sourceOf = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

/** The code blocks in one language of a page of the manual. */
export const blocksOf = (page, language) =>
  [...sourceOf(page).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms"))].map(
    ([, code]) => code,
  );

/** The PG* variables for a config of a Server. */
export const environment = ({ host, port, user, database, password }) => ({
  PGHOST: host,
  PGPORT: port,
  PGUSER: user,
  PGDATABASE: database,
  PGPASSWORD: password,
});

/**
 * Start the program, with SECRET and for the database of "config".  Without one
 * it is pointed at a socket that does not exist.  "through" is a command to run
 * it under.  The result has the output so far in "out" and "err", and "ended"
 * gives the exit status.  After the test it is stopped, and must not have a
 * sanitizer's report.
 */
export function start(args, { config, env, program = process.env.PG_STREAMS, through = [] } = {}) {
  const [command, ...rest] = [...through, program, ...args];
  const child = spawn(command, rest, {
    env: {
      PATH: process.env.PATH,
      PG_STREAMS_SECRET: SECRET,
      UBSAN_OPTIONS: "print_stacktrace=1",
      ...environment(config ?? { host: WORK, port: 1 }),
      ...env,
    },
  });
  Object.assign(child, { out: "", err: "" });
  child.stdin.on("error", () => {});
  child.stdout.setEncoding("utf8").on("data", (text) => (child.out += text));
  child.stderr.setEncoding("utf8").on("data", (text) => (child.err += text));
  child.ended = once(child, "close").then(([status, signal]) => status ?? signal);
  defer(async () => {
    child.kill("SIGTERM");
    const timer = setTimeout(() => child.kill("SIGKILL"), 15_000);
    await child.ended;
    clearTimeout(timer);
    assert.ok(!SANITIZER_REPORT.test(child.err), child.err);
  });
  return child;
}

/** Run the program to its end, with "input" and the options of start(). */
export async function pgStreams(args, { input = "", ...options } = {}) {
  const child = start(args, options);
  child.stdin.end(input);
  return { status: await child.ended, out: child.out, err: child.err };
}

/** Run the program with a terminal as its output, and return what that received. */
export async function onTerminal(args, options) {
  const quoted = [process.env.PG_STREAMS, ...args].map((word) => `'${word}'`).join(" ");
  const { out } = await pgStreams(["-qec", quoted, "/dev/null"], { ...options, program: "script" });
  return out.replaceAll("\r\n", "\n");
}

/** Assert that a run failed with one line, which matches. */
export function assertRefused({ status, err }, pattern) {
  assert.match(err, /^pg_streams: [^\n]+\n$/);
  assert.match(err, pattern);
  assert.equal(status, 2);
}

/**
 * Start "pg_streams serve" on a free port, or on "port".  The result is that of
 * start(), with "url", "port" and fetch(path, init).  That sends a token for
 * everything, unless init.token is another or null.
 */
export async function serve(config, args = [], { port = 0, ...options } = {}) {
  const child = start(["serve", "--listen", `127.0.0.1:${port}`, ...args], { config, ...options });
  [, child.url, child.port] = await eventually(() => {
    assert.equal(child.exitCode, null, child.err);
    return child.err.match(/listening on (http:\/\/[^\s]+:(\d+))\s/);
  });
  child.port = Number(child.port);
  child.fetch = (path, { token = mint(), headers, ...init } = {}) =>
    fetch(child.url + path, {
      ...init,
      headers: { ...(token !== null && { authorization: `Bearer ${token}` }), ...headers },
    });
  return child;
}
