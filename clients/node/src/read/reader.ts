/*
 * Serves any number of followers over one connection.
 *
 * A follower that has run out of entries files its cursor and sleeps.  One loop
 * answers the cursors that are due with a single call.  A cursor is due when it is
 * new, when its stream is announced, after a reconnect and at every fallback poll.
 * Nothing is read for a follower that has not asked, so a slow one leaves its
 * entries in the database.
 *
 * A reply is bounded in bytes.  The cursors that found no room in it come first in
 * the next call, so none starves.
 *
 * Announcements come by LISTEN.  Where that cannot work, the loop waits in SQL.
 */
import { setImmediate } from "node:timers/promises";
import type pg from "pg";
import { type Database, pidOf, socketOf } from "../database/database.js";
import { type ErrorFields, isPermanent, sqlstateOf } from "../errors.js";
import { backoff, Condition, pause } from "../timing.js";
import { argumentsOf, type Cursor } from "./cursor.js";
import { ENTRY_COLUMNS, type EntryRow } from "./entry.js";
import { ReadAhead, sizeOf } from "./read-ahead.js";
import { SqlWaits } from "./sql-waits.js";

export interface ReaderOptions {
  pollMs: number;
  batch: number;
  listen: boolean | undefined;
}

/** A reply ends once it has this many bytes.  On a slow link, all followers wait for it. */
const REPLY_BYTES = 4 << 20;
/** The most rows in a reply, unless more streams than this are read. */
const REPLY_ROWS = 50_000;
/**
 * Followers that are served in one turn of the event loop.  Under load they had
 * better get several entries at once, later, than hold up the process's writers.
 */
const SERVED_PER_TURN = 64;
const CLOSED = { message: "the reader is closed" };

/** The server gives only the SQLSTATE for a cursor that it refuses. */
const REASONS: Record<string, string> = {
  ST003: "entries after the cursor were trimmed",
  ST004: "it was deleted, or the cursor is past its end",
  42501: "permission denied",
  22023: "the cursor is not valid",
  "22P05": "its next entry has no form in UTF-8",
};

/** The places of the columns that a read adds to those of an entry. */
const ERROR = 7;
const OWED = 8;

export class Reader {
  #database: Database;
  #options: ReaderOptions;
  #pool: pg.Pool;
  #waits: SqlWaits;
  #readAhead = new ReadAhead();
  /** The cursors that have asked for rows, by stream. */
  #waiting = new Map<string, Set<Cursor>>();
  #due = new Set<Cursor>();
  #changed = new Condition();
  #running = false;
  #closed = false;
  #failures = 0;
  /** Whether the database has stream_read_bounded, which it lacks until it is updated to 0.3.0. */
  #bounded = false;
  /** The most streams for the next call.  It falls when replies have no room for them all. */
  #streamsPerRead = Infinity;
  /** The most entries for a stream.  It falls when entries are dropped before they are taken. */
  #entriesPerRead: number;

