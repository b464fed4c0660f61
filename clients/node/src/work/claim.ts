/*
 * Works off one claim.
 *
 * Each call of the handler ends in one of four ways.  It is acknowledged; it has
 * failed, which is counted; it is put off; or the claim is interrupted, by an
 * outage, a lost lease or a stop, and what is left goes back uncounted.
 */
import { inspect } from "node:util";
import { isPermanent, StreamError, sqlstateOf } from "../errors.js";
import { abortable, within } from "../timing.js";
import type { Attempt, Failure, HandlerTransactions, WorkerContext } from "./context.js";
import type { Claimed, ClaimedEntry } from "./group.js";
import { HandlerCalls } from "./handler-call.js";
import { Lease } from "./lease.js";
import { GiveUp, PauseGroup, RetryLater } from "./options.js";
import type { TxHandle } from "./tx-handle.js";

/** How long to try handing back a claim that can no longer be worked on. */
const RELEASE_MS = 1000;
/** The pause before entries come again after an error that they would only meet again. */
const AFTER_ERROR_MS = 1000;

/** Whatever was thrown, as text. */
function describe(error: unknown): string {
  try {
    return error instanceof Error || typeof error === "string" ? String(error) : inspect(error);
  } catch {
    return "an error that cannot be shown";
  }
}

export class Claim {
  readonly suspect: boolean;
  #context: WorkerContext;
  #id: string;
  #entries: ClaimedEntry[];
  #transactions: HandlerTransactions | undefined;
  #lease: Lease;
  #calls: HandlerCalls;
  #stopping = false;
  /** Whether the server has nothing left under this claim. */
  #finished = false;
  /** How long the entries that are released are to wait. */
  #putOffMs = 0;

  constructor(context: WorkerContext, claimed: Claimed, transactions?: HandlerTransactions) {
    const { id, entries, askedAt } = claimed;
    this.suspect = entries[0].suspect;
    this.#context = context;
    this.#id = id;
    this.#entries = entries;
    this.#transactions = transactions;
    this.#calls = new HandlerCalls(context.settings.timeLimitMs);
    this.#lease = new Lease(context, id, askedAt, () => this.abort("the lease was lost"));
  }

  /** Start no further entry.  The rest comes again after the delay. */
  stop(delayMs = 0): void {
    this.#stopping = true;
    this.#putOff(delayMs);
  }

  /** Start no further entry, and abort the handler that is running. */
  abort(why: string): void {
    this.#calls.interrupt(why);
  }

