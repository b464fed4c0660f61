/*
 * Runs a group's handlers.
 *
 * There is a slot for each handler that may run at once.  A slot takes its
 * connection first and claims afterwards, so nothing is claimed that cannot
 * start.  Slots that find nothing sleep, and one waiting call wakes one of them;
 * a slot that finds work wakes the next.
 */
import { setMaxListeners } from "node:events";
import type pg from "pg";
import type { Database } from "../database/database.js";
import { fieldsOf, isPermanent, StreamError } from "../errors.js";
import { checkName, checkOptions, checkText } from "../input/checks.js";
import type { Milliseconds } from "../input/duration.js";
import { abortable, backoff, Condition, pause, within } from "../timing.js";
import { Claim } from "./claim.js";
import type { WorkerContext } from "./context.js";
import { type ClaimedEntry, Group } from "./group.js";
import { libraryTransactions } from "./library-transaction.js";
import { STOP_OPTIONS, type WorkSettings } from "./options.js";
import { OwnTransactions } from "./own-transaction.js";

/** When entries are handled singly, a claim has so many of one stream, to spread its cost. */
const ENTRIES_PER_CLAIM = 16;
const WAIT_MS = 5000;
/** The time for handing claims back, after the grace period of a stop. */
const RELEASE_MS = 1500;

/**
 * Clients with a worker that has a suspect claim.  Their other workers hand theirs
 * back for a moment, since only the expiry of a suspect claim is counted.
 */
const withSuspect = new WeakSet<Database>();
const SUSPECT_TURN_MS = 200;

export class Worker {
  /** Resolves when the group exists with the options given. */
  readonly ready: Promise<void>;
  /** Resolves after stop.  Rejects if the worker cannot go on, as when the group is dropped. */
  readonly done: Promise<void>;
  #database: Database;
  #name: string;
  #settings: WorkSettings;
  #pools: { handlers: pg.Pool; control: pg.Pool; leases: pg.Pool; waits: pg.Pool };
  #stopping = new AbortController();
  #error: unknown;
  #claims = new Set<Claim>();
  /** The number of slots that are claiming or working. */
  #busy = 0;
  /** Whether a suspect claim is running, or waiting to. */
  #alone = false;
  #changed = new Condition();
  #idle = new Condition();
  #waiting = false;
  /** Goes up when a claim ends, which may have made work, and at each call of drain. */
  #generation = 0;
  /** The last generation in which a claim began that found nothing. */
  #emptyAt = -1;

