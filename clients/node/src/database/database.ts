/*
 * The client's connections, and where the extension is.
 *
 * Each duty has a small pg pool of its own, so that none can starve another.  No
 * session state is relied on, and no statement is prepared by name, so all of
 * it works through a transaction pooler.  Values arrive as text, past whatever
 * parsers the application has given to pg.
 */
import { once, setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import pg from "pg";
import { connectError, fieldsOf, isPermanent, PermanentError, sqlstateOf } from "../errors.js";
import { abortable, backoff, pause, within } from "../timing.js";

/** Columns by position.  Code that reads a nullable column gives query() a type of its own. */
export type Row = string[];

export interface DatabaseOptions {
  config: pg.PoolConfig;
  userPool: pg.Pool | undefined;
  schema: string | undefined;
  timeoutMs: number;
  onRetry: (error: unknown) => void;
}

const AS_TEXT = { getTypeParser: () => (text: string) => text };

/** How long close() waits for the server to confirm the end of a connection. */
const DISCONNECT_MS = 250;

const FIND_SCHEMA = `SELECT n.nspname FROM pg_catalog.pg_extension e
  JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace WHERE e.extname = 'streams'`;

/**
 * The settings of a new connection.  Without the check of the connection, each call
 * that timed out behind a lock would leave a backend waiting.  A standby refuses
 * SERIALIZABLE.  The test of the pid skips both behind a pooler, which would pass
 * the settings on to other clients.
 */
const setUpSql = (pid: number) => `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SELECT set_config('client_connection_check_interval', '1 s', false),
         set_config('default_transaction_isolation', 'read committed', false)
   WHERE pg_backend_pid() = ${pid}`;

/** The process id that was announced at login.  A pooler makes one up. */
export function pidOf(client: pg.ClientBase): number {
  return "processID" in client ? Number(client.processID) : 0;
}

/** The SQL for a timeout setting as an interval, which is NULL if it is off or unknown. */
const timeoutSql = (name: string) =>
  `nullif(pg_catalog.current_setting('${name}', true)::interval, '0')`;

/** The SQL for a wait's length, which keeps the wait within the session's timeouts. */
export function waitSql(parameter: string): string {
  return `least(${parameter}::interval,
    ${timeoutSql("statement_timeout")} / 2, ${timeoutSql("transaction_timeout")} / 2)`;
}

/** The SQL that lowers a timeout for this transaction, unless the user's is stricter. */
export function tightenSql(name: string, ms: number): string {
  const lowest = `least(${ms}, date_part('epoch', ${timeoutSql(name)}) * 1000)`;
  return `set_config('${name}', ${lowest}::int::text, true)`;
}

/** Whether an error leaves the connection usable, on a server that takes writes. */
function keepsConnection(error: unknown): boolean {
  return isPermanent(error) || sqlstateOf(error) === "55P03";
}

export function socketOf(client: pg.ClientBase): Socket {
  return (client as pg.Client).connection.stream as Socket;
}

function onSilence(this: Socket): void {
  this.destroy(new Error(`timeout: the database was silent for ${this.timeout} ms`));
}

export class Database {
  readonly timeoutMs: number;
  /** The application's pool, which is never closed here. */
  readonly userPool: pg.Pool | undefined;
  #options: DatabaseOptions;
  #config: pg.PoolConfig;
  #pools = new Set<pg.Pool>();
  /** Each open connection, and whether it has logged in. */
  #clients = new Map<pg.Client, boolean>();
  #retries = new Set<AbortController>();
  #closing = new AbortController();
  #schema: string | undefined;

  constructor(options: DatabaseOptions) {
    this.timeoutMs = options.timeoutMs;
    this.userPool = options.userPool;
    this.#options = options;
    this.#config = options.config;
    setMaxListeners(0, this.closed);
  }

  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** A new pool, which connects when used and keeps no process alive while idle. */
  pool(max: number, overrides: pg.PoolConfig = {}): pg.Pool {
    const clients = this.#clients;
    // Unlike the pool's events, a subclass also sees connections that never get ready.
    class Client extends pg.Client {
      constructor(config?: pg.ClientConfig) {
        super(config);
        clients.set(this, false);
        this.once("connect", () => clients.set(this, true));
        this.once("end", () => clients.delete(this)).on("error", () => {});
        this.connection.on("error", () => socketOf(this).destroy());
      }
    }
    const pool = new pg.Pool({
      ...this.#config,
      Client,
      max,
      min: 0,
      allowExitOnIdle: true,
      connectionTimeoutMillis: this.timeoutMs,
      // This limit of pg's counts the length of a reply.  query() counts silence instead.
      query_timeout: undefined,
      onConnect: async (client) => {
        await this.query(client, setUpSql(pidOf(client)));
        await this.#config.onConnect?.(client);
      },
      ...overrides,
    });
    // The application may set up its sessions in that event, with SET ROLE for example.
    pool.on("connect", (client) => this.userPool?.emit("connect", client)).on("error", () => {});
    this.#pools.add(pool);
    return pool;
  }

  /** A pool whose connections have the application's settings, and none of ours. */
  poolForHandlers(max: number): pg.Pool {
    const { onConnect, query_timeout } = this.#config;
    return this.userPool ?? this.pool(max, { onConnect, query_timeout });
  }

  endPool(pool: pg.Pool): void {
    if (this.#pools.delete(pool)) pool.end();
  }

  /** How long an unused connection is kept, which is pg's setting. */
  get idleTimeoutMs(): number {
    return this.#config.idleTimeoutMillis || 10_000;
  }

  /**
   * Give the rows of a statement, or of several.  The connection is dropped if no
   * byte moves for timeoutMs, so a long reply on a slow link is no timeout.
   */
  async query<R = Row>(
    client: pg.ClientBase,
    text: string,
    values?: unknown[],
    timeoutMs = this.timeoutMs,
  ): Promise<R[]> {
    const socket = socketOf(client).setTimeout(timeoutMs).on("timeout", onSilence);
    try {
      const query = { text, values, rowMode: "array", types: AS_TEXT };
      const result = await client.query(query as pg.QueryConfig);
      return Array.isArray(result) ? result.flatMap(({ rows }) => rows) : result.rows;
    } finally {
      socket.setTimeout(0).off("timeout", onSilence);
    }
  }

  /** Take a connection from a pool, or give up at the signal. */
  async connect(pool: pg.Pool, signal = this.closed): Promise<pg.PoolClient> {
    // A pool that has ended refuses without saying that it is for good, and forgets its queue.
    if (pool.ending) throw new PermanentError(undefined, "the connections are closed");
    const hasIdle = pool.idleCount > pool.waitingCount;
    const connecting = pool.connect();
    try {
      // An idle connection comes in the next tick, which is not worth a listener on the signal.
      if (hasIdle && !signal.aborted) return await connecting;
      return await abortable(connecting, signal);
    } catch (error) {
      connecting.then((client) => client.release()).catch(() => {});
      throw connectError(error);
    }
  }

  /** Run a task on a connection.  After an error the connection is kept only if it is usable. */
  async use<T>(pool: pg.Pool, task: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.connect(pool);
    try {
      const result = await task(client);
      client.release();
      return result;
    } catch (error) {
      if (!keepsConnection(error)) socketOf(client).destroy();
      client.release(!keepsConnection(error));
      this.noteError(error);
      throw error;
    }
  }

  /** Run a task in READ COMMITTED.  The server ends the transaction if we fall silent. */
  async transaction<T>(client: pg.ClientBase, task: () => Promise<T>): Promise<T> {
    const limit = tightenSql("idle_in_transaction_session_timeout", this.timeoutMs);
    await this.query(client, `BEGIN ISOLATION LEVEL READ COMMITTED; SELECT ${limit}`);
    try {
      const result = await task();
      await this.query(client, "COMMIT");
      return result;
    } catch (error) {
      if (keepsConnection(error)) await this.query(client, "ROLLBACK");
      throw error;
    }
  }

  /** The extension's schema, quoted. */
  async schema(client: pg.ClientBase): Promise<string> {
    if (this.#schema) return this.#schema;
    const [row] = await this.query(client, FIND_SCHEMA);
    if (!row) {
      throw new PermanentError("42883", "the extension is missing: run CREATE EXTENSION streams");
    }
    this.#schema = pg.escapeIdentifier(this.#options.schema ?? row[0]);
    return this.#schema;
  }

  /** The quoted schema, if it has been looked up. */
  get knownSchema(): string | undefined {
    return this.#schema;
  }

  /** Have the schema looked up again if an error suggests that the extension has moved. */
  noteError(error: unknown): void {
    if (/42883|3F000/.test(sqlstateOf(error))) this.#schema = undefined;
  }

  /** Tell the application of an error that will be retried. */
  report(error: unknown): void {
    // The callback runs apart from our caller, whose loop must survive whatever it throws.
    if (!this.closed.aborted) queueMicrotask(() => this.#options.onRetry(error));
  }

  /** Repeat a task after transient errors.  Running out of time is an error with code 08007. */
  async retry<T>(deadlineMs: number, task: () => Promise<T>): Promise<T> {
    this.closed.throwIfAborted();
    const over = new AbortController();
    let last: unknown;
    const timer = setTimeout(() => over.abort(outOfTime(deadlineMs, last)), deadlineMs);
    this.#retries.add(over);
    try {
      for (let failures = 1; ; failures++) {
        try {
          return await abortable(task(), over.signal);
        } catch (error) {
          if (isPermanent(error)) throw error;
          last = error;
          this.report(error);
        }
        await pause(backoff(failures), over.signal);
        over.signal.throwIfAborted();
      }
    } finally {
      clearTimeout(timer);
      this.#retries.delete(over);
    }
  }

  /** End every connection, also those that are busy, silent or still being made. */
  async close(withinMs = DISCONNECT_MS): Promise<void> {
    this.#closing.abort(new PermanentError(undefined, "the client is closed"));
    for (const retry of this.#retries)
      retry.abort(new PermanentError("08007", "the client is closed"));
    for (const pool of this.#pools) this.endPool(pool);
    const ended = [...this.#clients].map(([client, loggedIn]) => {
      // Ending a login politely would leave the pool waiting for it.
      if (loggedIn) client.end();
      else socketOf(client).destroy();
      return once(client, "end");
    });
    await within(Math.max(Math.min(withinMs, DISCONNECT_MS), 0), Promise.allSettled(ended));
    for (const client of this.#clients.keys()) socketOf(client).destroy();
  }
}

export function outOfTime(deadlineMs: number, last: unknown): PermanentError {
  const reason = last === undefined ? "no answer" : fieldsOf(last).message;
  return new PermanentError("08007", `gave up after ${deadlineMs} ms (${reason})`);
}
