/*
 * Learns which streams or prefixes have news without LISTEN: through a pooler, on a standby, for
 * a role that may not listen, or where the shared channel is off.
 *
 * A running wait cannot take in new cursors, so waits on the reader's connection
 * are short.  Cursors that have long been idle share a long wait on a second one.
 */
import pg from "pg";
import type { Database } from "../database/database.js";
import { pause } from "../timing.js";
import type { Cursor } from "./cursor.js";
import type { Source } from "./source.js";

interface Followers<C> {
  /** The cursors whose last read found nothing. */
  idle(): C[];
  /** Have the reader read these names, if any, and then call wait again. */
  wake(names: string[]): void;
}

const SHORT_WAIT_MS = 25;
const LONG_WAIT_MS = 1000;

/** pg's parser for arrays, which its type declarations describe wrongly. */
const arrayParser = pg.types.arrayParser as unknown as {
  create(text: string): { parse(): string[] };
};

export class SqlWaits<C extends Cursor> {
  #database: Database;
  #pool: pg.Pool;
  #source: Source<C>;
  #followers: Followers<C>;
  /** The cursors in the long wait, while one is running. */
  #inLongWait: Set<Cursor> | undefined;
  #waitedAt = 0;

  constructor(database: Database, source: Source<C>, followers: Followers<C>) {
    this.#source = source;
    this.#database = database;
    this.#pool = database.pool(1);
    this.#followers = followers;
  }

  /** The cursor has moved or left, so the long wait covers it no more. */
  forget(cursor: Cursor): void {
    this.#inLongWait?.delete(cursor);
  }

  /**
   * Wait briefly for the idle cursors that are not in the long wait, and return whether
   * there were any.  While other cursors are due, this only looks, and only now and then.
   */
  async wait(client: pg.PoolClient, schema: string, busy: boolean): Promise<boolean> {
    if (busy && performance.now() - this.#waitedAt < SHORT_WAIT_MS) return false;
    this.#waitedAt = performance.now();
    const all = this.#followers.idle();
    if (!this.#inLongWait) {
      const longAgo = performance.now() - LONG_WAIT_MS;
      const idle = all.filter(({ request }) => request && request.at < longAgo);
      if (idle.length > 0) this.#waitLong(schema, idle);
    }
    const fresh = all.filter((cursor) => !this.#inLongWait?.has(cursor));
    if (fresh.length > 0) await this.#waitInSql(client, schema, fresh, busy ? 0 : SHORT_WAIT_MS);
    return fresh.length > 0;
  }

  async #waitLong(schema: string, cursors: C[]): Promise<void> {
    this.#inLongWait = new Set(cursors);
    try {
      await this.#database.use(this.#pool, (client) =>
        this.#waitInSql(client, schema, cursors, LONG_WAIT_MS),
      );
    } catch (error) {
      // The short waits stand in meanwhile, and meet the error if it lasts.
      this.#inLongWait.clear();
      this.#followers.wake([]);
      this.#database.report(error);
      await pause(LONG_WAIT_MS, this.#database.closed);
    }
    this.#inLongWait = undefined;
    this.#followers.wake([]);
  }

  async #waitInSql(client: pg.PoolClient, schema: string, cursors: C[], ms: number) {
    // Of several cursors of one name, the lowest is the first to get something.
    const lowest = new Map<string, C>();
    for (const cursor of cursors) {
      const { waitsAfter } = lowest.get(cursor.name) ?? cursor;
      if ((cursor.waitsAfter ?? -1) <= (waitsAfter ?? -1)) lowest.set(cursor.name, cursor);
    }
    const { text, values } = this.#source.wait(schema, [...lowest.values()], `${ms} ms`);
    try {
      const timeoutMs = ms + this.#database.timeoutMs;
      const [[ready]] = await this.#database.query(client, text, values, timeoutMs);
      this.#followers.wake(arrayParser.create(ready).parse());
    } catch (error) {
      if (!this.#source.mayBeOneCursors(error)) throw error;
      // The read finds out whose error it is.
      this.#followers.wake([...lowest.keys()]);
    }
  }
}