  /** Use Streams.work. */
  constructor(
    database: Database,
    name: string,
    settings: WorkSettings,
    handler: WorkerContext["handler"],
  ) {
    const { concurrency } = settings;
    setMaxListeners(0, this.#stopping.signal);
    this.#database = database;
    this.#name = name;
    this.#settings = settings;
    this.#pools = {
      handlers: database.poolForHandlers(concurrency),
      control: database.pool(Math.min(concurrency, 4)),
      leases: database.pool(Math.min(concurrency, 2), { min: 1 }),
      waits: database.pool(1),
    };
    const prepared = this.#prepare(handler);
    this.ready = prepared.then(() => {
      if (this.#error) throw this.#error;
    });
    this.done = prepared.then((context) => this.#run(context));
    // A caller that awaits neither promise still hears of an error, from onError.
    this.ready.catch(() => {});
    this.done.catch(() => {});
  }

  /** Resolves once nothing is ready and no handler is running.  Retries that lie ahead do not count. */
  async drain(): Promise<void> {
    this.#generation++;
    while (
      !this.#stopping.signal.aborted &&
      (this.#busy > 0 || this.#emptyAt !== this.#generation)
    ) {
      if (this.#busy === 0) this.#idle.wakeOne();
      await this.#changed.wait();
    }
    if (this.#error) throw this.#error;
  }

  /** Let running handlers finish for so long, then abort them.  The rest goes back uncounted. */
  async stop(options?: { graceMs?: Milliseconds }): Promise<void> {
    const { graceMs = 10_000 } = checkOptions("stop", options, STOP_OPTIONS);
    this.#halt();
    if (await within(graceMs, this.done)) return;
    for (const claim of this.#claims) claim.abort("the worker is stopping");
    await within(RELEASE_MS, this.done);
  }

  #halt(): void {
    this.#stopping.abort();
    this.#stopClaims();
    this.#idle.wakeAll();
    this.#changed.wakeAll();
  }

  #stopClaims = (): void => {
    for (const claim of this.#claims) claim.stop();
  };

  #onError = (error: unknown, entry?: ClaimedEntry): void => {
    const where = entry ? ` at seq ${entry.seq} of ${JSON.stringify(entry.stream)}` : "";
    try {
      if (this.#settings.onError) this.#settings.onError(error, entry);
      else console.error(`pg-streams: group ${JSON.stringify(this.#name)} failed${where}:`, error);
    } catch {
      // A report that fails must not keep the failure from being counted.
    }
  };

  /** End the worker with an error. */
  #fail = (error: unknown): void => {
    if (this.#stopping.signal.aborted) return;
    this.#error = error;
    this.#halt();
    this.#onError(error);
  };

  /** End the worker after a permanent error, and pause after any other. */
  async #recover(error: unknown, failures: number): Promise<void> {
    if (this.#stopping.signal.aborted) return;
    if (isPermanent(error)) {
      this.#fail(new StreamError(this.#name, fieldsOf(error), "work on group"));
    } else {
      this.#database.report(error);
      await pause(backoff(failures), this.#stopping.signal);
    }
  }

  /** Set the group up.  Gives nothing if the worker has ended first. */
  async #prepare(handler: WorkerContext["handler"]): Promise<WorkerContext | undefined> {
    const [database, settings] = [this.#database, this.#settings];
    const { control, leases } = this.#pools;
    const callbacks = {
      handler,
      onError: this.#onError,
      halt: this.#fail,
      stopClaims: this.#stopClaims,
    };
    for (let failures = 1; !this.#stopping.signal.aborted; failures++) {
      try {
        checkName(this.#name);
        checkText(settings.prefix ?? "", "prefix");
        checkText(settings.deadLetters ?? "", "deadLetters");
        // This opens a connection for leases before handlers can use up what the server allows.
        return await database.use(leases, async (client) => {
          const group = new Group(database, await database.schema(client), this.#name);
          await group.ensure(client, settings);
          return { database, group, settings, control, leases, ...callbacks };
        });
      } catch (error) {
        await this.#recover(error, failures);
      }
    }
    return undefined;
  }

  async #run(context: WorkerContext | undefined): Promise<void> {
    if (context) {
      const { concurrency: length } = this.#settings;
      await Promise.all(Array.from({ length }, (_, n) => this.#runSlot(context, n > 0)));
    }
    for (const pool of Object.values(this.#pools)) this.#database.endPool(pool);
    if (this.#error) throw this.#error;
  }

  async #runSlot(context: WorkerContext, idle: boolean): Promise<void> {
    const { signal } = this.#stopping;
    for (let failures = 0; !signal.aborted; ) {
      if (idle) await this.#idle.wait();
      while (this.#alone && !signal.aborted) await this.#changed.wait();
      if (signal.aborted) return;
      try {
        const generation = this.#generation;
        // If anything has changed since an empty claim began, another is needed to be sure.
        idle = !(await this.#turn(context)) && generation === this.#generation;
        failures = 0;
        if (idle && !this.#waiting && !signal.aborted) this.#waitForWork(context.group);
      } catch (error) {
        idle = false;
        await this.#recover(error, ++failures);
      }
    }
  }

  /** Claim and work.  Returns whether there was any. */
  async #turn(context: WorkerContext): Promise<boolean> {
    const generation = this.#generation;
    this.#busy++;
    try {
      const claim = await this.#claim(context);
      if (claim) await this.#work(claim);
      else this.#emptyAt = Math.max(this.#emptyAt, generation);
      return claim !== undefined;
    } finally {
      this.#busy--;
      this.#changed.wakeAll();
    }
  }

  async #claim(context: WorkerContext): Promise<Claim | undefined> {
    const { batch, transaction, leaseMs } = this.#settings;
    const { signal } = this.#stopping;
    const ask = async (client: pg.PoolClient) => {
      if (signal.aborted) return undefined;
      return context.group.claim(client, batch ?? ENTRIES_PER_CLAIM, batch ? null : 1, leaseMs);
    };
    if (transaction !== true) {
      const claimed = await this.#database.use(context.control, ask);
      const transactions = transaction ? libraryTransactions(context, transaction) : undefined;
      return claimed && new Claim(context, claimed, transactions);
    }
    // The application may keep its own pool full, which must not hold up a stop.
    const client = await this.#database.connect(this.#pools.handlers, signal);
    const transactions = new OwnTransactions(context, client);
    const claimed = await ask(client).catch((error) => {
      transactions.end(true);
      throw error;
    });
    if (!claimed) return void transactions.end(false);
    const claim = new Claim(context, claimed, transactions);
    transactions.start(claimed.settings, () => claim.abort("the connection is silent"));
    return claim;
  }

  /** Run a claim.  A suspect one runs with no other beside it. */
  async #work(claim: Claim): Promise<void> {
    const alone = claim.suspect && !withSuspect.has(this.#database);
    // What cannot run now goes back: if it waited here, a crash would expire it too.
    if (this.#stopping.signal.aborted || this.#alone) claim.stop();
    else if (claim.suspect && !alone) claim.stop(SUSPECT_TURN_MS);
    if (alone) this.#stopClaims();
    this.#claims.add(claim);
    if (alone) {
      this.#alone = true;
      withSuspect.add(this.#database);
      while (this.#claims.size > 1) await this.#changed.wait();
    } else {
      this.#idle.wakeOne();
    }
    await claim.run();
    if (alone) {
      this.#alone = false;
      withSuspect.delete(this.#database);
    }
    this.#claims.delete(claim);
    this.#generation++;
  }

  /** Wait in SQL, and then wake a slot.  A wait that times out does so too, in case of a miss. */
  async #waitForWork(group: Group): Promise<void> {
    const { signal } = this.#stopping;
    this.#waiting = true;
    try {
      await this.#database.use(this.#pools.waits, (client) =>
        abortable(group.wait(client, WAIT_MS), signal),
      );
    } catch (error) {
      await this.#recover(error, 5);
    }
    this.#waiting = false;
    this.#idle.wakeOne();
  }
}
