/* The client.  It checks each call's arguments, and hands the call to the part that does it. */
import type pg from "pg";
import { Commands } from "./database/commands.js";
import { Database } from "./database/database.js";
import { configOf, isPool, type Target } from "./database/target.js";
import { checkTx, type Send, type Transaction } from "./database/tx.js";
import { fieldsOf, PermanentError, StreamError } from "./errors.js";
import * as check from "./input/checks.js";
import { checkInterval, checkMs, type Duration, type Milliseconds } from "./input/duration.js";
import { checkMoment } from "./input/moment.js";
import { checkJson, payloadOf } from "./input/payload.js";
import type { Start } from "./read/cursor.js";
import type { Entry, FeedEntry } from "./read/entry.js";
import type { SseOptions } from "./read/events.js";
import { Follower, type FollowOptions, textOf } from "./read/follower.js";
import * as lookups from "./read/lookups.js";
import type { Prefix, PrefixStart } from "./read/prefix-cursor.js";
import { newReaders, type Readers } from "./read/reader.js";
import { eventsResponse, type SseRequest, type SseResponse, sendEvents } from "./read/sse.js";
import { within } from "./timing.js";
import type { ClaimedEntry } from "./work/group.js";
import {
  type AnyTx,
  type ProjectOptions,
  projectSettingsOf,
  type TransactionFunction,
  type WorkOptions,
  workSettingsOf,
} from "./work/options.js";
import { PROJECT, Projection } from "./work/projection.js";
import { Worker } from "./work/worker.js";
import { APPEND, Appender, type EntryOptions } from "./write/appender.js";
import { cancel, commandOf, createForProducer } from "./write/lifecycle.js";
import { type ClientParts, type Output, Producer } from "./write/producer.js";
import * as statements from "./write/statements.js";

export interface StreamsOptions {
  /** The extension's schema.  Default: looked up. */
  schema?: string;
  /** Silence until a connection is replaced.  Default: 10 s. */
  timeoutMs?: Milliseconds;
  /** Time until a write is no longer retried.  Default: 60 s. */
  deadlineMs?: Milliseconds;
  /** Bytes of appends on their way to the server; further ones wait.  Default: 16 MB. */
  maxQueueBytes?: number;
  /** Bytes of appends that are unanswered; further ones are refused.  Default: 256 MB. */
  maxBacklogBytes?: number;
  /** Time between reads that no notification asked for.  Default: 5 s. */
  pollMs?: Milliseconds;
  /** Most entries held for one follower.  Default: 100. */
  batch?: number;
  /** Whether to LISTEN.  Default: except through a pooler. */
  listen?: boolean;
  /** Told of each error that will be retried.  Default: console.warn. */
  onRetry?: (error: unknown) => void;
}

export interface TxOption {
  /** Write in this transaction, with one statement that is neither retried nor committed. */
  tx?: Transaction;
}

export interface AppendOptions extends EntryOptions, TxOption {}

export type ScheduleOptions = TxOption & {
  /** Names the pending entry within its stream.  The same key again replaces that entry. */
  key?: string;
} & ({ at: Date | string; after?: undefined } | { after: Duration; at?: undefined });

/** The arguments of stream_create. */
export interface StreamSettings {
  ttl?: Duration | null;
  idleTimeout?: Duration | null;
  maxAge?: Duration | null;
  maxEntries?: number | null;
  /** Anything that JSON can hold. */
  metadata?: unknown;
}

export interface EndOptions extends TxOption {
  /** If the stream has ended with another status, let that stand instead of failing. */
  ifOpen?: boolean;
  streamId?: number;
}

export interface FeedOptions extends TxOption {
  /** How long readers are still told of an entry that was removed.  Default: 1 day. */
  keep?: Duration;
}

/** A handler's second argument.  It has a transaction or none, as the options say. */
interface Context<O> {
  tx: O extends { transaction: false }
    ? undefined
    : O extends { transaction: TransactionFunction<infer Tx> }
      ? unknown extends Tx
        ? AnyTx
        : Tx
      : pg.Client;
  signal: AbortSignal;
}

