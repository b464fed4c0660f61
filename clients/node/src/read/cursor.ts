/* One follower's place in a stream, and the rows that have been read for it. */
import { type ErrorFields, StreamError } from "../errors.js";
import { type Check, checkOptions, checkSeq, isPlainObject, wrongType } from "../input/checks.js";
import { type Entry, type EntryRow, entryOf } from "./entry.js";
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
  /** The stream's name, or in a PrefixCursor the prefix. */
  readonly name: string;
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

  constructor(name: string, start: Exclude<Start, "now">, streamId: number | null = null) {
    const relative = typeof start === "object" && start !== null;
    this.name = name;
    this.last = relative ? start.last : null;
    this.after = relative ? null : start;
    this.streamId = streamId;
  }

  /** The next row, unless it has to be read.  It may be gone after an await. */
  get row(): EntryRow | undefined {
    return this.#batch?.rows[this.#index];
  }

  /** Whether its reads leave out removed rows.  One call reads only cursors that agree on this. */
  get skipsRemoved(): boolean {
    return false;
  }

  /** The cursor for a wait in SQL. */
  get waitsAfter(): number | null {
    return this.after;
  }

  /** Whether one read answers both this cursor and another of the same name. */
  sharesPlace(other: this): boolean {
    return this.after === other.after && this.streamId === other.streamId;
  }

  entryOf(row: EntryRow): Entry {
    return entryOf(row);
  }

  /** Whether this row is the follower's last. */
  endsWith(row: EntryRow): boolean {
    return row[4] !== null;
  }

  errorOf(cause: ErrorFields): StreamError {
    return new StreamError(this.name, cause);
  }

  /** The cursor that a row leaves behind. */
  protected placeOf(row: EntryRow): number {
    return Number(row[1]);
  }

  /** Learn from a batch's first row.  If the batch is dropped, the next read gives it or fails. */
  protected noteFirst([, seq, , , , , streamId]: EntryRow): void {
    this.after ??= Number(seq) - 1;
    this.streamId = Number(streamId);
  }

  /** Move past the next row. */
  advance(): void {
    if (this.row) this.after = this.placeOf(this.row);
    this.#index++;
    if (!this.row) this.releaseRows();
  }

  /** Answer the request with rows. */
  receive(readAhead: ReadAhead, batch: Batch): void {
    this.#readAhead = readAhead;
    this.#batch = batch;
    this.#index = 0;
    // Another reader's reply may have pushed the batch out already.
    if (this.row) this.noteFirst(this.row);
    this.request?.resolve();
    this.request = undefined;
  }

  /** Answer the request with an error. */
  fail(cause: ErrorFields): void {
    this.request?.reject(this.errorOf(cause));
    this.request = undefined;
  }

  releaseRows(): void {
    if (this.#batch) this.#readAhead?.release(this.#batch);
    this.#batch = undefined;
  }
}
