/*
 * Runs a read model over a prefix of a feed.
 *
 * Each batch is one transaction: a claim, which locks the consumer's checkpoint, the
 * handler, and a seek past the batch.  So its effects happen once, and the lock is all
 * that keeps other processes standing by.  It goes with the connection, or at the
 * server's timeouts that limits.ts sets, so there is no lease to extend.
 */
import type pg from "pg";
import type { Database } from "../database/database.js";
import { explainMissingFeed, fieldsOf, isPermanent, StreamError } from "../errors.js";
import { checkName, checkOptions, checkText, MAX_COUNT } from "../input/checks.js";
import type { Milliseconds } from "../input/duration.js";
import type { FeedEntry } from "../read/entry.js";
import { abortable, backoff, Condition, pause, within } from "../timing.js";
import type { Attempt, Failure, HandlerContext, HandlerTransactions } from "./context.js";
import { FeedConsumer } from "./feed-consumer.js";
import { HandlerCalls } from "./handler-call.js";
import { libraryTransactions } from "./library-transaction.js";
import { SETTINGS_SQL } from "./limits.js";
import { GiveUp, type ProjectSettings, RetryLater, STOP_OPTIONS } from "./options.js";
import { OwnTransactions } from "./own-transaction.js";

export const PROJECT = "run projection";

const WAIT_MS = 5000;
/** No wait ends when another process has caught up, so a drain looks this often. */
const DRAIN_POLL_MS = 50;
/** The time for rolling back, after the grace period of a stop. */
const ROLLBACK_MS = 1500;

const defaultRetryInMs = (attempt: number) => Math.min(100 * 2 ** (attempt - 1), 30_000);

type Handler = (entries: FeedEntry[], context: object) => unknown;

export class Projection {
  /** Resolves when the consumer exists. */
  readonly ready: Promise<void>;
  /** Resolves after stop.  Rejects if the projection cannot go on, as when the feed is dropped. */
  readonly done: Promise<void>;
  #name: string;
  #settings: ProjectSettings;
  #handler: Handler;
  #context: HandlerContext;
  #pools: { handlers: pg.Pool; control: pg.Pool; waits: pg.Pool };
  #stopping = new AbortController();
  #error: unknown;
  #calls: HandlerCalls | undefined;
  /** For a consumer that this projection has created, the end of what was there by then. */
  #firstHead = 0;
  /** The most entries for the next batch.  It falls when a batch runs out of time. */
  #batch: number;
  /** The handler's failures in a row. */
  #attempts = 0;
  /** Whether a batch that has failed, or was put off, is waiting for its next try. */
  #backingOff = false;
  /** Whether the last claim found nothing. */
  #idle = false;
  #changed = new Condition();
  #consumer: FeedConsumer | undefined;

