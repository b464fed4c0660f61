/*
 * The status and the text of one response of Server-Sent Events.
 *
 * A large entry goes out in slices, and its row stays with the reader until the last
 * one.  A slow browser therefore holds one slice in memory, whatever the entry's size.
 */
import { fieldsOf, PermanentError, StreamError } from "../errors.js";
import {
  type Check,
  checkBoolean,
  checkName,
  checkOptions,
  checkStreamId,
  checkString,
  notNull,
} from "../input/checks.js";
import { checkMs, type Milliseconds } from "../input/duration.js";
import { within } from "../timing.js";
import { Cursor, checkStart, type Start } from "./cursor.js";
import type { EntryRow } from "./entry.js";
import type { Reader } from "./reader.js";

export interface SseOptions {
  /** Where to start if there is no Last-Event-ID.  Default: the oldest entry kept. */
  after?: Start;
  streamId?: number;
  /** For a client that cannot send the header. */
  lastEventId?: string | null;
  /** Answer 404 for a missing stream, instead of waiting for it. */
  mustExist?: boolean;
  /** Send text as it is instead of as a JSON string, and send no start or end event. */
  raw?: boolean;
  /** Time between comments that keep proxies from hanging up.  Default: 15 s. */
  keepAliveMs?: Milliseconds;
  /** How long the browser waits before it reconnects.  Default: its own choice. */
  retryMs?: Milliseconds;
}

/**
 * For an option that is often taken from a query string.  Bad text is then the request's
 * fault, and must be a 400 instead of a rejection, which could end the process.
 */
function fromRequest<T>(check: Check<T>): Check<T> {
  return (value, name) => {
    try {
      return check(value, name);
    } catch (error) {
      if (typeof value !== "string" && !Array.isArray(value)) throw error;
      throw new PermanentError("22023", (error as Error).message);
    }
  };
}

const SSE_OPTIONS = {
  after: fromRequest(checkStart),
  streamId: fromRequest(checkStreamId),
  lastEventId: fromRequest(checkString),
  mustExist: checkBoolean,
  raw: checkBoolean,
  keepAliveMs: notNull(checkMs(1)),
  retryMs: checkMs(0),
};

const COMMENT = ":\n\n";
/** The id of a position in a stream that did not exist yet. */
const BEFORE_CREATION = "0:0";
/** The most characters of an entry to encode at once, and about as many for one write. */
const SLICE = 16_384;

/** An EventSource gives up for good on any status but 200, so an outage must not get another. */
const FIRST_LOOK_MS = 1000;
const STATUSES: Record<string, number> = { ST003: 410, ST004: 204, 42501: 403 };

export class Events {
  #reader: Reader;
  #cursor: Cursor;
  #lastEventId = "";
  #mustExist = false;
  #raw = false;
  #keepAliveMs = 15_000;
  /** The line that sets the browser's delay, until it has been sent. */
  #retry = "";

  /** Resolves when the first read has been answered, or the request has been refused. */
  #firstLook: Promise<void>;
  /** Set at that moment. */
  #status: number | undefined;
  #error: StreamError | undefined;
  #state: "new" | "opened" | "started" | "ended" = "new";
  /** How much of the next row's payload has been sent. */
  #offset = 0;
  #keepAlive: NodeJS.Timeout | undefined;
  #waiting = false;

  /** Starts to read.  header is the request's Last-Event-ID. */
  constructor(reader: Reader, stream: string, header: unknown, options: unknown) {
    this.#reader = reader;
    try {
      this.#cursor = this.#configure(stream, header, options);
      this.#firstLook = this.#look();
    } catch (error) {
      if (!(error instanceof PermanentError)) throw error;
      this.#cursor = new Cursor(stream, null);
      this.#firstLook = Promise.resolve();
      this.#refuse(new StreamError(stream, fieldsOf(error)));
    }
  }

  /** Take the options, and return the cursor to start from. */
  #configure(stream: string, header: unknown, given: unknown): Cursor {
    const options = checkOptions("sse", given, SSE_OPTIONS);
    const { after = null, streamId, retryMs } = options;
    checkName(stream);
    if (options.raw && typeof after === "object" && after?.last === 0) {
      throw new TypeError('a raw response cannot begin at "now", as it has no start event');
    }
    this.#lastEventId = String(header || options.lastEventId || "").trim();
    this.#mustExist = options.mustExist ?? false;
    this.#raw = options.raw ?? false;
    this.#keepAliveMs = options.keepAliveMs ?? this.#keepAliveMs;
    this.#retry = retryMs === undefined ? "" : `retry: ${retryMs}\n`;

    if (!this.#lastEventId) return new Cursor(stream, after, streamId);
    if (this.#lastEventId === BEFORE_CREATION) return new Cursor(stream, 0, streamId);
    const [, id, seq] = this.#lastEventId.match(/^([1-9]\d{0,14}):(\d{1,15})$/) ?? [];
    if (!id) throw new PermanentError("22023", "the Last-Event-ID is not valid");
    if (streamId && streamId !== Number(id)) {
      throw new PermanentError("ST004", "the Last-Event-ID is from another stream");
    }
    return new Cursor(stream, Number(seq), Number(id));
  }

  /** Read once, and set the status from what that shows. */
  async #look(): Promise<void> {
    const cursor = this.#cursor;
    cursor.wantsPosition = cursor.after === null && cursor.last !== 0 && !this.#raw;
    try {
      await new Promise<void>((resolve, reject) => {
        cursor.onIdle = resolve;
        this.#reader.fill(cursor).then(resolve, reject);
      });
      if (this.#mustExist && cursor.checked && cursor.streamId === null) {
        throw new StreamError(cursor.stream, { code: "ST004", message: "it does not exist" });
      }
      this.#status = cursor.row && this.#isNeedlessEnd(cursor.row) ? 204 : 200;
    } catch (error) {
      this.#refuse(error as StreamError);
    }
    cursor.onIdle = undefined;
  }

