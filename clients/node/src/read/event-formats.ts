/* The ids and the data of Server-Sent Events, which differ between a stream and a prefix. */
import { PermanentError } from "../errors.js";
import { checkName } from "../input/checks.js";
import { Cursor, type Start } from "./cursor.js";
import { type EntryRow, feedSeqOf, kindOf } from "./entry.js";
import { PrefixCursor, refuseForPrefix } from "./prefix-cursor.js";

export interface EventFormat {
  readonly cursor: Cursor;
  /** The start event's id, from which a browser can resume, and whether its stream exists. */
  start(): { id: string; exists: boolean };
  /** The text of a row's event before its payload, and after it. */
  frame(row: EntryRow): [before: string, after: string];
  /** Whether a row is an end entry that the browser has already, or that it is not to get. */
  isNeedlessEnd(row: EntryRow): boolean;
}

/** The options of sse that bear on the format, once they are checked. */
interface FormatOptions {
  after?: Exclude<Start, "now">;
  streamId?: number;
  mustExist?: boolean;
  raw?: boolean;
}

/** The id of a position in a stream that did not exist yet. */
const BEFORE_CREATION = "0:0";

const badId = () => new PermanentError("22023", "the Last-Event-ID is not valid");

function streamCursor(stream: string, lastEventId: string, options: FormatOptions): Cursor {
  const { after = null, streamId } = options;
  if (!lastEventId) return new Cursor(stream, after, streamId);
  if (lastEventId === BEFORE_CREATION) return new Cursor(stream, 0, streamId);
  const [, id, seq] = lastEventId.match(/^([1-9]\d{0,14}):(\d{1,15})$/) ?? [];
  if (!id) throw badId();
  if (streamId && streamId !== Number(id)) {
    throw new PermanentError("ST004", "the Last-Event-ID is from another stream");
  }
  return new Cursor(stream, Number(seq), Number(id));
}

/** An id is the stream's id and a seq, and each kind of entry is an event of its own type. */
export function streamFormat(
  stream: unknown,
  lastEventId: string,
  options: FormatOptions,
): EventFormat {
  const { after, raw = false } = options;
  const name = checkName(stream);
  if (raw && typeof after === "object" && after?.last === 0) {
    throw new TypeError('a raw response cannot begin at "now", as it has no start event');
  }
  const cursor = streamCursor(name, lastEventId, options);
  cursor.wantsPosition = cursor.after === null && cursor.last !== 0 && !raw;
  return {
    cursor,
    start() {
      const { streamId, after, oldestPosition, row } = cursor;
      // A start at the end entry stands before it, since the end event is still to come.
      const seq = Math.min(after ?? oldestPosition, row ? Number(row[1]) - 1 : Infinity);
      return { id: `${streamId ?? 0}:${seq}`, exists: streamId !== null };
    },
    frame([, seq, data, base64, , , streamId]) {
      const type = data !== null ? "" : `event: ${base64 !== null ? "bytes" : "end"}\n`;
      const quote = raw && data !== null ? "" : '"';
      return [`id: ${streamId}:${seq}\n${type}data: ${quote}`, quote];
    },
    isNeedlessEnd: ([, seq, , , endStatus, , streamId]) =>
      endStatus !== null && (raw || lastEventId === `${streamId}:${seq}`),
  };
}

function prefixCursor(prefix: string, lastEventId: string, options: FormatOptions): PrefixCursor {
  const { after = null, streamId, mustExist, raw } = options;
  refuseForPrefix({ streamId, mustExist, raw });
  const first = PrefixCursor.from(prefix, after);
  if (!lastEventId) return first;
  const [feedSeq, head] = lastEventId.split(":").map(Number);
  const isValid = /^\d+(:\d+)?$/.test(lastEventId) && Number.isSafeInteger(head ?? feedSeq);
  if (!isValid || feedSeq >= head) throw badId();
  return new PrefixCursor(prefix, feedSeq, head);
}

/**
 * An id is a feed_seq, and every row is a message.  In the history, the id also has the
 * head first seen, so that a browser which reconnects goes on with whatever is kept.
 */
export function prefixFormat(
  prefix: string,
  lastEventId: string,
  options: FormatOptions,
): EventFormat {
  const cursor = prefixCursor(prefix, lastEventId, options);
  const idOf = (at: number) => (at < cursor.firstHead ? `${at}:${cursor.firstHead}` : `${at}`);
  return {
    cursor,
    start: () => ({ id: idOf(cursor.after ?? 0), exists: true }),
    frame(row) {
      const [stream, seq, data, base64] = row;
      const before = `id: ${idOf(feedSeqOf(row))}\ndata: {"stream":${JSON.stringify(stream)},"seq":${seq}`;
      if (kindOf(row) !== "entry") return [`${before},"${kindOf(row)}":true`, "}"];
      return [`${before},"${data !== null ? "data" : base64 !== null ? "bytes" : "end"}":"`, '"}'];
    },
    isNeedlessEnd: () => false,
  };
}