  /** Use Streams.project. */
  constructor(database: Database, name: string, settings: ProjectSettings, handler: Handler) {
    this.#name = name;
    this.#settings = settings;
    this.#handler = handler;
    this.#batch = settings.batch;
    this.#pools = {
      handlers: database.poolForHandlers(1),
      control: database.pool(1),
      waits: database.pool(1),
    };
    this.#context = { database, settings, control: this.#pools.control, halt: this.#fail };
    const prepared = this.#repeat(() => this.#prepare());
    this.ready = prepared.then(() => {
      if (this.#error) throw this.#error;
    });
    this.done = prepared.then(() => this.#run());
    // A caller that awaits neither promise still hears of an error, from onError.
    this.ready.catch(() => {});
    this.done.catch(() => {});
  }

  /** Resolves once all that can be read is applied, by any process, or a retry lies ahead. */
  async drain(): Promise<void> {
    const { database, control } = this.#context;
    const { signal } = this.#stopping;
    await this.#repeat(async () => {
      while (!this.#idle && !this.#backingOff && !signal.aborted) await this.#changed.wait();
      const consumer = this.#consumer;
      if (!consumer || this.#backingOff || signal.aborted) return true;
      if (await database.use(control, (client) => consumer.isCaughtUp(client))) return true;
      await within(DRAIN_POLL_MS, this.#changed.wait());
      return false;
    });
    if (this.#error) throw this.#error;
  }

  /** Let a running handler finish for so long, then abort it and roll its batch back. */
  async stop(options?: { graceMs?: Milliseconds }): Promise<void> {
    const { graceMs = 10_000 } = checkOptions("stop", options, STOP_OPTIONS);
    this.#halt();
    if (await within(graceMs, this.done)) return;
    this.#calls?.interrupt("the projection is stopping");
    await within(ROLLBACK_MS, this.done);
  }

  #halt(): void {
    this.#stopping.abort();
    this.#changed.wakeAll();
  }

  #onError(error: unknown, entries?: FeedEntry[]): void {
    const where = entries?.length ? ` from feedSeq ${entries[0].feedSeq}` : "";
    const what = `pg-streams: projection ${JSON.stringify(this.#name)} failed${where}:`;
    try {
      if (this.#settings.onError) this.#settings.onError(error, entries);
      else console.error(what, error);
    } catch {
      // A report that fails must not keep the batch from being tried again.
    }
  }

  /** End the projection with an error. */
  #fail = (error: unknown): void => {
    if (this.#stopping.signal.aborted) return;
    this.#error = error;
    this.#halt();
    this.#onError(error);
  };

  /** Run a step until it gives true, or the projection ends.  A permanent error ends that. */
  async #repeat(step: () => Promise<boolean>): Promise<void> {
    const { signal } = this.#stopping;
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (await step()) return;
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        if (!isPermanent(error)) this.#context.database.report(error);
        else this.#fail(new StreamError(this.#name, explainMissingFeed(fieldsOf(error)), PROJECT));
        await pause(backoff(++failures), signal);
      }
    }
  }

  async #prepare(): Promise<boolean> {
    const { database, control } = this.#context;
    const [name, prefix] = [checkName(this.#name), checkText(this.#settings.prefix, "prefix")];
    await database.use(control, async (client) => {
      const consumer = new FeedConsumer(database, await database.schema(client), name, prefix);
      this.#firstHead = await consumer.ensure(client);
      this.#consumer = consumer;
    });
    return true;
  }

  async #run(): Promise<void> {
    const consumer = this.#consumer;
    if (consumer) await this.#repeat(() => this.#turn(consumer).then(() => false));
    for (const pool of Object.values(this.#pools)) this.#context.database.endPool(pool);
    if (this.#error) throw this.#error;
  }

  /** Apply one batch, and then wait for as long as its outcome asks for. */
  async #turn(consumer: FeedConsumer): Promise<void> {
    const { signal } = this.#stopping;
    this.#idle = false;
    const { entries, failure } = await this.#apply(consumer);
    if (failure) return this.#backOff(failure, entries);
    if (entries.length > 0) {
      this.#attempts = 0;
      const wasFull = entries.length === this.#batch;
      this.#batch = Math.min(Math.ceil(this.#batch * 1.125), this.#settings.batch);
      if (wasFull) return;
    }
    this.#idle = true;
    this.#changed.wakeAll();
    // Even an empty claim locks a row, and so writes to the WAL.  A wait writes nothing.
    for (let ready = false; !ready && !signal.aborted; ) {
      ready = await this.#context.database.use(this.#pools.waits, (client) =>
        abortable(consumer.wait(client, WAIT_MS), signal),
      );
    }
  }

  async #backOff({ error, timedOut }: Failure, entries: FeedEntry[]): Promise<void> {
    if (error instanceof GiveUp) return this.#fail(error);
    if (timedOut) this.#batch = Math.max(Math.ceil(entries.length / 2), 1);
    let ms = error instanceof RetryLater ? error.delayMs : this.#count(error, entries);
    this.#backingOff = true;
    this.#changed.wakeAll();
    // A delay may be longer than a timer can count.
    for (; ms > 0 && !this.#stopping.signal.aborted; ms -= MAX_COUNT) {
      await pause(Math.min(ms, MAX_COUNT), this.#stopping.signal);
    }
    this.#backingOff = false;
  }

  /** Report a failure, and return the pause before the next attempt. */
  #count(error: unknown, entries: FeedEntry[]): number {
    this.#attempts++;
    this.#onError(error, entries);
    try {
      return (this.#settings.retryInMs ?? defaultRetryInMs)(this.#attempts);
    } catch (mistake) {
      this.#onError(mistake, entries);
      return defaultRetryInMs(this.#attempts);
    }
  }

  /** Claim, handle and seek in one transaction.  Throws an interruption. */
  async #apply(consumer: FeedConsumer): Promise<{ entries: FeedEntry[]; failure?: Failure }> {
    const { timeLimitMs, transaction } = this.#settings;
    const calls = new HandlerCalls(timeLimitMs);
    let entries: FeedEntry[] = [];
    const attempt: Attempt = {
      claim: async (select) => {
        if (this.#stopping.signal.aborted) return false;
        entries = await consumer.claim(select, this.#batch);
        // The handler may change the entries, so the seek is made ready now.
        attempt.ack = consumer.seek(entries.at(-1)?.feedSeq ?? 0);
        return entries.length > 0;
      },
      handle: async (handle) => {
        const news = entries.filter(
          (row) => row.kind !== "removed" || row.feedSeq > this.#firstHead,
        );
        if (news.length === 0) return undefined;
        const tx = transaction ? handle : undefined;
        return calls.call((context) => this.#handler(news, context), tx);
      },
      ack: consumer.seek(0),
      signal: calls.interrupted,
    };
    this.#calls = calls;
    const transactions = await this.#openTransactions(calls);
    try {
      const failure = await transactions.run(attempt);
      transactions.end(false);
      return { entries, failure };
    } catch (error) {
      transactions.end(true);
      throw error;
    } finally {
      calls.transactionEnded();
    }
  }

  /** Without a transaction for the handler, the claim still needs one of ours. */
  async #openTransactions(calls: HandlerCalls): Promise<HandlerTransactions> {
    const { database } = this.#context;
    const { transaction } = this.#settings;
    const { signal } = this.#stopping;
    if (typeof transaction === "function") return libraryTransactions(this.#context, transaction);
    // The application may keep its own pool full, which must not hold up a stop.
    const client = await database.connect(this.#pools.handlers, signal);
    const transactions = new OwnTransactions(this.#context, client);
    try {
      const [[settings]] = await abortable(database.query(client, SETTINGS_SQL), signal);
      transactions.start(settings, () => calls.interrupt("the connection is silent"));
      return transactions;
    } catch (error) {
      transactions.end(true);
      throw error;
    }
  }
}