  /** Handle the entries, and hand back what is left.  Never rejects. */
  async run(): Promise<void> {
    try {
      const together = this.#context.settings.batch !== undefined && this.#entries.length > 1;
      if (!together || !(await this.#runTogether())) await this.#runSingly();
      this.#transactions?.end(false);
    } catch (error) {
      this.#transactions?.end(true);
      // ST006 also answers an acknowledgement that was repeated, so there may be more to release.
      if (!this.#calls.interrupted.aborted && sqlstateOf(error) !== "ST006") this.#report(error);
    }
    // A claim whose lease was lost is left to expire.  The server then marks its entries
    // as suspect, and counts them if it happens again.  A release would never be counted.
    if (!this.#finished && !this.#lease.lost) await this.#release();
    this.#lease.end();
  }

  #putOff(ms: number): void {
    this.#putOffMs = Math.max(this.#putOffMs, ms);
  }

  #report(error: unknown): void {
    const { database, settings, onError } = this.#context;
    const [entry] = this.#entries;
    // A library may fail to connect while the worker's own connections work.
    if (isPermanent(error) || typeof settings.transaction === "function") {
      this.#putOff(AFTER_ERROR_MS);
    }
    if (isPermanent(error)) onError(new StreamError(entry.stream, error, "work on stream"), entry);
    else database.report(error);
  }

  get #mayStart(): boolean {
    return !this.#stopping && !this.#calls.interrupted.aborted && this.#lease.remainingMs > 0;
  }

  /** Handle all entries in one call.  Returns false if they are to be tried singly. */
  async #runTogether(): Promise<boolean> {
    const failure = this.#mayStart ? await this.#attempt(this.#entries, true) : undefined;
    if (failure?.error instanceof RetryLater) {
      await this.#postpone(failure.error);
    } else if (failure?.timedOut) {
      // Nobody knows which entry was slow.  The entries of an expired claim come again singly.
      const { database, group, control } = this.#context;
      await within(RELEASE_MS, this.#lease.end());
      await database.use(control, (client) => group.extend(client, this.#id, 1));
      this.#finished = true;
    } else if (failure) {
      return false;
    }
    return true;
  }

  async #runSingly(): Promise<void> {
    /** Streams whose later entries have to wait for an earlier one. */
    const blocked = new Set<string>();
    for (const entry of this.#entries) {
      if (!this.#mayStart) return;
      if (blocked.has(entry.stream)) continue;
      const last = entry === this.#entries.at(-1) && blocked.size === 0;
      const failure = await this.#attempt([entry], last);
      if (!failure) continue;
      blocked.add(entry.stream);
      if (failure.error instanceof RetryLater) await this.#postpone(failure.error);
      else await this.#count(entry, failure.error);
      if (failure.timedOut) return;
    }
  }

  /** Put the claim's entries off, as a handler has asked. */
  async #postpone(request: RetryLater): Promise<void> {
    if (!(request instanceof PauseGroup)) return this.#putOff(request.delayMs);
    const { database, group, control, stopClaims } = this.#context;
    try {
      // The entries get no delay of their own, so that a resume brings them back at once.
      await database.use(control, (client) => group.pause(client, request.delayMs));
    } catch (error) {
      this.#putOff(request.delayMs);
      throw error;
    }
    stopClaims();
  }

  /** Count a failure.  This is not retried: if the database is away, that may be its cause. */
  async #count(entry: ClaimedEntry, error: unknown): Promise<void> {
    const { database, group, control, settings, onError } = this.#context;
    let retryInMs: number | undefined;
    onError(error, entry);
    try {
      retryInMs = settings.retryInMs?.(entry.attempt);
    } catch (mistake) {
      // The server's back-off stands in, so that the failure is still counted.
      onError(mistake, entry);
    }
    const failure = { error: describe(error), retryInMs, giveUp: error instanceof GiveUp };
    await database.use(control, (client) => group.fail(client, this.#id, entry, failure));
  }

  /** Handle and acknowledge.  Returns the handler's failure, and throws an interruption. */
  async #attempt(entries: ClaimedEntry[], last: boolean): Promise<Failure | undefined> {
    const attempt: Attempt = {
      handle: (tx) => this.#handle(entries, tx),
      ack: this.#context.group.ack(this.#id, last ? undefined : entries[0]),
      signal: this.#calls.interrupted,
    };
    try {
      const failure = await (this.#transactions?.run(attempt) ?? this.#runAlone(attempt));
      this.#finished = last && !failure;
      return failure;
    } finally {
      this.#calls.transactionEnded();
    }
  }

  /** Run an attempt without a transaction. */
  async #runAlone({ handle, ack, signal }: Attempt): Promise<Failure | undefined> {
    const { database, control } = this.#context;
    const failure = await handle();
    if (failure) return failure;
    // The work is done and cannot be undone, so the acknowledgement sits out an outage.
    const acknowledged = database.retry(Math.max(this.#lease.remainingMs, RELEASE_MS), () =>
      database.use(control, (client) => database.query(client, `SELECT ${ack.text}`, ack.values)),
    );
    await abortable(acknowledged, signal);
    return undefined;
  }

  #handle(entries: ClaimedEntry[], tx?: TxHandle): Promise<Failure | undefined> {
    const { handler, settings } = this.#context;
    // The handler gets copies, so that nothing it does to them changes what is acknowledged.
    const copies = entries.map((entry) => ({ ...entry }));
    const work = settings.batch === undefined ? copies[0] : copies;
    return this.#calls.call((context) => handler(work, context), tx);
  }

  /** Hand back what is left.  If this fails, the lease runs out, to much the same effect. */
  async #release(): Promise<void> {
    const { database, group, control } = this.#context;
    const ms = this.#calls.interrupted.aborted ? 0 : this.#lease.remainingMs;
    const released = database.retry(Math.max(ms, RELEASE_MS), () =>
      database.use(control, (client) => group.release(client, this.#id, this.#putOffMs)),
    );
    await released.catch(() => {});
  }
}
