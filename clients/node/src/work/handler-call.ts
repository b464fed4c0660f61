/* Calls a worker's or a projection's handler within its time limit. */
import { isGenerator, notRun } from "../input/checks.js";
import { abortable } from "../timing.js";
import type { Failure } from "./context.js";
import type { TxHandle } from "./tx-handle.js";

type Handler = (context: { tx: unknown; signal: AbortSignal }) => unknown;

/** A series of calls, one at a time, that can be interrupted for good. */
export class HandlerCalls {
  #timeLimitMs: number;
  #interrupted = new AbortController();
  /** Aborts the signal of the handler that is running. */
  #running: AbortController | undefined;

  constructor(timeLimitMs: number) {
    this.#timeLimitMs = timeLimitMs;
  }

  /** Aborted when no further call may start, and the running handler is to end. */
  get interrupted(): AbortSignal {
    return this.#interrupted.signal;
  }

  interrupt(why: string): void {
    this.#interrupted.abort(new DOMException(why, "AbortError"));
    this.#running?.abort(this.interrupted.reason);
  }

  /** A library may give up its transaction while the handler is still running. */
  transactionEnded(): void {
    this.#running?.abort(new DOMException("the transaction has ended", "AbortError"));
  }

  /** Returns the handler's failure, and throws an interruption. */
  async call(handler: Handler, tx?: TxHandle): Promise<Failure | undefined> {
    const timeLimitMs = this.#timeLimitMs;
    const running = new AbortController();
    const { signal } = running;
    const deadline = performance.now() + timeLimitMs;
    const late = () => new DOMException(`the handler took over ${timeLimitMs} ms`, "TimeoutError");
    const timer = setTimeout(() => running.abort(late()), timeLimitMs);
    this.#running = running;
    try {
      this.interrupted.throwIfAborted();
      await abortable(callToTheEnd(handler, tx, signal), signal);
      // No timer fires while a handler keeps the event loop busy.
      if (performance.now() > deadline) running.abort(late());
      signal.throwIfAborted();
      return undefined;
    } catch (error) {
      this.interrupted.throwIfAborted();
      return { error, timedOut: signal.aborted };
    } finally {
      clearTimeout(timer);
      tx?.revoke();
      if (this.#running === running) this.#running = undefined;
    }
  }
}

/** Statements that the handler leaves running are part of its work, and of its time. */
async function callToTheEnd(handler: Handler, tx: TxHandle | undefined, signal: AbortSignal) {
  try {
    if (isGenerator(await handler({ tx: tx?.tx, signal }))) throw notRun("the handler");
  } finally {
    tx?.revoke();
    if (!signal.aborted) await tx?.settle();
  }
}
