/*
 * Writes one answer, from the stream's creation to its end entry.
 *
 * While tokens flow, a Stop shows as a refused append.  In a pause the producer
 * follows its own stream to see the end entry, and touches it to keep it alive.
 */
import type { Commands } from "../database/commands.js";
import type { Database } from "../database/database.js";
import { PermanentError, StreamError } from "../errors.js";
import { isGenerator, notRun } from "../input/checks.js";
import { payloadOf } from "../input/payload.js";
import { Cursor } from "../read/cursor.js";
import { info } from "../read/lookups.js";
import type { Reader } from "../read/reader.js";
import { abortable } from "../timing.js";
import { APPEND, type Appender } from "./appender.js";
import { type Created, commandOf, touch } from "./lifecycle.js";
import { close } from "./statements.js";

export interface Output {
  /**
   * Resolves once the token is durable, and rejects with the signal's reason after a Stop.
   * Null, undefined and an empty token write nothing.
   */
  write(token: unknown): Promise<void>;
  /** Aborted when someone else closes or deletes the stream, or a write has failed. */
  readonly signal: AbortSignal;
  readonly streamId: number;
}

export interface ClientParts {
  database: Database;
  appender: Appender;
  commands: Commands;
  reader: Reader;
}

/** The pause after which to watch for a Stop: longer than a quick model's, and under 100 ms. */
const SILENCE_MS = 40;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Producer {
  #parts: ClientParts;
  #stream: string;
  #identity: { streamId: number };
  #aborted = new AbortController();
  #closing = new AbortController();
  /** Whether the signal was aborted because someone else had ended the stream. */
  #stopped = false;
  #finished = false;
  /** The first half of a surrogate pair, waiting for its second. */
  #half = "";
  #seq = 0;
  #writing = 0;
  #lastWrite: Promise<unknown> = Promise.resolve();
  #watch: Cursor | undefined;
  #silence: NodeJS.Timeout;
  #keepAlive: NodeJS.Timeout | undefined;

  constructor(parts: ClientParts, stream: string, { streamId, maxSilenceMs }: Created) {
    this.#parts = parts;
    this.#stream = stream;
    this.#identity = { streamId };
    this.#silence = setTimeout(() => {
      if (this.#writing === 0) this.#watchForEnd(this.#seq);
    }, SILENCE_MS);
    if (maxSilenceMs !== null) {
      this.#keepAlive = setTimeout(
        () => this.#touch(),
        Math.min(maxSilenceMs / 3, LONGEST_TIMER_MS),
      );
    }
  }

  /** Returns the status that the stream has ended with. */
  async run(generate: (out: Output) => unknown): Promise<string> {
    const { signal } = this.#aborted;
    let failure: { error: unknown } | undefined;
    try {
      const out = { ...this.#identity, signal, write: (token: unknown) => this.#write(token) };
      // A model that ignores the signal must not keep a closing client waiting.
      const result = await abortable((async () => generate(out))(), this.#closing.signal);
      if (isGenerator(result)) throw notRun("the last argument of produce");
    } catch (error) {
      failure = { error };
    }
    if (this.#half && !signal.aborted) this.#append("\ufffd");
    this.#finished = true;
    await this.#lastWrite;
    clearTimeout(this.#silence);
    clearTimeout(this.#keepAlive);
    this.#unwatch();
    if (signal.aborted) failure = this.#stopped ? undefined : { error: signal.reason };
    if (!failure) return this.#end("done");
    // The first error is the one to throw.  If the close fails, idleTimeout ends the stream.
    if (!isDeleted(failure.error, this.#stream)) await this.#end("failed").catch(() => {});
    throw failure.error;
  }

  /** The client is closing: keep what was written, and end as failed. */
  interrupt(): void {
    const error = new StreamError(this.#stream, { message: "the client is closed" }, APPEND);
    if (!this.#finished) this.#aborted.abort(error);
    this.#closing.abort(error);
  }

  async #end(status: string): Promise<string> {
    const { commands } = this.#parts;
    const { streamId } = this.#identity;
    const write = close(this.#stream, status, true, streamId);
    await commands.write(this.#stream, "close stream", commandOf(write));
    const found = await info(commands, this.#stream);
    return (found?.streamId === streamId && found.endStatus) || status;
  }

  #write(token: unknown): Promise<void> {
    const written = this.#tryWrite(token);
    // A caller that does not await the write hears of a failure from produce.
    written.catch(() => {});
    return written;
  }

  async #tryWrite(token: unknown): Promise<void> {
    this.#aborted.signal.throwIfAborted();
    if (this.#finished) {
      throw new StreamError(this.#stream, { code: "ST001", message: "produce has ended" }, APPEND);
    }
    if (token === null || token === undefined) return;
    if ((token as Partial<ArrayBuffer>).byteLength === 0) return;
    if (typeof token === "string") {
      const text = this.#half + token;
      this.#half = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      if (this.#half === text) return;
      // A half that finds no other is damaged already.
      token = text.slice(0, text.length - this.#half.length).replace(/\p{Surrogate}/gu, "\ufffd");
    } else if (this.#half) {
      this.#half = "";
      this.#append("\ufffd");
    }
    if (!(await this.#append(token))) throw this.#aborted.signal.reason;
  }

  /** Gives whether the token was stored.  If not, the signal is aborted, so no gap can arise. */
  #append(token: unknown): Promise<boolean> {
    let appended: Promise<number>;
    try {
      appended = this.#parts.appender.append(this.#stream, payloadOf(token), this.#identity, this);
    } catch (error) {
      const refused = error instanceof PermanentError;
      this.#abort(refused ? new StreamError(this.#stream, error, APPEND) : error);
      return Promise.resolve(false);
    }
    this.#unwatch();
    this.#writing++;
    this.#keepAlive?.refresh();
    const stored = appended.then(
      (seq) => {
        this.#seq = seq;
        if (--this.#writing === 0) this.#silence.refresh();
        return true;
      },
      (error) => {
        this.#abort(error);
        return false;
      },
    );
    this.#lastWrite = stored;
    return stored;
  }

  #abort(error: unknown): void {
    if (this.#aborted.signal.aborted) return;
    this.#stopped = error instanceof StreamError && error.code === "ST001";
    const stop = new DOMException(`stream "${this.#stream}" was closed`, "AbortError");
    this.#aborted.abort(this.#stopped ? stop : error);
  }

  /** Follow the stream until the next write, to notice a Stop or a deletion. */
  async #watchForEnd(after: number | null): Promise<void> {
    const cursor = new Cursor(this.#stream, after, this.#identity.streamId);
    cursor.checked = true;
    this.#watch = cursor;
    try {
      while (!cursor.abandoned) {
        if (cursor.row?.[4]) {
          throw new StreamError(this.#stream, { code: "ST001", message: "it is closed" });
        }
        if (cursor.row) cursor.advance();
        else await this.#parts.reader.fill(cursor);
      }
    } catch (error) {
      const code = error instanceof StreamError ? error.code : undefined;
      if (code === "ST001" || code === "ST004") this.#abort(error);
      else if (code === "ST003") this.#watchForEnd(null);
      // The next write will learn of a Stop all the same.
      else this.#parts.database.report(error);
    }
  }

  #unwatch(): void {
    if (this.#watch) this.#parts.reader.abandon(this.#watch);
    this.#watch = undefined;
  }

  async #touch(): Promise<void> {
    // Whatever is wrong, the watch or the next write will meet it too.
    const command = touch(this.#stream, this.#identity.streamId);
    await this.#parts.commands.write(this.#stream, "touch stream", command).catch(() => {});
    if (!this.#finished && !this.#aborted.signal.aborted) this.#keepAlive?.refresh();
  }
}

function isDeleted(error: unknown, stream: string): boolean {
  return error instanceof StreamError && error.code === "ST004" && error.stream === stream;
}
