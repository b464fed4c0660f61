/* Keeps a claim from expiring while its handlers run. */
import { isPermanent } from "../errors.js";
import { backoff } from "../timing.js";
import type { WorkerContext } from "./context.js";

/** The deadline is counted from before each request, so it passes no later than the server's. */
export class Lease {
  /** Whether the claim could not be extended in time, or is over. */
  lost = false;
  #context: WorkerContext;
  #claim: string;
  #ms: number;
  /** The time for one try, short enough to replace a silent connection before the deadline. */
  #timeoutMs: number;
  #onLost: () => void;
  #deadline = 0;
  #renewal: NodeJS.Timeout | undefined;
  #expiry: NodeJS.Timeout | undefined;
  #renewing: Promise<void> | undefined;
  #ended = false;

  constructor(context: WorkerContext, claim: string, askedAt: number, onLost: () => void) {
    this.#context = context;
    this.#claim = claim;
    this.#ms = context.settings.leaseMs;
    this.#timeoutMs = Math.ceil(Math.min(context.database.timeoutMs, this.#ms / 3));
    this.#onLost = onLost;
    this.#confirm(askedAt);
  }

  /** Unlike a timer, this is right at once after the process was frozen. */
  get remainingMs(): number {
    return this.#deadline - performance.now();
  }

  /** Stop extending.  Resolves when no extension is under way. */
  async end(): Promise<void> {
    this.#ended = true;
    this.#clearTimers();
    await this.#renewing;
  }

  #clearTimers(): void {
    clearTimeout(this.#renewal);
    clearTimeout(this.#expiry);
  }

  #confirm(askedAt: number): void {
    this.#clearTimers();
    this.#deadline = askedAt + this.#ms;
    this.#renewIn(Math.max(this.remainingMs - (this.#ms * 2) / 3, 0), 0);
  }

  #renewIn(ms: number, failures: number): void {
    this.#renewal = setTimeout(() => {
      this.#renewing = this.#renew(failures);
    }, ms);
  }

  /**
   * If a handler has blocked the event loop, this runs after the deadline.  It still
   * gets one try, since the server extends an expired claim that no one else has taken.
   */
  async #renew(failures: number): Promise<void> {
    const { database, group, leases } = this.#context;
    const askedAt = performance.now();
    if (failures === 0) {
      this.#expiry = setTimeout(() => this.#lose(), Math.max(this.remainingMs, this.#timeoutMs));
    }
    try {
      await database.use(leases, (client) =>
        group.extend(client, this.#claim, this.#ms, this.#timeoutMs),
      );
      if (!this.#ended) this.#confirm(askedAt);
    } catch (error) {
      if (this.#ended) return;
      if (isPermanent(error)) return this.#lose();
      database.report(error);
      this.#renewIn(Math.min(backoff(failures + 1), this.#ms / 10), failures + 1);
    }
  }

  #lose(): void {
    this.lost = true;
    this.#deadline = 0;
    this.end();
    this.#onLost();
  }
}
