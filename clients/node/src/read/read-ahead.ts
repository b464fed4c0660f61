/*
 * Bounds the memory of the entries that have been read for followers, and that the
 * followers have not taken yet.
 *
 * Waiting for room would let stalled followers hold up all others.  So when a new
 * reply does not fit, the oldest batches are dropped instead.  Nothing is lost,
 * since a cursor moves only as its follower takes entries, and reads the rest again.
 */
import type { EntryRow } from "./entry.js";

/** Rows of one stream or prefix, shared by the followers that were at the same place. */
export interface Batch {
  /** Emptied when the batch is dropped. */
  rows: EntryRow[];
  size: number;
  /** The number of cursors that have rows left to take. */
  cursors: number;
}

/** A reply for streams ends at this many bytes.  On a slow link, all followers wait for it. */
export const REPLY_BYTES = 4 << 20;
/** Eight such replies, so that followers that are at work seldom lose a batch. */
const MAX_SIZE = 32 << 20;
/** The bytes of memory that a row takes beside its payload. */
const ROW_OVERHEAD = 256;

export function sizeOf(rows: EntryRow[]): number {
  let size = 0;
  for (const row of rows) size += ROW_OVERHEAD + (row[2] ?? row[3] ?? "").length;
  return size;
}

export class ReadAhead {
  /** Oldest first. */
  #batches = new Set<Batch>();
  #size = 0;

  /** Drop batches until so much more fits, or none is left.  Returns whether any was dropped. */
  makeRoom(size: number): boolean {
    const before = this.#batches.size;
    for (const batch of this.#batches) {
      if (this.#size + size <= MAX_SIZE) break;
      this.#drop(batch);
    }
    return this.#batches.size < before;
  }

  /** Keep rows until the batch has been released once for each of so many cursors. */
  add(rows: EntryRow[], cursors: number): Batch {
    const batch = { rows, size: sizeOf(rows), cursors };
    this.#batches.add(batch);
    this.#size += batch.size;
    return batch;
  }

  release(batch: Batch): void {
    if (--batch.cursors === 0) this.#drop(batch);
  }

  #drop(batch: Batch): void {
    if (this.#batches.delete(batch)) this.#size -= batch.size;
    batch.rows = [];
  }
}
