/*
 * Serves any number of followers over one connection.  A client has one reader for
 * streams and one for prefixes, which differ in their Source.
 *
 * A follower that has run out of entries files its cursor and sleeps.  One loop
 * answers the cursors that are due with a single call.  A cursor is due when it is
 * new, when its name is announced, after a reconnect and at every fallback poll.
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
import type { Cursor } from "./cursor.js";
import type { PrefixCursor } from "./prefix-cursor.js";
import { PrefixSource } from "./prefix-source.js";
import { REPLY_BYTES, ReadAhead, sizeOf } from "./read-ahead.js";
import type { Answer, Occasion, Session, Source } from "./source.js";
import { SqlWaits } from "./sql-waits.js";
import { StreamSource } from "./stream-source.js";

export interface ReaderOptions {
  pollMs: number;
  batch: number;
  listen: boolean | undefined;
}

/** The most rows in a reply, unless more names than this are read. */
const REPLY_ROWS = 50_000;
/**
 * Followers that are served in one turn of the event loop.  Under load they had
 * better get several entries at once, later, than hold up the process's writers.
 */
const SERVED_PER_TURN = 64;
const CLOSED = { message: "the reader is closed" };

/** A client's readers.  Each connects when it is first used. */
export interface Readers {
  streams: Reader;
  prefixes: Reader<PrefixCursor>;
}

export function newReaders(database: Database, options: ReaderOptions): Readers {
  const readAhead = new ReadAhead();
  return {
    streams: new Reader(database, options, readAhead, new StreamSource()),
    prefixes: new Reader(database, options, readAhead, new PrefixSource()),
  };
}

export class Reader<C extends Cursor = Cursor> {
  #database: Database;
  #options: ReaderOptions;
  #readAhead: ReadAhead;
  #source: Source<C>;
  #pool: pg.Pool;
  #waits: SqlWaits<C>;
  /** The cursors that have asked for rows, by name. */
  #waiting = new Map<string, Set<C>>();
  #due = new Set<C>();
  #changed = new Condition();
  #running = false;
  #closed = false;
  #failures = 0;
  /** The most names for the next call.  It falls when replies have no room for them all. */
  #namesPerRead = Infinity;
  /** The most entries for a name.  It falls when entries are dropped before they are taken. */
  #entriesPerRead: number;