/** A worker's handler gets an entry or a batch, as the options say. */
export type Handler<O extends WorkOptions> = (
  work: O extends { batch: number } ? ClaimedEntry[] : ClaimedEntry,
  context: Context<O>,
) => unknown;

export type ProjectHandler<O extends ProjectOptions> = (
  entries: FeedEntry[],
  context: Context<O>,
) => unknown;

export const CLIENT_OPTIONS = {
  schema: check.checkString,
  timeoutMs: check.notNull(checkMs(1)),
  deadlineMs: check.notNull(checkMs(1)),
  maxQueueBytes: check.checkCount(1),
  maxBacklogBytes: check.checkCount(1, Number.MAX_SAFE_INTEGER),
  pollMs: check.notNull(checkMs(1)),
  batch: check.checkCount(1),
  listen: check.checkBoolean,
  onRetry: check.checkFunction,
};
const STREAM_SETTINGS = {
  ttl: checkInterval,
  idleTimeout: checkInterval,
  maxAge: checkInterval,
  maxEntries: check.checkCount(0, Number.MAX_SAFE_INTEGER),
  metadata: checkJson,
};
const TX = { tx: checkTx };
const STREAM_ID = { streamId: check.checkStreamId };
const APPEND_OPTIONS = { ...TX, key: check.checkText, expectedSeq: check.checkSeq, ...STREAM_ID };
const SCHEDULE_OPTIONS = { at: checkMoment, after: checkInterval, key: check.checkText, ...TX };
const CREATE_OPTIONS = { ...STREAM_SETTINGS, ...TX };
const FEED_OPTIONS = { keep: checkInterval, ...TX };
const END_OPTIONS = { ...TX, ifOpen: check.checkBoolean, ...STREAM_ID };
const READ_OPTIONS = {
  after: check.checkSeq,
  limit: check.checkCount(0, Number.MAX_SAFE_INTEGER),
  ...STREAM_ID,
};
const CLOSE_OPTIONS = { timeoutMs: check.notNull(checkMs(0)) };

const CLOSED = { message: "the client is closed" };
const CREATE = "create stream";

/** Run a call's checks.  A value that the server would refuse becomes a StreamError. */
function checking<T>(stream: string, action: string, checks: () => T): T {
  try {
    check.checkName(stream);
    return checks();
  } catch (error) {
    throw error instanceof PermanentError ? new StreamError(stream, error, action) : error;
  }
}

/** Make one per process.  It connects when first used. */
export class Streams {
  #parts: ClientParts;
  #readers: Readers;
  #producers = new Set<Producer>();
  #productions = new Set<Promise<unknown>>();
  #workers = new Set<Worker | Projection>();
  #closing: Promise<void> | undefined;
  /** Handlers may still write while the workers stop, so writes are refused later than closing. */
  #refusesWrites = false;

