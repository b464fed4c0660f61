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
  checkOptions,
  checkStreamId,
  checkString,
  notNull,
} from "../input/checks.js";
import { checkMs, type Milliseconds } from "../input/duration.js";
import { within } from "../timing.js";
import { type Cursor, checkStart, type Start } from "./cursor.js";
import type { EntryRow } from "./entry.js";
import { type EventFormat, prefixFormat, streamFormat } from "./event-formats.js";
import { prefixOf } from "./prefix-cursor.js";
import type { Reader, Readers } from "./reader.js";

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
/** The most characters of an entry to encode at once, and about as many for one write. */
const SLICE = 16_384;

/** An EventSource gives up for good on any status but 200, so an outage must not get another. */
const FIRST_LOOK_MS = 1000;
const STATUSES: Record<string, number> = { ST003: 410, ST004: 204, 42501: 403, 42704: 404 };

export class Events {
  #reader: Reader;
  #format: EventFormat;
  #cursor: Cursor;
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
  /** What identifies the row that has been sent in part. */
  #unfinished = "";
  /** The cursor's place when the browser last learnt it. */
  #toldAfter: number | null = null;
  #keepAlive: NodeJS.Timeout | undefined;
  #waiting = false;

  /** Starts to read.  header is the request's Last-Event-ID. */
  constructor(readers: Readers, target: unknown, header: unknown, options: unknown) {
    const prefix = prefixOf(target);
    let refusal: StreamError | undefined;
    this.#reader = prefix === undefined ? readers.streams : readers.prefixes;
    try {
      this.#format = this.#configure(target, prefix, header, options);
    } catch (error) {
      if (!(error instanceof PermanentError)) throw error;
      this.#format = streamFormat("", "", {});
      refusal = new StreamError(prefix ?? String(target), fieldsOf(error));
    }
    this.#cursor = this.#format.cursor;
    this.#firstLook = refusal ? Promise.resolve(this.#refuse(refusal)) : this.#look();
  }

  /** Take the options, and return the format, which has the cursor to start from. */
  #configure(target: unknown, prefix: string | undefined, header: unknown, given: unknown) {
    const options = checkOptions("sse", given, SSE_OPTIONS);
    const lastEventId = String(header || options.lastEventId || "").trim();
    this.#mustExist = options.mustExist ?? false;
    this.#raw = options.raw ?? false;
    this.#keepAliveMs = options.keepAliveMs ?? this.#keepAliveMs;
    this.#retry = options.retryMs === undefined ? "" : `retry: ${options.retryMs}\n`;
    if (prefix === undefined) return streamFormat(target, lastEventId, options);
    return prefixFormat(prefix, lastEventId, options);
  }

  /** Read once, and set the status from what that shows. */
  async #look(): Promise<void> {
    const cursor = this.#cursor;
    try {
      await new Promise<void>((resolve, reject) => {
        cursor.onIdle = resolve;
        this.#reader.fill(cursor).then(resolve, reject);
      });
      if (this.#mustExist && cursor.checked && cursor.streamId === null) {
        throw new StreamError(cursor.name, { code: "ST004", message: "it does not exist" });
      }
      this.#status = cursor.row && this.#format.isNeedlessEnd(cursor.row) ? 204 : 200;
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
    if (this.#status === 500 || code === "42704") console.error("pg-streams:", error);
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
      if (this.#waiting && this.#offset === 0) send(this.#signOfLife());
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
      this.#toldAfter = cursor.after;
      if (this.#state === "started") await this.#reader.fill(cursor);
    }
    return null;
  }

  /** A quiet prefix's cursor moves with its feed.  The browser's has to, or it would expire. */
  #signOfLife(): string {
    if (this.#state !== "started" || this.#cursor.after === this.#toldAfter) return COMMENT;
    this.#toldAfter = this.#cursor.after;
    return this.#startEvent();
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
    const { id, exists } = this.#format.start();
    return `event: start\nid: ${id}\n${this.#takeRetry()}data: {"exists":${exists}}\n\n`;
  }

  /** Encode the cursor's rows, until there are no more or the text is long enough. */
  #encodeRows(): string {
    let text = "";
    for (let row = this.#cursor.row; row && text.length < SLICE; row = this.#cursor.row) {
      if (this.#cursor.endsWith(row)) {
        this.#state = "ended";
        if (this.#format.isNeedlessEnd(row)) break;
      }
      text += this.#encodeSlice(row);
    }
    return text;
  }

  /** Encode the next slice of a row's event, and move the cursor if that completes it. */
  #encodeSlice(row: EntryRow): string {
    const [, , data, base64, endStatus] = row;
    const [before, after] = this.#format.frame(row);
    const payload = data ?? base64 ?? endStatus ?? "";
    const raw = this.#raw && data !== null;
    const from = this.#offset;
    // A row that was dropped from memory is read again, and may have been removed or erased.
    if (from > 0 && this.#unfinished !== before + payload.length) throw new Error("it has changed");
    let to = from + SLICE;
    // Neither a surrogate pair nor a CR LF may be split.
    if (to < payload.length && /[\ud800-\udbff].|\r\n/sy.test(payload.slice(to - 1, to + 1))) to++;

    const slice = payload.slice(from, to);
    let text: string;
    if (raw) text = slice.replace(/\r\n?|\n/g, "\ndata: ");
    else if (base64 !== null) text = slice.replaceAll("\n", "");
    else text = JSON.stringify(slice).slice(1, -1);

    if (from === 0) text = before + text;
    this.#offset = to < payload.length ? to : 0;
    if (this.#offset > 0) {
      this.#unfinished = before + payload.length;
      return text;
    }
    this.#cursor.advance();
    return `${text}${after}\n\n`;
  }

  close(): void {
    clearInterval(this.#keepAlive);
    this.#reader.abandon(this.#cursor);
  }
}