  constructor(database: Database, options: ReaderOptions, readAhead: ReadAhead, source: Source<C>) {
    this.#database = database;
    this.#options = options;
    this.#readAhead = readAhead;
    this.#source = source;
    this.#entriesPerRead = options.batch;
    this.#pool = database.pool(1);
    this.#waits = new SqlWaits(database, source, {
      idle: () => this.#cursors().filter((cursor) => !this.#due.has(cursor)),
      wake: (names) => {
        this.#markDue(names);
        this.#changed.wakeAll();
      },
    });
  }

  /** Wait until a cursor that has no row has got some, or is abandoned. */
  fill(cursor: C): Promise<void> {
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
      this.#waiting.set(cursor.name, (this.#waiting.get(cursor.name) ?? new Set<C>()).add(cursor));
      this.#due.add(cursor);
      this.#changed.wakeAll();
      if (!this.#running) this.#run();
    }
    return promise;
  }

  abandon(cursor: C): void {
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
  #remove(cursor: C): boolean {
    const peers = this.#waiting.get(cursor.name);
    if (!peers?.delete(cursor)) return false;
    if (peers.size === 0) this.#waiting.delete(cursor.name);
    this.#due.delete(cursor);
    this.#waits.forget(cursor);
    return true;
  }

  #fail(cursor: C, cause: ErrorFields): void {
    if (this.#remove(cursor)) cursor.fail(cause);
  }

  #failAll(cause: ErrorFields): void {
    for (const cursor of this.#cursors()) this.#fail(cursor, cause);
  }

  #cursors(): C[] {
    return [...this.#waiting.values()].flatMap((peers) => [...peers]);
  }

  #markDue(names: Iterable<string>): void {
    for (const name of names) {
      for (const cursor of this.#waiting.get(name) ?? []) this.#due.add(cursor);
    }
    if (this.#due.size > 0) this.#changed.wakeAll();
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
    let occasion: Occasion = "connect";
    const poll = setInterval(() => {
      if (occasion === "news") occasion = "poll";
      this.#markDue(this.#waiting.keys());
    }, this.#options.pollMs).unref();
    client.on("error", (error) => {
      lost ??= error;
      this.#changed.wakeAll();
    });
    client.on("notification", ({ payload = "" }) =>
      this.#markDue(this.#source.concerned(payload, this.#waiting)),
    );
    try {
      const schema = await this.#database.schema(client);
      const session: Session = {
        schema,
        query: (text, values) => this.#database.query(client, text, values),
      };
      const listening = await this.#listen(client, schema);
      // Reading after LISTEN finds whatever was committed while nobody listened.
      this.#markDue(this.#waiting.keys());
      while (!this.#closed) {
        if (lost) throw lost;
        const waited = !listening && (await this.#waits.wait(client, schema, this.#due.size > 0));
        if (this.#due.size > 0) {
          const prepared = this.#source.prepare(session, this.#due, occasion);
          occasion = "news";
          await this.#check(session, await prepared);
          await this.#read(session, this.#takeDue());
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

  /** Check cursors, so that bad ones fail alone. */
  async #check(session: Session, cursors: C[]): Promise<void> {
    if (cursors.length === 0) return;
    try {
      await this.#source.check(session, cursors);
    } catch (error) {
      if (!isPermanent(error)) throw error;
      if (cursors.length === 1) return this.#fail(cursors[0], error);
      for (const half of halves(cursors)) await this.#check(session, half);
    }
  }

  /** Pick one place for each name, oldest request first.  Cursors at that place share it. */
  #takeDue(): C[][] {
    const groups = new Map<string, C[]>();
    let first: C | undefined;
    for (const cursor of this.#due) {
      if (!cursor.checked) continue;
      first ??= cursor;
      if (cursor.skipsRemoved !== first.skipsRemoved) continue;
      const group = groups.get(cursor.name);
      if (!group) {
        if (groups.size >= this.#namesPerRead) continue;
        groups.set(cursor.name, [cursor]);
      } else if (group[0].sharesPlace(cursor)) {
        group.push(cursor);
      } else {
        continue;
      }
      this.#due.delete(cursor);
    }
    return [...groups.values()];
  }

  async #read(session: Session, groups: C[][]): Promise<void> {
    if (groups.length === 0) return;
    const entries = Math.min(this.#entriesPerRead, Math.ceil(REPLY_ROWS / groups.length));
    try {
      const answers = await this.#source.read(session, groups, entries, this.#failures);
      await this.#distribute(answers, groups);
    } catch (error) {
      if (!isPermanent(error) || !this.#source.mayBeOneCursors(error)) throw error;
      if (groups.length === 1) for (const cursor of groups[0]) this.#fail(cursor, error);
      else for (const half of halves(groups)) await this.#read(session, half);
    }
  }

  /** Hand a read's answers to the cursors that it was made for. */
  async #distribute(answers: Answer[], groups: C[][]): Promise<void> {
    const size = answers.filter(Array.isArray).reduce((sum, rows) => sum + sizeOf(rows), 0);
    const dropped = this.#readAhead.makeRoom(size);
    const entries = dropped ? Math.ceil(this.#entriesPerRead / 2) : this.#entriesPerRead + 1;
    this.#entriesPerRead = Math.min(entries, this.#options.batch);

    const owed: C[][] = [];
    let served = 0;
    for (const [index, group] of groups.entries()) {
      const answer = answers[index];
      if (answer === "idle") {
        for (const cursor of group) cursor.onIdle?.();
      } else if (answer === "owed") {
        owed.push(group);
      } else if (answer === "moved") {
        for (const cursor of group) if (cursor.request) this.#due.add(cursor);
      } else if (!Array.isArray(answer)) {
        for (const cursor of group) this.#fail(cursor, answer);
      } else {
        const batch = this.#readAhead.add(answer, group.length);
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
  #requeue(owed: C[][], asked: number): void {
    this.#namesPerRead = 2 * (owed.length > 0 ? asked - owed.length + 8 : this.#namesPerRead);
    if (owed.length === 0) return;
    this.#due = new Set([...owed.flat().filter((cursor) => cursor.request), ...this.#due]);
  }
}

function halves<T>(items: T[]): T[][] {
  return [items.slice(0, items.length >> 1), items.slice(items.length >> 1)];
}
