/* Runs single calls on a small pool, and repeats each through outages until the deadline. */
import type pg from "pg";
import { fieldsOf, PermanentError, StreamError } from "../errors.js";
import { type Database, type Row, tightenSql } from "./database.js";

/** What a command can do on its connection. */
export interface Connection {
  /** The extension's schema, quoted. */
  schema: string;
  /** A statement that may wait for a lock must have this in its FROM. */
  lockLimit: string;
  query<R = Row>(text: string, values?: unknown[]): Promise<R[]>;
  transaction<T>(task: () => Promise<T>): Promise<T>;
}

export type Command<T> = (connection: Connection) => Promise<T>;

const CONNECTIONS = 4;
/** Enough to wait out another session's slow commit, so that no error is logged. */
const LONG_LOCK_MS = 1000;
/** For the last free connection, which a stream that someone holds open must not keep. */
const SHORT_LOCK_MS = 50;

export class Commands {
  #database: Database;
  #pool: pg.Pool;
  #deadlineMs: number;
  #running = new Set<Promise<unknown>>();
  /** The number of running commands that have the long lock timeout. */
  #longWaiters = 0;
  #lookup: Promise<string> | undefined;

  constructor(database: Database, deadlineMs: number) {
    this.#database = database;
    this.#pool = database.pool(CONNECTIONS);
    this.#deadlineMs = deadlineMs;
  }

  /** The quoted schema.  Callers get it in the order in which they asked. */
  schema(): Promise<string> | string {
    if (!this.#lookup && this.#database.knownSchema) return this.#database.knownSchema;
    this.#lookup ??= this.#retry(async ({ schema }) => schema).finally(() => {
      this.#lookup = undefined;
    });
    return this.#lookup;
  }

  async flush(): Promise<void> {
    await Promise.allSettled(this.#running);
  }

  /** Run a command that only reads.  The stream and the action are for its errors. */
  read<T>(stream: string, action: string, command: Command<T>): Promise<T> {
    return this.#retry(command).catch((error) => {
      throw new StreamError(stream, fieldsOf(error), action);
    });
  }

  /** Run a command that writes, and that is safe to repeat. */
  write<T>(stream: string, action: string, command: Command<T>): Promise<T> {
    return this.#retry(command).catch((error) => {
      const unknown = error instanceof PermanentError && error.code === "08007";
      throw new StreamError(stream, fieldsOf(error), action, unknown);
    });
  }

  /**
   * Run a command that is not safe to repeat, in a transaction.  Its result and the
   * transaction's id are learnt before the commit.  If the reply to the commit is lost,
   * the next try asks what became of that transaction.
   */
  writeOnce<T>(stream: string, action: string, command: Command<T>): Promise<T> {
    let earlier: { xid: string | null; result: T } | undefined;
    return this.write(stream, action, (connection) =>
      connection.transaction(async () => {
        if (earlier?.xid) {
          const [[status]] = await connection.query("SELECT pg_xact_status($1)", [earlier.xid]);
          if (status === "committed") return earlier.result;
          if (status === "in progress") throw new Error("an earlier try is still running");
        }
        const result = await command(connection);
        const [[xid]] = await connection.query("SELECT pg_current_xact_id_if_assigned()");
        earlier = { xid, result };
        return result;
      }),
    );
  }

  #retry<T>(command: Command<T>): Promise<T> {
    const database = this.#database;
    const attempt = () => database.use(this.#pool, (client) => this.#run(command, client));
    const result = database
      .retry(this.#deadlineMs, attempt)
      .finally(() => this.#running.delete(result));
    this.#running.add(result);
    return result;
  }

  async #run<T>(command: Command<T>, client: pg.PoolClient): Promise<T> {
    const database = this.#database;
    const schema = await database.schema(client);
    const waitsLong = this.#longWaiters < CONNECTIONS - 1;
    if (waitsLong) this.#longWaiters++;
    try {
      return await command({
        schema,
        lockLimit: tightenSql("lock_timeout", waitsLong ? LONG_LOCK_MS : SHORT_LOCK_MS),
        query: (text, values) => database.query(client, text, values),
        transaction: (task) => database.transaction(client, task),
      });
    } finally {
      if (waitsLong) this.#longWaiters--;
    }
  }
}
