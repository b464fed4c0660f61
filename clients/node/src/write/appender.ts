/*
 * Turns many appends into few calls.
 *
 * Each stream has a queue of entries.  Whenever a connection is free, the queues
 * that are ready go out together in one stream_append_many.  A queue is in at
 * most one call, and keeps its entries until they are answered, which keeps them
 * in order.  Every entry has a key, so sending it again does no harm, even while
 * an earlier try is still running.
 *
 * Calls never wait for a transaction: a queue whose stream is locked backs off,
 * and the others go on.  The calls are bounded in bytes, and what finds no room
 * in them waits for as long as they are being answered.
 */
import { randomBytes } from "node:crypto";
import type pg from "pg";
import { type Database, outOfTime, tightenSql } from "../database/database.js";
import {
  type ErrorFields,
  isFromServer,
  isPermanent,
  PermanentError,
  StreamError,
} from "../errors.js";
import type { Payload } from "../input/payload.js";
import { backoff, Condition, pause } from "../timing.js";

export interface EntryOptions {
  /** Makes the append safe to repeat across calls.  Default: a unique one. */
  key?: string;
  /** Append only if this is the stream's last seq. */
  expectedSeq?: number;
  /** Append only if the name still belongs to this stream. */
  streamId?: number;
}

export interface AppenderOptions {
  deadlineMs: number;
  maxQueueBytes: number;
  maxBacklogBytes: number;
}

interface Item {
  queue: Queue;
  payload: Payload;
  key: string;
  hasCallersKey: boolean;
  expectedSeq: number | undefined;
  streamId: number | undefined;
  /** Entries with the same producer are refused together, so that its text has no gap. */
  producer: object | undefined;
  /** Set if this is no entry, but the place in the queue of another kind of write. */
  task: (() => Promise<void>) | undefined;
  size: number;
  queuedAt: number;
  /** Set when the entry is first sent. */
  deadline: number | undefined;
  /** The number of calls with this entry whose answer has not come, or never came. */
  unanswered: number;
  resolve: (seq: number) => void;
  reject: (error: unknown) => void;
}

interface Queue {
  stream: string;
  items: Item[];
  /** The number of tries in a row that found the stream locked by a transaction. */
  lockedTries: number;
  /**
   * The most entries for the next call.  The server writes nothing behind a refused
   * entry, so after a refusal this starts at 1 and doubles.  Otherwise a queue of
   * many refusals would be sent whole for each of them.
   */
  window: number;
}

export const APPEND = "append to stream";

/** While one call waits for the disk, another is being run, and a third filled or answered. */
const CALLS = 3;
/** Enough to spread the cost of a commit.  More is quicker in several calls, side by side. */
const CALL_ENTRIES = 512;
/** With fewer streams than this to carry, the last call would add a flush and gain nothing. */
const FEW_STREAMS = 128;
/** The bytes of memory that a queued entry takes beside its payload. */
const OVERHEAD = 512;
const SWEEP_MS = 100;

/** stream_append_many gives only the SQLSTATE of a refusal. */
const REASONS: Record<string, string> = {
  ST001: "it is closed",
  ST002: "it is not at the expected seq",
  ST004: "it was deleted",
  ST005: "the key was used with other data",
  22023: "the name or the key is empty, is over 255 bytes or holds a control character",
  42501: "permission denied",
  54000: "the entry is larger than streams.max_entry_size",
  "55P03": "another transaction holds the stream",
};

/** Refusals that hold for any new entry of the stream, and not for one entry alone. */
const ABOUT_THE_STREAM = /^(ST001|ST004|42501)$/;

/** Whether one value may have failed a whole call, as in an encoding or an index of the user's. */
function isCausedByAValue(error: unknown): boolean {
  // A bad setting among the startup parameters has such a SQLSTATE too, but ends the session.
  return isFromServer(error) && /^(22|23|54|P0)/.test(error.code) && error.severity !== "FATAL";
}

/** An array parameter, or null if it would hold nothing else. */
function column<T>(items: Item[], pick: (item: Item) => T | undefined): (T | undefined)[] | null {
  return items.some((item) => pick(item) !== undefined) ? items.map(pick) : null;
}

