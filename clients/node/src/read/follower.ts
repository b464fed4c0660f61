/* The two ways in which an application follows a stream: entry by entry, or as one text. */
import { type ErrorFields, fieldsOf, PermanentError, StreamError } from "../errors.js";
import { checkName, checkOptions, checkSignal, checkStreamId } from "../input/checks.js";
import { Cursor, checkStart } from "./cursor.js";
import { type Entry, entryOf, isUnfinished } from "./entry.js";
import type { Reader } from "./reader.js";

export interface FollowOptions {
  /** Of the entry that the seq came from, so that a reused name is noticed. */
  streamId?: number | null;
  signal?: AbortSignal;
}

const FOLLOW_OPTIONS = { streamId: checkStreamId, signal: checkSignal };

/**
 * Iterates over a stream's entries.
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

  constructor(reader: Reader, call: string, stream: string, start: unknown, options: unknown) {
    this.#reader = reader;
    try {
      const { streamId, signal } = checkOptions(call, options, FOLLOW_OPTIONS);
      this.cursor = new Cursor(checkName(stream), checkStart(start, "the start"), streamId);
      this.#signal = signal;
    } catch (error) {
      if (!(error instanceof PermanentError)) throw error;
      this.cursor = new Cursor(stream, null);
      this.#refusal = fieldsOf(error);
    }
  }

  async next(): Promise<IteratorResult<Entry, void>> {
    const { cursor } = this;
    try {
      while (!this.#finished) {
        if (this.#refusal) throw new StreamError(cursor.stream, this.#refusal);
        this.#signal?.throwIfAborted();
        if (cursor.row) return { done: false, value: this.#take(entryOf(cursor.row)) };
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

  #take(entry: Entry): Entry {
    this.cursor.advance();
    if (entry.endStatus !== null) this.#finish();
    return entry;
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
export async function textOf(reader: Reader, stream: string, options: unknown): Promise<string> {
  const follower = new Follower(reader, "text", stream, 0, options);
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
