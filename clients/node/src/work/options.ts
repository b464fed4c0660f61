/* The options of a worker and a projection, and the errors with which a handler steers it. */
import {
  type Check,
  type Checked,
  checkBoolean,
  checkCount,
  checkFunction,
  checkOptions,
  checkString,
  notNull,
} from "../input/checks.js";
import {
  checkDelayMs,
  checkInterval,
  checkMs,
  type Duration,
  type Milliseconds,
} from "../input/duration.js";
import type { FeedEntry } from "../read/entry.js";
import type { ClaimedEntry, GroupSettings } from "./group.js";

/** Check for text with a unit, and give its milliseconds. */
const checkDelay: Check<number> = (value, name) => checkDelayMs(checkInterval(value, name), name);

/** Throw this from a handler to make this attempt the entry's last. */
export class GiveUp extends Error {
  override name = "GiveUp";
}

/** Throw this from a handler to get the entry again later, without counting a failure. */
export class RetryLater extends Error {
  override name = "RetryLater";
  readonly delayMs: number;

  constructor(delay: Milliseconds) {
    const delayMs = checkDelayMs(delay, "the delay of RetryLater");
    super(`put off for ${delayMs} ms`);
    this.delayMs = delayMs;
  }
}

/** Throw this from a handler to do as RetryLater does, and pause the whole group: a rate limit. */
export class PauseGroup extends RetryLater {
  override name = "PauseGroup";

  constructor(duration: Duration) {
    super(checkDelay(duration, "the duration of PauseGroup"));
  }
}

// biome-ignore lint/suspicious/noExplicitAny: this is the transaction of any library.
export type AnyTx = any;

/** Opens a transaction of the user's library, calls run in it, and commits unless run throws. */
export type TransactionFunction<Tx = AnyTx> = (run: (tx: Tx) => Promise<void>) => unknown;

export interface WorkOptions extends GroupSettings {
  /** Handlers that run at once.  Default: 1. */
  concurrency?: number;
  /** Whether the handler gets a tx that commits with the acknowledgement, or who opens it. */
  transaction?: boolean | TransactionFunction;
  /** Give the handler arrays of up to so many entries, of any streams. */
  batch?: number;
  /** How long a dead worker keeps its streams from the others.  Default: 30 s. */
  leaseMs?: Milliseconds;
  /** For one call of the handler.  Default: 60 s. */
  timeLimitMs?: Milliseconds;
  /** The pause after a failed attempt.  Default: 1 s, doubling up to 5 minutes. */
  retryIn?: Duration | ((attempt: number) => Duration);
  /** The same, where a number is milliseconds. */
  retryInMs?: Milliseconds | ((attempt: number) => Milliseconds);
  /** Told of each failure, and without an entry of what ends the worker.  Default: console.error. */
  onError?: (error: unknown, entry?: ClaimedEntry) => void;
}

export interface ProjectOptions extends Pick<WorkOptions, "transaction" | "timeLimitMs"> {
  /** The streams whose names start with this.  A feed has to cover it. */
  prefix: string;
  /** The most entries for one call of the handler.  Default: 1000. */
  batch?: number;
  /** The pause after a failed attempt.  Default: 100 ms, doubling up to 30 s. */
  retryIn?: WorkOptions["retryIn"];
  /** The same, where a number is milliseconds. */
  retryInMs?: WorkOptions["retryInMs"];
  /** Told of each failure, and without entries of what ends the projection.  Default: console.error. */
  onError?: (error: unknown, entries?: FeedEntry[]) => void;
}

/** Check a pause, or a function that gives one, and return a function that gives milliseconds. */
function checkPause(check: Check<number>): Check<(attempt: number) => number> {
  return (value, name) => {
    if (typeof value === "function") {
      const pauseAfter = checkFunction(value, name);
      return (attempt) => check(pauseAfter(attempt), `the result of ${name}`);
    }
    const ms = check(value, name);
    return () => ms;
  };
}

const PROJECT_OPTIONS = {
  prefix: checkString,
  transaction: (value: unknown, name: string): boolean | TransactionFunction =>
    typeof value === "boolean" ? value : checkFunction(value, `${name}, unless it is a boolean,`),
  batch: checkCount(1),
  timeLimitMs: notNull(checkMs(1)),
  retryIn: checkPause(checkDelay),
  retryInMs: checkPause(checkDelayMs),
  onError: checkFunction,
};

const WORK_OPTIONS = {
  ...PROJECT_OPTIONS,
  fromStart: checkBoolean,
  maxAttempts: checkCount(0),
  deadLetters: checkString,
  concurrency: checkCount(1),
  leaseMs: notNull(checkMs(1)),
};

export const STOP_OPTIONS = { graceMs: notNull(checkMs(0)) };

export type WorkSettings = ReturnType<typeof workSettingsOf>;
export type ProjectSettings = ReturnType<typeof projectSettingsOf>;

/** Fill in the defaults that a worker and a projection share. */
function sharedSettings(call: string, checked: Checked<typeof PROJECT_OPTIONS>) {
  const { retryIn, retryInMs, transaction = true, timeLimitMs = 60_000 } = checked;
  if (retryIn && retryInMs) throw new TypeError(`${call} takes retryIn or retryInMs, but not both`);
  return { transaction, timeLimitMs, retryInMs: retryIn ?? retryInMs };
}

/** Check a worker's options, and fill in the defaults. */
export function workSettingsOf(options: unknown) {
  const checked = checkOptions("work", options, WORK_OPTIONS);
  const { concurrency = 1, leaseMs = 30_000 } = checked;
  return { ...checked, ...sharedSettings("work", checked), concurrency, leaseMs };
}

/** Check a projection's options, and fill in the defaults. */
export function projectSettingsOf(options: unknown) {
  const checked = checkOptions("project", options, PROJECT_OPTIONS);
  const { prefix, batch = 1000, onError } = checked;
  return {
    ...sharedSettings("project", checked),
    prefix: checkString(prefix, "prefix"),
    batch,
    onError,
  };
}
