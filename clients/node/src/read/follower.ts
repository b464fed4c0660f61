/* The two ways in which an application follows: entry by entry, or a stream as one text. */
import { type ErrorFields, fieldsOf, PermanentError, StreamError } from "../errors.js";
import {
  checkName,
  checkOptions,
  checkSignal,
  checkStreamId,
  checkString,
} from "../input/checks.js";
import { Cursor, checkStart } from "./cursor.js";
import { type Entry, type EntryRow, isUnfinished } from "./entry.js";
import { PrefixCursor, prefixOf, refuseForPrefix } from "./prefix-cursor.js";
import type { Reader, Readers } from "./reader.js";

export interface FollowOptions {
  /** Of the entry that the seq came from, so that a reused name is noticed. */
  streamId?: number | null;
  signal?: AbortSignal;
}

const FOLLOW_OPTIONS = { streamId: checkStreamId, signal: checkSignal };

/**
 * Iterates over the entries of a stream or a prefix.
 *
 * This is no generator function, for two reasons.  A generator's return() waits for
 * the next entry, which may never come.  And a suspended generator keeps the last
 * value that it yielded, which would cost an entry's memory for each idle follower.
 */
export class Follower implements AsyncGenerator<Entry, void, void> {
  readonly cursor: Cursor;
  #reader: Reader;
  #signal: AbortSignal | undefined;
  /** A bad value among the arguments, which the first next() reports as the server would. */
  #refusal: ErrorFields | undefined;
  #finished = false;
  #onAbort = () => this.#reader.abandon(this.cursor);

  constructor(readers: Readers, call: string, target: unknown, start: unknown, options: unknown) {
    const prefix = prefixOf(target);
    this.#reader = prefix === undefined ? readers.streams : readers.prefixes;
    try {
      const { streamId, signal } = checkOptions(call, options, FOLLOW_OPTIONS);
      this.#signal = signal;
      if (prefix === undefined) {
        this.cursor = new Cursor(checkName(target), checkStart(start, "the start"), streamId);
      } else {
        refuseForPrefix({ streamId });
        this.cursor = PrefixCursor.from(prefix, start);
      }
    } catch (error) {
      if (!(error instanceof PermanentError)) throw error;
      this.cursor = new (prefix === undefined ? Cursor : PrefixCursor)(
        prefix ?? String(target),
        null,
      );
      this.#refusal = fieldsOf(error);
    }
  }

  async next(): Promise<IteratorResult<Entry, void>> {
    const { cursor } = this;
    try {
      while (!this.#finished) {
        if (this.#refusal) throw cursor.errorOf(this.#refusal);
        this.#signal?.throwIfAborted();
        if (cursor.row) return { done: false, value: this.#take(cursor.row) };
        // Adding the same listener again does nothing.
        this.#signal?.addEventListener("abort", this.#onAbort);
        await this.#reader.fill(cursor);
      }
    } catch (error) {
      this.#finish();
      throw error;
    }
    return { done: true, value: undefined };
  }

  #take(row: EntryRow): Entry {
    this.cursor.advance();
    if (this.cursor.endsWith(row)) this.#finish();
    return this.cursor.entryOf(row);
  }

  #finish(): void {
    this.#finished = true;
    this.#signal?.removeEventListener("abort", this.#onAbort);
    this.#reader.abandon(this.cursor);
  }

  async return(): Promise<IteratorResult<Entry, void>> {
    this.#finish();
    return { done: true, value: undefined };
  }

  async throw(error: unknown): Promise<IteratorResult<Entry, void>> {
    this.#finish();
    throw error;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#finish();
  }
}

/** Wait for a stream's end, and give all its text.  Bytes are read as UTF-8. */
export async function textOf(readers: Readers, stream: string, options: unknown): Promise<string> {
  const follower = new Follower(readers, "text", checkString(stream, "the name"), 0, options);
  const { cursor } = follower;
  cursor.onIdle = () => {
    if (cursor.streamId === null) cursor.fail({ code: "ST004", message: "it does not exist" });
  };
  // A character may be split between two entries of bytes.
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  let text = "";
  for await (const { data, bytes, endStatus } of follower) {
    text += bytes ? decoder.decode(bytes, { stream: true }) : decoder.decode() + (data ?? "");
    if (endStatus !== null && isUnfinished(endStatus)) {
      const cause = { message: `it has ended as ${endStatus}`, endStatus, partial: text };
      throw new StreamError(stream, cause, "read all of stream");
    }
  }
  return text;
}