/** The same for text, as a literal.  pg would build it piece by piece, at three times the cost. */
function textColumn(items: Item[], pick: (item: Item) => string | undefined) {
  const texts = column(items, pick);
  if (!texts || texts.includes(undefined)) return texts;
  const all = texts.join("");
  const isPlain = !all.includes('"') && !all.includes("\\");
  const escaped = isPlain ? texts : texts.map((text = "") => text.replace(/["\\]/g, "\\$&"));
  return `{"${escaped.join('","')}"}`;
}

export class Appender {
  #database: Database;
  #pool: pg.Pool;
  #options: AppenderOptions;
  #keyPrefix = randomBytes(12).toString("base64url");
  /** Keys of one length ascend, which makes them cheapest for the server's index. */
  #keys = 36 ** 5;
  /** Every queue that is ready, in a call, running a task or backing off. */
  #queues = new Map<string, Queue>();
  #ready = new Set<Queue>();
  /** The size of all items in all queues. */
  #backlog = 0;
  #calls = 0;
  #scheduled = false;
  #failures = 0;
  #lastError: unknown;
  #answeredAt = 0;
  #sweeper: NodeJS.Timeout | undefined;
  #emptied = new Condition();

  constructor(database: Database, options: AppenderOptions) {
    this.#database = database;
    this.#pool = database.pool(CALLS);
    this.#options = options;
    database.closed.addEventListener("abort", () => {
      for (const queue of this.#queues.values()) this.#giveUp(queue, "the client was closed");
    });
  }

  /** A key that no other append of any client has. */
  newKey(): string {
    return this.#keyPrefix + (this.#keys++).toString(36);
  }

  /** Queue an entry, and give its seq.  Throws at once if the backlog is full. */
  append(stream: string, payload: Payload, options: EntryOptions, producer?: object) {
    const size = Buffer.byteLength(payload) + OVERHEAD;
    return this.#enqueue(stream, payload, size, options, producer, undefined);
  }

  /** Run another write after the stream's queued entries, and before later ones. */
  inTurn<T>(stream: string, size: number, write: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const task = () => write().then(resolve, reject);
      this.#enqueue(stream, "", size + OVERHEAD, {}, undefined, task).catch(reject);
    });
  }

  async flush(): Promise<void> {
    if (this.#queues.size > 0) await this.#emptied.wait();
  }

  #enqueue(
    stream: string,
    payload: Payload,
    size: number,
    options: EntryOptions,
    producer: Item["producer"],
    task: Item["task"],
  ): Promise<number> {
    if (this.#backlog > 0 && this.#backlog + size > this.#options.maxBacklogBytes) {
      const message = "the appends that are waiting fill maxBacklogBytes; await them";
      throw new StreamError(stream, { code: "53400", message }, APPEND);
    }
    this.#backlog += size;
    return new Promise((resolve, reject) => {
      const existing = this.#queues.get(stream);
      const queue = existing ?? { stream, items: [], lockedTries: 0, window: Infinity };
      queue.items.push({
        queue,
        payload,
        key: options.key ?? this.newKey(),
        hasCallersKey: options.key !== undefined,
        expectedSeq: options.expectedSeq,
        streamId: options.streamId,
        producer,
        task,
        size,
        queuedAt: performance.now(),
        deadline: undefined,
        unanswered: 0,
        resolve,
        reject,
      });
      if (existing) return;
      this.#queues.set(stream, queue);
      this.#sweeper ??= setInterval(() => this.#sweep(), SWEEP_MS).unref();
      this.#resume(queue);
    });
  }

  /** Decide what comes next for a queue that is in no call. */
  #resume(queue: Queue): void {
    if (queue.items.length === 0) {
      this.#queues.delete(queue.stream);
      if (this.#queues.size === 0) this.#emptied.wakeAll();
    } else if (queue.items[0].task) {
      this.#runTask(queue);
    } else {
      this.#ready.add(queue);
      this.#schedule();
    }
  }

  async #runTask(queue: Queue): Promise<void> {
    const [{ task, size }] = queue.items.splice(0, 1);
    await task?.();
    this.#backlog -= size;
    this.#resume(queue);
  }

  /** Send at the end of this turn of the event loop, with whatever else the turn brings. */
  #schedule(): void {
    if (this.#scheduled || !this.#mayCall) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#mayCall) this.#call();
    });
  }

  get #mayCall(): boolean {
    return this.#calls < CALLS && this.#ready.size >= (this.#calls < CALLS - 1 ? 1 : FEW_STREAMS);
  }

  async #call(): Promise<void> {
    const { queues, items } = this.#take();
    this.#calls++;
    try {
      await this.#send(items);
      this.#failures = 0;
    } catch (error) {
      this.#lastError = error;
      this.#database.report(error);
      await pause(backoff(++this.#failures), this.#database.closed);
    }
    this.#calls--;
    for (const queue of queues) {
      if (queue.lockedTries > 0 && queue.items.length > 0) this.#backOff(queue);
      else this.#resume(queue);
    }
    this.#schedule();
  }

  async #backOff(queue: Queue): Promise<void> {
    await pause(backoff(Math.min(queue.lockedTries, 5)) / 2, this.#database.closed);
    this.#resume(queue);
  }

  /** Fill a call.  What does not fit waits in its queue, which goes to the back. */
  #take(): { queues: Queue[]; items: Item[] } {
    const queues: Queue[] = [];
    const items: Item[] = [];
    let room = this.#options.maxQueueBytes / CALLS;
    // A call that took more than its share of the streams would leave another with none.
    const share = Math.max(this.#queues.size / CALLS, 2 * FEW_STREAMS);
    for (const queue of this.#ready) {
      if (room <= 0 || items.length >= CALL_ENTRIES || queues.length >= share) break;
      this.#ready.delete(queue);
      queues.push(queue);
      const end = items.length + (queue.lockedTries > 0 ? 1 : queue.window);
      for (const item of queue.items) {
        if (room <= 0 || items.length === end || item.task) break;
        // Another streamId may mean another stream, to which a refusal would not apply.
        if (item.streamId !== queue.items[0].streamId) break;
        item.deadline = this.#deadlineOf(item);
        items.push(item);
        room -= item.size;
      }
    }
    return { queues, items };
  }

  /** Until an entry is sent, each answer from the database restarts its time. */
  #deadlineOf({ deadline, queuedAt }: Item): number {
    return deadline ?? Math.max(queuedAt, this.#answeredAt) + this.#options.deadlineMs;
  }

  /**
   * Send entries, and answer their callers.  If one value fails the whole call, the
   * halves are sent in turn until it is found.  Throws only what is worth another try.
   */
  async #send(items: Item[]): Promise<void> {
    if (items.length === 0) return;
    try {
      await this.#database.use(this.#pool, (client) => this.#sendOn(client, items));
    } catch (error) {
      if (!isPermanent(error)) throw error;
      if (!isCausedByAValue(error)) {
        // An error such as a refused login would meet all that is queued as well.
        const queues = new Set(items.map((item) => item.queue));
        for (const queue of queues) this.#refuse(queue, (item) => !item.task, error);
        return;
      }
      if (items.length === 1) return this.#refuse(items[0].queue, (i) => i === items[0], error);
      const half = items.length >> 1;
      await this.#send(items.slice(0, half));
      // The second half may go only for the queues in which nothing is left before it.
      const rest = items.slice(half);
      const first = rest.filter((item) => item.queue.items[0] === item);
      const open = new Set(first.map((item) => item.queue));
      const queued = new Set([...open].flatMap((queue) => queue.items));
      await this.#send(rest.filter((item) => queued.has(item)));
    }
  }

  async #sendOn(client: pg.PoolClient, items: Item[]): Promise<void> {
    const schema = this.#database.knownSchema ?? (await this.#database.schema(client));
    let answers: string;
    for (const item of items) item.unanswered++;
    try {
      // One value is much cheaper to parse than a row for each entry, but slower to plan.
      const columns =
        items.length === 1 ? "seq, error" : "string_agg(coalesce('!' || error, seq::text), ' ')";
      const [[answer, error]] = await this.#database.query(
        client,
        `SELECT ${columns} FROM ${schema}.stream_append_many($1, $2, $3, $4, $5, $6, false, true)`,
        [
          textColumn(items, (item) => item.queue.stream),
          textColumn(items, ({ payload }) => (typeof payload === "string" ? payload : undefined)),
          column(items, ({ payload }) => (typeof payload === "string" ? undefined : payload)),
          textColumn(items, (item) => item.key),
          column(items, (item) => item.expectedSeq),
          column(items, (item) => item.streamId),
        ],
      );
      answers = error ? `!${error}` : answer;
    } catch (error) {
      if (isPermanent(error)) for (const item of items) item.unanswered--;
      throw error;
    }
    for (const item of items) item.unanswered--;
    const conflicts = this.#settle(items, answers.split(" "));
    if (conflicts.length > 0) await this.#refuseConflicts(client, schema, conflicts);
  }

  /**
   * Answer the callers.  Each answer is a seq, or "!" and a SQLSTATE.  A queue's entries
   * are next to each other, the stored ones first.  Returns those refused with ST002,
   * which are left to the caller.
   */
  #settle(items: Item[], answers: string[]): Item[] {
    const conflicts: Item[] = [];
    this.#answeredAt = performance.now();
    this.#lastError = undefined;
    for (let index = 0; index < items.length; ) {
      const first = index;
      const { queue } = items[first];
      // The deadline may have emptied the queue during the call.
      const queued = queue.items[0] === items[first];
      for (; items[index]?.queue === queue && answers[index][0] !== "!"; index++) {
        items[index].resolve(Number(answers[index]));
        if (queued) this.#backlog -= items[index].size;
      }
      if (queued) queue.items.splice(0, index - first);
      const stored = index;
      while (items[index]?.queue === queue) index++;
      const code = stored < index ? answers[stored].slice(1) : undefined;
      queue.lockedTries = code === "55P03" ? queue.lockedTries + 1 : 0;
      if (code === undefined) queue.window *= 2;
      else if (code === "ST002") conflicts.push(items[stored]);
      else if (code !== "55P03") this.#refuseFirst(items.slice(stored, index), code);
    }
    return conflicts;
  }

  /** Refuse the first of a queue's unwritten entries, and those that would fare no better. */
  #refuseFirst([first, ...behind]: Item[], code: string, lastSeq?: number): void {
    // An entry with the caller's key may be stored already, even in a closed stream.
    const aboutStream = ABOUT_THE_STREAM.test(code);
    const alike = aboutStream ? behind.filter((item) => !item.hasCallersKey) : [];
    const refused = new Set([first, ...alike]);
    const message = REASONS[code] ?? `SQLSTATE ${code}`;
    this.#refuse(first.queue, (item) => refused.has(item), { code, message, lastSeq });
    first.queue.window = aboutStream ? 2 * refused.size : 1;
  }

  /** Refuse with ST002 and the last seq.  An empty batch tells it, and needs no read grant. */
  async #refuseConflicts(client: pg.PoolClient, schema: string, conflicts: Item[]): Promise<void> {
    let rows: string[][] = [];
    try {
      rows = await this.#database.query(
        client,
        `SELECT ${schema}.stream_append_batch(name, '{}'::text[])
           FROM ${tightenSql("lock_timeout", 50)}, unnest($1::text[]) AS name`,
        [conflicts.map((item) => item.queue.stream)],
      );
    } catch (error) {
      // After a transient error the entries are sent again.  Otherwise a stream has been closed.
      if (!isPermanent(error)) throw error;
    }
    conflicts.forEach((item, index) => {
      this.#refuseFirst([item], "ST002", rows[index] && Number(rows[index][0]));
    });
  }

  /** Take entries out of a queue and reject them, with all later ones of their producers. */
  #refuse(queue: Queue, isRefused: (item: Item) => boolean, cause: ErrorFields): void {
    const producers = new Set<object | undefined>();
    queue.items = queue.items.filter((item) => {
      if (!isRefused(item) && !producers.has(item.producer)) return true;
      if (item.producer) producers.add(item.producer);
      // A closed stream still knows its keys, so that answer covers earlier tries.
      const unknown = item.unanswered > 0 && cause.code !== "ST001";
      this.#backlog -= item.size;
      item.reject(new StreamError(queue.stream, cause, APPEND, unknown));
      return false;
    });
  }

  #giveUp(queue: Queue, message: string): void {
    for (const item of queue.items.splice(0)) {
      this.#backlog -= item.size;
      item.reject(new StreamError(queue.stream, { code: "08007", message }, APPEND, true));
    }
  }

  /** Give up the queues whose first entry has passed its deadline. */
  #sweep(): void {
    const now = performance.now();
    for (const queue of this.#queues.values()) {
      if (queue.items.length > 0 && this.#deadlineOf(queue.items[0]) < now) {
        const locked = queue.lockedTries > 0 && new PermanentError("55P03", REASONS["55P03"]);
        this.#giveUp(queue, outOfTime(this.#options.deadlineMs, locked || this.#lastError).message);
      }
    }
    if (this.#queues.size === 0) {
      clearInterval(this.#sweeper);
      this.#sweeper = undefined;
    }
  }
}
