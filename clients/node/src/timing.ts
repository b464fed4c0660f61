/* Pauses, time limits and wake-ups. */
import { setTimeout as sleep } from "node:timers/promises";

/** The pause after so many failures in a row: doubling up to 1 to 2 s, with jitter. */
export function backoff(failures: number): number {
  return 8 * 2 ** Math.min(failures, 7) * (1 + Math.random());
}

/** Sleep, but no longer than until the signal. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await sleep(ms, null, { signal }).catch(() => {});
}

/** Wait for a promise to settle, but at most this long.  Returns whether it did. */
export function within(ms: number, promise: Promise<unknown>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ms, false);
    const settled = () => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

/** Settle as the promise does, or reject as soon as the signal is aborted. */
export function abortable<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Lets any number of tasks sleep until something has changed. */
export class Condition {
  #sleepers: (() => void)[] = [];

  wait(): Promise<void> {
    return new Promise((resolve) => this.#sleepers.push(resolve));
  }

  wakeOne(): void {
    this.#sleepers.shift()?.();
  }

  wakeAll(): void {
    for (const wake of this.#sleepers.splice(0)) wake();
  }
}