  #refuse(error: StreamError): void {
    const { code = "" } = error;
    const missing = this.#mustExist && this.#cursor.checked && !this.#cursor.exists;
    this.#error = error;
    // The browser can carry on at another server, or at this one's successor.
    if (this.#reader.closed) this.#status = 200;
    else if (code === "ST004" && missing) this.#status = 404;
    else this.#status = code.startsWith("22") ? 400 : (STATUSES[code] ?? 500);
    // A rejection would end a process whose route ignores the promise, so the error is logged.
    if (this.#status === 500) console.error("pg-streams:", error);
  }

  /** Whether a row is an end entry that the browser has already, or that it is not to get. */
  #isNeedlessEnd([, seq, , , endStatus, , streamId]: EntryRow): boolean {
    return endStatus !== null && (this.#raw || this.#lastEventId === `${streamId}:${seq}`);
  }

  /** The HTTP status.  If the database is slow it is 200, and a refusal becomes an event. */
  async status(): Promise<number> {
    await within(FIRST_LOOK_MS, this.#firstLook);
    return this.#status ?? 200;
  }

  /** Give the next text to send, or null at the end.  Keep-alives go to send meanwhile. */
  async next(send: (text: string) => void): Promise<string | null> {
    if (this.#state === "new") {
      this.#state = "opened";
      // Something has to go out at once, since a proxy may hold back headers without a body.
      const startsNow = this.#status === 200 && !this.#error && !this.#raw;
      if (!startsNow) return this.#takeRetry() + COMMENT;
    }
    this.#keepAlive ??= setInterval(() => {
      if (this.#waiting && this.#offset === 0) send(COMMENT);
    }, this.#keepAliveMs).unref();
    this.#waiting = true;
    try {
      return await this.#nextEvents();
    } catch (error) {
      this.#state = "ended";
      // A browser discards an event that is cut short, and learns the cause as it reconnects.
      if (this.#reader.closed || this.#offset > 0) return null;
      return `event: gone\ndata: ${JSON.stringify({ code: (error as StreamError).code })}\n\n`;
    } finally {
      this.#waiting = false;
    }
  }

  async #nextEvents(): Promise<string | null> {
    const cursor = this.#cursor;
    if (this.#state === "opened") {
      await this.#firstLook;
      if (this.#error) throw this.#error;
      if (this.#status !== 200 || cursor.abandoned) return null;
      this.#state = "started";
      if (!this.#raw) return this.#startEvent() + this.#encodeRows();
    }
    while (this.#state !== "ended" && !cursor.abandoned) {
      const text = this.#encodeRows();
      if (text) return text;
      if (this.#state === "started") await this.#reader.fill(cursor);
    }
    return null;
  }

  #takeRetry(): string {
    const retry = this.#retry;
    this.#retry = "";
    return retry;
  }

  /**
   * The event that tells the browser where it stands, so that it misses nothing if it
   * reconnects before the first entry.  It needs data, or Firefox ignores the id.
   */
  #startEvent(): string {
    const { streamId, after, oldestPosition, row } = this.#cursor;
    // A start at the end entry stands before it, since the end event is still to come.
    const seq = Math.min(after ?? oldestPosition, row ? Number(row[1]) - 1 : Infinity);
    const data = JSON.stringify({ exists: streamId !== null });
    return `event: start\nid: ${streamId ?? 0}:${seq}\n${this.#takeRetry()}data: ${data}\n\n`;
  }

  /** Encode the cursor's rows, until there are no more or the text is long enough. */
  #encodeRows(): string {
    let text = "";
    for (let row = this.#cursor.row; row && text.length < SLICE; row = this.#cursor.row) {
      if (row[4] !== null) {
        this.#state = "ended";
        if (this.#isNeedlessEnd(row)) break;
      }
      text += this.#encodeSlice(row);
    }
    return text;
  }

  /** Encode the next slice of a row's event, and move the cursor if that completes it. */
  #encodeSlice([, seq, data, base64, endStatus, , streamId]: EntryRow): string {
    const payload = data ?? base64 ?? endStatus ?? "";
    const raw = this.#raw && data !== null;
    const quote = raw ? "" : '"';
    const from = this.#offset;
    let to = from + SLICE;
    // Neither a surrogate pair nor a CR LF may be split.
    if (to < payload.length && /[\ud800-\udbff].|\r\n/sy.test(payload.slice(to - 1, to + 1))) to++;

    const slice = payload.slice(from, to);
    let text: string;
    if (raw) text = slice.replace(/\r\n?|\n/g, "\ndata: ");
    else if (base64 !== null) text = slice.replaceAll("\n", "");
    else text = JSON.stringify(slice).slice(1, -1);

    if (from === 0) {
      const type = data !== null ? "" : `event: ${base64 !== null ? "bytes" : "end"}\n`;
      text = `id: ${streamId}:${seq}\n${type}data: ${quote}${text}`;
    }
    this.#offset = to < payload.length ? to : 0;
    if (this.#offset > 0) return text;
    this.#cursor.advance();
    return `${text}${quote}\n\n`;
  }

  close(): void {
    clearInterval(this.#keepAlive);
    this.#reader.abandon(this.#cursor);
  }
}
