/* One follower's place in a stream, and the rows that have been read for it. */
import { type ErrorFields, StreamError } from "../errors.js";
import { type Check, checkOptions, checkSeq, isPlainObject, wrongType } from "../input/checks.js";
import type { EntryRow } from "./entry.js";
import type { Batch, ReadAhead } from "./read-ahead.js";

/** After this seq; null for the oldest entry kept; what comes from now on; or the last N. */
export type Start = number | null | "now" | { last: number };

/** Check a start, and turn "now" into the last 0 entries. */
export const checkStart: Check<Exclude<Start, "now">> = (value, name) => {
  if (value === null || value === undefined) return null;
  if (value === "now") return { last: 0 };
  if (isPlainObject(value)) {
    const { last } = checkOptions(name, value, { last: checkSeq });
    if (last !== undefined) return { last };
  } else if (typeof value !== "object" && /^(-?[\d.e+]+|NaN|Infinity)$/.test(String(value))) {
    return checkSeq(value, name);
  }
  throw wrongType(name, 'a seq, null, "now" or { last }', value);
};

export class Cursor {
  readonly stream: string;
  /** For a start that is relative to the head, the number of entries before it. */
  readonly last: number | null;
  /** The seq of the last entry taken, or null before the oldest entry kept. */
  after: number | null;
  streamId: number | null;

  /** Whether the server has accepted the arguments, and a relative start has become a seq. */
  checked = false;
  /** Whether the stream existed at that check. */
  exists = false;
  /** Whether that check is to find oldestPosition. */
  wantsPosition = false;
  /** The seq before the oldest entry that was kept at that check. */
  oldestPosition = 0;

  /** Whether the follower has left. */
  abandoned = false;
  /** Called when a read has found nothing. */
  onIdle: (() => void) | undefined;
  /** The follower's request for more rows, while it is waiting. */
  request:
    | { promise: Promise<void>; resolve(): void; reject(error: unknown): void; at: number }
    | undefined;

  #readAhead: ReadAhead | undefined;
  #batch: Batch | undefined;
  #index = 0;

  constructor(stream: string, start: Exclude<Start, "now">, streamId: number | null = null) {
    const relative = typeof start === "object" && start !== null;
    this.stream = stream;
    this.last = relative ? start.last : null;
    this.after = relative ? null : start;
    this.streamId = streamId;
  }

  /** The next row, unless it has to be read.  It may be gone after an await. */
  get row(): EntryRow | undefined {
    return this.#batch?.rows[this.#index];
  }

  /** Move past the next row. */
  advance(): void {
    this.after = Number(this.row?.[1]);
    this.#index++;
    if (!this.row) this.releaseRows();
  }

  /** Answer the request with rows. */
  receive(readAhead: ReadAhead, batch: Batch): void {
    const [, seq, , , , , streamId] = batch.rows[0];
    this.#readAhead = readAhead;
    this.#batch = batch;
    this.#index = 0;
    // If the batch is dropped, the next read has to give the same first entry or fail.
    this.after ??= Number(seq) - 1;
    this.streamId = Number(streamId);
    this.request?.resolve();
    this.request = undefined;
  }

  /** Answer the request with an error. */
  fail(cause: ErrorFields): void {
    this.request?.reject(new StreamError(this.stream, cause));
    this.request = undefined;
  }

  releaseRows(): void {
    if (this.#batch) this.#readAhead?.release(this.#batch);
    this.#batch = undefined;
  }
}

/** Three parallel arrays: the names, the seqs and the ids. */
export function argumentsOf(cursors: Cursor[]): unknown[] {
  return [
    cursors.map((cursor) => cursor.stream),
    cursors.map((cursor) => cursor.after),
    cursors.map((cursor) => cursor.streamId),
  ];
}