  constructor(target: Target = {}, options?: StreamsOptions) {
    const {
      schema,
      timeoutMs = 10_000,
      deadlineMs = 60_000,
      maxQueueBytes = 16 << 20,
      maxBacklogBytes = Math.max(256 << 20, maxQueueBytes),
      pollMs = 5000,
      batch = 100,
      listen,
      onRetry = (error: unknown) => console.warn(`pg-streams will retry: ${error}`),
    } = check.checkOptions("the client", options, CLIENT_OPTIONS);
    const config = configOf(target, Object.keys(CLIENT_OPTIONS));
    const userPool = isPool(target) ? target : undefined;
    const database = new Database({ config, userPool, schema, timeoutMs, onRetry });
    this.#readers = newReaders(database, { pollMs, batch, listen });
    this.#parts = {
      database,
      appender: new Appender(database, { deadlineMs, maxQueueBytes, maxBacklogBytes }),
      commands: new Commands(database, deadlineMs),
      reader: this.#readers.streams,
    };
  }

  /** Append a string as text, binary data as bytes, and anything else as JSON.  Gives the seq. */
  append(stream: string, data: unknown, options?: AppendOptions): Promise<number> {
    // This is no async function, which would cost each append two more promises.
    try {
      return checking(stream, APPEND, () => {
        const payload = payloadOf(data);
        const checked = check.checkOptions("append", options, APPEND_OPTIONS);
        if (this.#refusesWrites) return Promise.reject(new StreamError(stream, CLOSED, APPEND));
        if (!checked.tx) return this.#parts.appender.append(stream, payload, checked);
        const write = statements.append(stream, payload, checked);
        return this.#writeIn(checked.tx, stream, APPEND, write).then(Number);
      });
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Append all items or none, with consecutive seqs.  Gives the last seq. */
  async appendBatch(stream: string, items: unknown[], options?: AppendOptions): Promise<number> {
    const [payloads, { tx, ...entry }] = checking(stream, APPEND, () => {
      if (!Array.isArray(items)) throw check.wrongType("the items", "an array", items);
      const checked = check.checkOptions("appendBatch", options, APPEND_OPTIONS);
      return [Array.from(items, payloadOf), checked] as const;
    });
    if (!tx) entry.key ??= this.#parts.appender.newKey();
    const write = statements.appendBatch(stream, payloads, entry);
    const size = payloads.reduce((sum, payload) => sum + Buffer.byteLength(payload), 0);
    return Number(await this.#write(stream, APPEND, write, { tx, size }));
  }

  /** Have an entry appended at a moment, or after a duration.  Resolves once that is durable. */
  async schedule(stream: string, data: unknown, options: ScheduleOptions): Promise<void> {
    const action = "schedule an entry for stream";
    const [payload, { tx, key, ...due }] = checking(stream, action, () => {
      const checked = check.checkOptions("schedule", options, SCHEDULE_OPTIONS);
      if ((checked.at === undefined) === (checked.after === undefined)) {
        throw new TypeError("schedule takes exactly one of the options at and after");
      }
      return [payloadOf(data), checked] as const;
    });
    const write = statements.schedule(stream, payload, due, key);
    await this.#write(stream, action, write, { tx, size: Buffer.byteLength(payload), once: true });
  }

  /** Drop the pending entry with this key.  Gives true only if it will not be appended. */
  async unschedule(stream: string, key: string, options?: TxOption): Promise<boolean> {
    const action = "unschedule an entry of stream";
    const { tx } = checking(stream, action, () => {
      check.checkText(key, "the key");
      return check.checkOptions("unschedule", options, TX);
    });
    const write = statements.unschedule(stream, key);
    return (await this.#write(stream, action, write, { tx, once: true })) === "true";
  }

  /** Create a stream.  Gives false, and changes nothing, if it exists. */
  async create(stream: string, settings?: StreamSettings & TxOption): Promise<boolean> {
    const { tx, ...checked } = checking(stream, CREATE, () =>
      check.checkOptions("create", settings, CREATE_OPTIONS),
    );
    const write = statements.create(stream, checked);
    return (await this.#write(stream, CREATE, write, { tx, once: true })) === "true";
  }

  /** Close a stream with an end entry, and give that entry's seq. */
  async end(stream: string, status = "done", options?: EndOptions): Promise<number> {
    const action = "close stream";
    const { tx, ifOpen, streamId } = checking(stream, action, () => {
      check.checkText(status, "the status");
      return check.checkOptions("end", options, END_OPTIONS);
    });
    const write = statements.close(stream, status, ifOpen ?? false, streamId);
    return Number(await this.#write(stream, action, write, { tx }));
  }

  /** Delete a stream.  Gives whether there was one. */
  async delete(stream: string, options?: TxOption): Promise<boolean> {
    const action = "delete stream";
    const { tx } = checking(stream, action, () => check.checkOptions("delete", options, TX));
    const write = statements.remove(stream);
    return (await this.#write(stream, action, write, { tx, once: true })) === "true";
  }

  /** Give the entries under a prefix one order.  Gives false if a feed covers it already. */
  async createFeed(prefix: string, options?: FeedOptions): Promise<boolean> {
    const action = "create a feed for prefix";
    const { tx, keep } = checking(prefix, action, () =>
      check.checkOptions("createFeed", options, FEED_OPTIONS),
    );
    if (this.#refusesWrites) throw new StreamError(prefix, CLOSED, action);
    const write = statements.createFeed(prefix, keep);
    if (tx) return (await this.#writeIn(tx, prefix, action, write)) === "true";
    // It has to outwait the open appends under the prefix, and another try would meet new ones.
    const command = commandOf(write, { limitsLocks: false });
    return (await this.#parts.commands.writeOnce(prefix, action, command)) === "true";
  }

  /**
   * Run a write in the user's tx, or else in its turn among the stream's appends.
   * once is for a write that is not safe to repeat.
   */
  async #write(
    stream: string,
    action: string,
    write: statements.Write,
    { tx, size = 0, once = false }: { tx?: Send; size?: number; once?: boolean },
  ): Promise<string> {
    const { appender, commands } = this.#parts;
    if (this.#refusesWrites) throw new StreamError(stream, CLOSED, action);
    if (tx) return this.#writeIn(tx, stream, action, write);
    const method = once ? "writeOnce" : "write";
    return appender.inTurn(stream, size, () => commands[method](stream, action, commandOf(write)));
  }

  async #writeIn(tx: Send, stream: string, action: string, write: statements.Write) {
    const { commands, database } = this.#parts;
    try {
      const { text, values } = write(await commands.schema());
      return await tx({ text: `SELECT ${text}::text AS value`, values });
    } catch (error) {
      database.noteError(error);
      throw new StreamError(stream, fieldsOf(error), action);
    }
  }

  /**
   * Create a stream, let generate write it, and close it as "done", or as "failed" if generate
   * throws.  Gives the status that it has ended with, or null if the stream was there already.
   */
  produce(
    stream: string,
    settings: StreamSettings,
    generate: (out: Output) => unknown,
  ): Promise<string | null> {
    const production = this.#produce(stream, settings, generate).finally(() =>
      this.#productions.delete(production),
    );
    this.#productions.add(production);
    return production;
  }

  async #produce(stream: string, settings: StreamSettings, generate: (out: Output) => unknown) {
    const create = checking(stream, CREATE, () => {
      const checked = check.checkOptions("produce", settings, STREAM_SETTINGS);
      check.checkFunction(generate, "the last argument of produce");
      return createForProducer(stream, checked);
    });
    if (this.#closing) throw new StreamError(stream, CLOSED, CREATE);
    const created = await this.#parts.commands.writeOnce(stream, CREATE, create);
    if (!created) return null;
    const producer = new Producer(this.#parts, stream, created);
    if (this.#closing) producer.interrupt();
    this.#producers.add(producer);
    return producer.run(generate).finally(() => this.#producers.delete(producer));
  }

  /** Close a stream as "cancelled", unless it has ended.  This stops its producer, in any process. */
  async cancel(stream: string, options?: { streamId?: number }): Promise<void> {
    const action = "cancel stream";
    const { streamId } = checking(stream, action, () =>
      check.checkOptions("cancel", options, STREAM_ID),
    );
    await this.#parts.commands.write(stream, action, cancel(stream, streamId));
  }

  /** Look a stream up.  Gives null if it is missing. */
  async info(stream: string, options?: never): Promise<lookups.StreamInfo | null> {
    checking(stream, "look up stream", () => check.checkOptions("info", options, {}));
    return lookups.info(this.#parts.commands, stream);
  }

  /** Iterate over the streams whose names have this prefix, by name. */
  list(prefix = "", options?: never): AsyncGenerator<lookups.StreamInfo, void, void> {
    checking(prefix, "list streams under", () => check.checkOptions("list", options, {}));
    return lookups.list(this.#parts.commands, prefix);
  }

  /** Iterate over the entries that a stream has now, without waiting for more. */
  read(stream: string, options?: lookups.ReadOptions): AsyncGenerator<Entry, void, void> {
    const checked = checking(stream, "read stream", () =>
      check.checkOptions("read", options, READ_OPTIONS),
    );
    return lookups.read(this.#parts.commands, stream, checked);
  }

  /** Iterate over each entry after the start once, in order.  The end entry is the last. */
  follow(stream: string, start?: Start, options?: FollowOptions): AsyncGenerator<Entry, void, void>;
  /** Iterate over the rows of all streams under a prefix, in their feed's order, without end. */
  follow(
    prefix: Prefix,
    start?: PrefixStart,
    options?: Pick<FollowOptions, "signal">,
  ): AsyncGenerator<FeedEntry, void, void>;
  follow(target: unknown, start?: Start, options?: unknown): AsyncGenerator<Entry, void, void> {
    return new Follower(this.#readers, "follow", target, start, options);
  }

  /** Give all the text of a stream once it has ended, or fail if that would be only a part. */
  text(stream: string, options?: FollowOptions): Promise<string> {
    return textOf(this.#readers, stream, options);
  }

  /** Answer a request with a stream or a prefix as Server-Sent Events.  Resolves at its end. */
  sse(
    target: string | Prefix,
    request: SseRequest,
    response: SseResponse,
    options?: SseOptions,
  ): Promise<void> {
    return sendEvents(this.#readers, target, request, response, options);
  }

  /** Do as sse does, for frameworks that deal in the web's Request and Response. */
  sseResponse(target: string | Prefix, request: Request, options?: SseOptions): Promise<Response> {
    return eventsResponse(this.#readers, target, request, options);
  }

  /** Hand every entry under a prefix to the handler: in order per stream, streams in parallel. */
  work<const O extends WorkOptions>(group: string, options: O, handler: Handler<O>): Worker {
    check.checkString(group, "the group's name");
    const settings = workSettingsOf(options);
    const call = check.checkFunction(handler, "the handler");
    if (this.#closing) throw new StreamError(group, CLOSED, "work on group");
    return this.#adopt(new Worker(this.#parts.database, group, settings, call));
  }

  /** Run a read model: hand all rows under a prefix to the handler, in batches in feed order. */
  project<const O extends ProjectOptions>(
    name: string,
    options: O,
    handler: ProjectHandler<O>,
  ): Projection {
    check.checkString(name, "the projection's name");
    const settings = projectSettingsOf(options);
    const call = check.checkFunction(handler, "the handler");
    if (this.#closing) throw new StreamError(name, CLOSED, PROJECT);
    return this.#adopt(new Projection(this.#parts.database, name, settings, call));
  }

  /** Have close stop a worker or a projection, unless it has ended. */
  #adopt<W extends Worker | Projection>(worker: W): W {
    const forget = () => this.#workers.delete(worker);
    this.#workers.add(worker);
    worker.done.then(forget, forget);
    return worker;
  }

  /** Stop workers and producers, flush appends, and disconnect.  What is not done in time fails. */
  close(options?: { timeoutMs?: Milliseconds }): Promise<void> {
    const { timeoutMs = 10_000 } = check.checkOptions("close", options, CLOSE_OPTIONS);
    this.#closing ??= this.#close(timeoutMs);
    return this.#closing;
  }

  async #close(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    await within(timeoutMs, this.#finish(timeoutMs >> 1));
    this.#refusesWrites = true;
    for (const reader of Object.values(this.#readers)) reader.close();
    await this.#parts.database.close(deadline - performance.now());
  }

  async #finish(graceMs: number): Promise<void> {
    for (const producer of this.#producers) producer.interrupt();
    if (this.#workers.size > 0) {
      await Promise.all([...this.#workers].map((worker) => worker.stop({ graceMs })));
    }
    this.#refusesWrites = true;
    await Promise.allSettled([...this.#productions, this.#parts.appender.flush()]);
    await this.#parts.commands.flush();
  }
}