  constructor(database: Database, options: ReaderOptions) {
    this.#database = database;
    this.#options = options;
    this.#entriesPerRead = options.batch;
    this.#pool = database.pool(1);
    this.#waits = new SqlWaits(database, {
      idle: () => this.#cursors().filter((cursor) => !this.#due.has(cursor)),
      wake: (streams) => this.#markDue(streams),
    });
  }

  /** Wait until a cursor that has no row has got some, or is abandoned. */
  fill(cursor: Cursor): Promise<void> {
    if (cursor.request) return cursor.request.promise;
    if (cursor.abandoned) return Promise.resolve();
    cursor.releaseRows();
    let resolve = () => {};
    let reject = (_error: unknown) => {};
    const promise = new Promise<void>((...settle) => {
      [resolve, reject] = settle;
    });
    cursor.request = { promise, resolve, reject, at: performance.now() };
    if (this.#closed) {
      cursor.fail(CLOSED);
    } else {
      this.#waiting.set(cursor.stream, (this.#waiting.get(cursor.stream) ?? new Set()).add(cursor));
      this.#due.add(cursor);
      this.#changed.wakeAll();
      if (!this.#running) this.#run();
    }
    return promise;
  }

  abandon(cursor: Cursor): void {
    cursor.abandoned = true;
    cursor.releaseRows();
    this.#remove(cursor);
    cursor.request?.resolve();
    cursor.request = undefined;
    if (this.#waiting.size === 0) this.#changed.wakeAll();
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** Fail the followers.  Database.close ends the connections. */
  close(): void {
    this.#closed = true;
    this.#failAll(CLOSED);
    this.#changed.wakeAll();
  }

  /** Take a cursor off the lists.  Returns whether it was still waiting. */
  #remove(cursor: Cursor): boolean {
    const peers = this.#waiting.get(cursor.stream);
    if (!peers?.delete(cursor)) return false;
    if (peers.size === 0) this.#waiting.delete(cursor.stream);
    this.#due.delete(cursor);
    this.#waits.forget(cursor);
    return true;
  }

  #fail(cursor: Cursor, cause: ErrorFields): void {
    if (this.#remove(cursor)) cursor.fail(cause);
  }

  #failAll(cause: ErrorFields): void {
    for (const cursor of this.#cursors()) this.#fail(cursor, cause);
  }

  #cursors(): Cursor[] {
    return [...this.#waiting.values()].flatMap((peers) => [...peers]);
  }

  #markDue(streams: Iterable<string>): void {
    for (const stream of streams) {
      for (const cursor of this.#waiting.get(stream) ?? []) this.#due.add(cursor);
    }
    this.#changed.wakeAll();
  }

  /** Keep a connection for as long as any follower needs one. */
  async #run(): Promise<void> {
    this.#running = true;
    while (this.#waiting.size > 0) {
      try {
        await this.#serve(await this.#database.connect(this.#pool));
      } catch (error) {
        this.#database.noteError(error);
        if (isPermanent(error)) this.#failAll(error);
        else this.#database.report(error);
        await pause(backoff(++this.#failures), this.#database.closed);
      }
    }
    this.#running = false;
  }

  /** Answer followers on one connection, until it fails or has long had no follower. */
  async #serve(client: pg.PoolClient): Promise<void> {
    let lost: Error | undefined;
    let checkVersion = false;
    const poll = setInterval(() => {
      checkVersion = !this.#bounded;
      this.#markDue(this.#waiting.keys());
    }, this.#options.pollMs).unref();
    client.on("error", (error) => {
      lost ??= error;
      this.#changed.wakeAll();
    });
    client.on("notification", ({ payload = "" }) => this.#markDue(payload.split("\n")));
    try {
      const schema = await this.#database.schema(client);
      await this.#checkVersion(client, schema);
      const listening = await this.#listen(client, schema);
      // Reading after LISTEN finds whatever was committed while nobody listened.
      this.#markDue(this.#waiting.keys());
      while (!this.#closed) {
        if (lost) throw lost;
        const waited = !listening && (await this.#waits.wait(client, schema, this.#due.size > 0));
        if (this.#due.size > 0) {
          if (checkVersion) await this.#checkVersion(client, schema);
          checkVersion = false;
          await this.#check(client, schema, this.#unchecked());
          await this.#read(client, schema, this.#takeDue());
          this.#failures = 0;
        } else if (this.#waiting.size === 0) {
          if (!(await this.#linger(client, () => lost !== undefined))) return;
        } else if (!waited && !lost && !this.#closed) {
          await this.#changed.wait();
        }
        // Let the followers that were just served ask again, to share the next call.
        await setImmediate();
      }
    } finally {
      clearInterval(poll);
      client.release(true);
      socketOf(client).destroy();
    }
  }

  /**
   * Keep an unused connection as a pool would: for a while, and without keeping the
   * process alive.  A client that is dropped unclosed, as by a hot reload, thus leaks
   * none.  Returns whether a follower came in time.
   */
  async #linger(client: pg.PoolClient, isLost: () => boolean): Promise<boolean> {
    let expired = false;
    const timer = setTimeout(() => {
      expired = true;
      this.#changed.wakeAll();
    }, this.#database.idleTimeoutMs).unref();
    socketOf(client).unref();
    while (this.#waiting.size === 0 && !expired && !isLost() && !this.#closed) {
      await this.#changed.wait();
    }
    clearTimeout(timer);
    socketOf(client).ref();
    return this.#waiting.size > 0;
  }

  async #checkVersion(client: pg.PoolClient, schema: string): Promise<void> {
    const name = `${schema}.stream_read_bounded`;
    const [[found]] = await this.#database.query(client, "SELECT to_regproc($1)", [name]);
    this.#bounded = found !== null;
  }

  /** LISTEN, if notifications would arrive and the role may.  Returns whether it did. */
  async #listen(client: pg.PoolClient, schema: string): Promise<boolean> {
    // Calling a function loads the library, which defines the setting.
    const [[channel, pid, standby]] = await this.#database.query(
      client,
      `SELECT current_setting('streams.shared_channel'), pg_backend_pid(), pg_is_in_recovery()
         FROM ${schema}.stream_channel('-')`,
    );
    const direct = pidOf(client) === Number(pid);
    if (!channel || standby === "t" || !(this.#options.listen ?? direct)) return false;
    try {
      await this.#database.query(client, `LISTEN ${client.escapeIdentifier(channel)}`);
      return true;
    } catch (error) {
      if (sqlstateOf(error) !== "42501") throw error;
      return false;
    }
  }

  #unchecked(): Cursor[] {
    return [...this.#due].filter((cursor) => !cursor.checked);
  }

  /**
   * Try new followers' arguments, where bad ones cannot fail the others, and turn
   * relative starts into seqs.  This also learns each streamId, so that a name that is
   * deleted and used again is noticed even before the first entry.
   */
  async #check(client: pg.PoolClient, schema: string, cursors: Cursor[]): Promise<void> {
    if (cursors.length === 0) return;
    try {
      const rows = await this.#database.query<(string | null)[]>(
        client,
        `SELECT (SELECT stream_id FROM ${schema}.stream_info(name)),
                CASE WHEN last = 0 THEN ${schema}.stream_head(name)
                     WHEN last > 0
                     THEN (SELECT min(seq) - 1 FROM ${schema}.stream_read_last(name, last)) END,
                CASE WHEN wanted THEN ${schema}.stream_cursor_at(name, '-infinity') END
           FROM unnest($1::text[], $2::int[], $3::bool[]) AS asked(name, last, wanted)`,
        [
          cursors.map((cursor) => cursor.stream),
          cursors.map((cursor) => cursor.last),
          cursors.map((cursor) => cursor.wantsPosition),
        ],
      );
      cursors.forEach((cursor, index) => {
        const [streamId, start, oldestPosition] = rows[index];
        if (streamId !== null) cursor.streamId ??= Number(streamId);
        if (start !== null) cursor.after = Number(start);
        cursor.oldestPosition = Number(oldestPosition);
        cursor.exists = streamId !== null;
        cursor.checked = true;
      });
    } catch (error) {
      if (!isPermanent(error)) throw error;
      if (cursors.length === 1) return this.#fail(cursors[0], error);
      for (const half of halves(cursors)) await this.#check(client, schema, half);
    }
  }

  /** Pick one place in each stream, oldest request first.  Cursors at that place share it. */
  #takeDue(): Cursor[][] {
    const groups = new Map<string, Cursor[]>();
    for (const cursor of this.#due) {
      if (!cursor.checked) continue;
      const group = groups.get(cursor.stream);
      if (!group) {
        if (groups.size >= this.#streamsPerRead) continue;
        groups.set(cursor.stream, [cursor]);
      } else if (group[0].after === cursor.after && group[0].streamId === cursor.streamId) {
        group.push(cursor);
      } else {
        continue;
      }
      this.#due.delete(cursor);
    }
    return [...groups.values()];
  }

  async #read(client: pg.PoolClient, schema: string, groups: Cursor[][]): Promise<void> {
    if (groups.length === 0) return;
    const entries = Math.min(this.#entriesPerRead, Math.ceil(REPLY_ROWS / groups.length));
    // The server's statement_timeout counts the time for sending, so ask for less after a failure.
    const bytes = REPLY_BYTES >> Math.min(2 * this.#failures, 20);
    const source = this.#bounded
      ? `owed FROM ${schema}.stream_read_bounded($1, $2, $4, ${bytes}, false, $3)`
      : `false FROM ${schema}.stream_read_many($1, $2, $4, '0', false, $3)`;
    try {
      const rows = await this.#database.query<EntryRow>(
        client,
        `SELECT ${ENTRY_COLUMNS}, error, ${source}`,
        [...argumentsOf(groups.map((group) => group[0])), entries],
      );
      await this.#distribute(rows, groups);
    } catch (error) {
      // A data exception, as for an entry that is no valid UTF-8, fails its own followers alone.
      if (!isPermanent(error) || !error.code?.startsWith("22")) throw error;
      if (groups.length === 1) for (const cursor of groups[0]) this.#fail(cursor, error);
      else for (const half of halves(groups)) await this.#read(client, schema, half);
    }
  }

  /** Hand a reply to the cursors that it was read for. */
  async #distribute(reply: EntryRow[], groups: Cursor[][]): Promise<void> {
    const dropped = this.#readAhead.makeRoom(sizeOf(reply));
    const entries = dropped ? Math.ceil(this.#entriesPerRead / 2) : this.#entriesPerRead + 1;
    this.#entriesPerRead = Math.min(entries, this.#options.batch);

    const byStream = rowsByStream(reply);
    const owed: Cursor[][] = [];
    let served = 0;
    for (const group of groups) {
      const rows = byStream.get(group[0].stream);
      const code = rows?.[0]?.[ERROR];
      if (!rows) {
        for (const cursor of group) cursor.onIdle?.();
      } else if (rows.length === 0) {
        owed.push(group);
      } else if (code) {
        for (const cursor of group) this.#fail(cursor, { code, message: REASONS[code] ?? code });
      } else {
        const batch = this.#readAhead.add(rows, group.length);
        for (const cursor of group) {
          if (this.#remove(cursor)) cursor.receive(this.#readAhead, batch);
          else this.#readAhead.release(batch);
          // Each follower decodes a copy of its own, so a large batch ends the turn as well.
          if (++served % SERVED_PER_TURN === 0 || batch.size > REPLY_BYTES / SERVED_PER_TURN) {
            await setImmediate();
          }
        }
      }
    }
    this.#requeue(owed, groups.length);
  }

  /** Put the cursors for which a reply had no room first, and size the next call to fit. */
  #requeue(owed: Cursor[][], asked: number): void {
    this.#streamsPerRead = 2 * (owed.length > 0 ? asked - owed.length + 8 : this.#streamsPerRead);
    if (owed.length === 0) return;
    this.#due = new Set([...owed.flat().filter((cursor) => cursor.request), ...this.#due]);
  }
}

/** A stream that is caught up is missing from the result, and one that got no room has no rows. */
function rowsByStream(reply: EntryRow[]): Map<string, EntryRow[]> {
  const byStream = new Map<string, EntryRow[]>();
  for (const row of reply) {
    let rows = byStream.get(row[0]);
    if (!rows) {
      rows = [];
      byStream.set(row[0], rows);
    }
    if (row[OWED] !== "t") rows.push(row);
  }
  return byStream;
}

function halves<T>(items: T[]): T[][] {
  return [items.slice(0, items.length >> 1), items.slice(items.length >> 1)];
}
