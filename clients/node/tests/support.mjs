/* Servers, clients and waiting.  clients/node/test sets the environment. */
import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { after, test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";
import { Streams } from "pg-streams";

export { assert, sleep };
export const run = promisify(execFile);
export const NEVER = 3_600_000;

const AS_SERVER_USER = process.env.AS_SERVER_USER.split(" ").filter(Boolean);
const DEADLINE_MS = 20_000;
let counter = 0;

export const unique = (prefix = "s") => `${prefix}${counter++}x`;
export const range = (length) => Array.from({ length }, (_, n) => n);
export const newPort = () => 5000 + counter++;

/** This file's folder for data and sockets. */
export const WORK = `${process.env.WORK}/${process.pid}`;
execFileSync("env", [...AS_SERVER_USER, "mkdir", WORK]);

/** Whether the slow tests are to run, instead of the others. */
const SLOW = Boolean(process.env.SLOW);

/** A test with a time limit.  defer(f) has f run afterwards, last first. */
export function test(name, body) {
  if (!SLOW) register(name, body, 2 * DEADLINE_MS);
}

export function slowTest(name, body) {
  if (SLOW) register(name, body, 15 * DEADLINE_MS);
}

function register(name, body, timeout) {
  nodeTest(name, { timeout }, (t) => {
    t.after(async () => {
      while (deferred.length > 0) await deferred.pop()();
    });
    return body();
  });
}
const deferred = [];
export const defer = (cleanup) => deferred.push(cleanup);

/** Poll until the condition gives something true, and return that. */
export async function eventually(condition) {
  for (const deadline = Date.now() + DEADLINE_MS; ; await sleep(10)) {
    const result = await condition();
    if (result) return result;
    assert.ok(Date.now() < deadline, `never held: ${condition}`);
  }
}

/** A promise with an open() that resolves it. */
export function gate() {
  let open;
  const promise = new Promise((resolve) => {
    open = resolve;
  });
  return Object.assign(promise, { open });
}

export const aborted = (signal) => (signal.aborted ? Promise.resolve() : once(signal, "abort"));

export async function collect(entries) {
  const all = [];
  for await (const entry of entries) all.push(entry);
  return all;
}

/** A client that is closed after the test.  Its poll is off, so as to hide no lost wake-up. */
export function connect(target, options = {}) {
  const retries = [];
  const onRetry = (error) => retries.push(error);
  const streams = new Streams(target, { pollMs: NEVER, onRetry, ...options });
  defer(() => streams.close({ timeoutMs: 200 }));
  return Object.assign(streams, { retries });
}

/** Run a module's text in another process, with Streams imported and config defined. */
export function child(config, code, flags = []) {
  const prelude = `import { Streams } from "pg-streams"; const config = ${JSON.stringify(config)};`;
  const program = spawn(process.execPath, [...flags, "--input-type=module", "-e", prelude + code], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const lines = [];
  createInterface(program.stdout).on("line", (line) => lines.push(line));
  defer(() => program.kill("SIGKILL"));
  return Object.assign(program, { lines, ended: once(program, "close") });
}

function asServerUser(...command) {
  const [program, ...rest] = [...AS_SERVER_USER, ...command];
  return [program, rest, { cwd: WORK }];
}

export class Server {
  data = `${WORK}/${unique("data")}`;
  config = { host: WORK, port: newPort(), user: "postgres", database: "postgres" };

  /** One for all tests of a file. */
  static async shared() {
    const server = new Server();
    await server.#create("cp", "-a", `${WORK}/../template`, server.data);
    after(() => server.crash());
    return server;
  }

  /** A streaming standby for one test. */
  async standby() {
    const standby = new Server();
    const source = ["-h", WORK, "-p", this.config.port, "-U", "postgres"];
    await standby.#create("pg_basebackup", ...source, "-RNc", "fast", "-D", standby.data);
    defer(() => standby.crash());
    return standby;
  }

  async #create(...command) {
    await run(...asServerUser(...command));
    const address = `unix_socket_directories = '${WORK}'\nport = ${this.config.port}\n`;
    appendFileSync(`${this.data}/postgresql.conf`, address);
    await this.start();
  }

  control = (...args) => run(...asServerUser("pg_ctl", "-s", "-D", this.data, ...args));
  start = () => this.control("start", "-l", `${this.data}.log`);
  crash = () => this.control("stop", "-m", "immediate");
  log = () => readFileSync(`${this.data}.log`, "utf8");

  /** Returns a function that gives the errors logged from now on. */
  watchErrors() {
    const from = this.log().length;
    return () =>
      this.log()
        .slice(from)
        .match(/(ERROR|WARNING):.*/g) ?? [];
  }

  /** A connection that is closed after the test. */
  async session(config = {}) {
    const client = new pg.Client({ ...this.config, ...config }).on("error", () => {});
    await client.connect();
    defer(() => client.end());
    return client;
  }

  /** Each query connects anew, so restarts do no harm. */
  async rows(text, ...values) {
    const client = new pg.Client(this.config).on("error", () => {});
    await client.connect();
    try {
      return (await client.query({ text, values, rowMode: "array" })).rows;
    } finally {
      await client.end();
    }
  }

  column = async (...query) => (await this.rows(...query)).flat();
  value = async (...query) => (await this.column(...query))[0];
  append = (stream, ...data) => this.rows("SELECT stream_append_batch($1, $2)", stream, data);
  close = (stream, status = "done") => this.rows("SELECT stream_close($1, $2)", stream, status);
  /** A stream's texts, and the status of its end entry. */
  stored = (stream) =>
    this.column("SELECT coalesce(data, end_status) FROM stream_read($1, NULL, 1e6::int)", stream);

  /** The config of a new database, in which the statements have run. */
  async database(statements, options = "") {
    const database = unique("d");
    await this.rows(`CREATE DATABASE ${database} TEMPLATE template0 ${options}`);
    await (await this.session({ database })).query(statements);
    return { ...this.config, database };
  }

  /** The config of a new role with these grants. */
  async role(prefix, ...privileges) {
    const user = unique("r");
    await this.rows(`CREATE ROLE ${user} LOGIN`);
    await this.rows("SELECT stream_grant($1, unnest($2::text[]), $3)", user, privileges, prefix);
    return { ...this.config, user };
  }

  /** The config of a PgBouncer in transaction mode.  It asks for a password. */
  async pooler(size = 10) {
    const port = newPort();
    const file = `${WORK}/${unique("pgbouncer")}`;
    writeFileSync(`${file}.users`, '"postgres" "secret"\n');
    const settings = [
      "[databases]",
      `* = host=${WORK} port=${this.config.port}`,
      "[pgbouncer]",
      `unix_socket_dir = ${WORK}`,
      `listen_port = ${port}`,
      "pool_mode = transaction",
      "server_round_robin = 1",
      `default_pool_size = ${size}`,
      "auth_type = md5",
      `auth_file = ${file}.users`,
    ];
    writeFileSync(file, settings.join("\n"));
    const [program, args, options] = asServerUser("pgbouncer", file);
    const pooler = spawn(program, args, { ...options, stdio: ["ignore", "ignore", "pipe"] });
    defer(() => pooler.kill("SIGKILL"));
    const up = gate();
    createInterface(pooler.stderr).on("line", (line) => line.includes("process up") && up.open());
    await up;
    return { ...this.config, port, password: "secret" };
  }
}
