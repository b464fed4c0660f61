/* An entry, as the server sends it and as the application gets it. */

export interface Entry {
  stream: string;
  seq: number;
  data: string | null;
  bytes: Buffer | null;
  endStatus: string | null;
  createdAt: Date;
  streamId: number;
}

/** A row under a prefix.  Only one of the kind "entry" has a payload or an end status. */
export interface FeedEntry extends Entry {
  /** Its place in the feed's order, and the cursor to go on from. */
  feedSeq: number;
  /** "deleted" is a stream's deletion, and "removed" an entry that was gone before it was read. */
  kind: "entry" | "deleted" | "removed";
}

/** The values of ENTRY_COLUMNS, and of any columns that a query adds. */
export type EntryRow = [
  stream: string,
  seq: string,
  data: string | null,
  base64: string | null,
  endStatus: string | null,
  createdAtMs: string,
  streamId: string,
  ...more: string[],
];

/** The SQL for created_at in a form that depends on no setting of the session. */
export const CREATED_AT_MS = "(date_part('epoch', created_at) * 1e6)::int8 / 1000";

/** The select list for any function that has the columns of stream_read. */
export const ENTRY_COLUMNS = `stream, seq, data, encode(bytes, 'base64'), end_status,
  ${CREATED_AT_MS}, stream_id`;

export function entryOf(row: EntryRow): Entry {
  return {
    stream: row[0],
    seq: Number(row[1]),
    data: row[2],
    bytes: row[3] === null ? null : Buffer.from(row[3], "base64"),
    endStatus: row[4],
    createdAt: new Date(Number(row[5])),
    streamId: Number(row[6]),
  };
}

/** The select list for any function that has the columns of stream_read_feed. */
export const FEED_COLUMNS = `${ENTRY_COLUMNS}, feed_seq, kind`;

export const feedSeqOf = (row: EntryRow): number => Number(row[7]);
export const kindOf = (row: EntryRow) => row[8] as FeedEntry["kind"];

export function feedEntryOf(row: EntryRow): FeedEntry {
  const entry = entryOf(row) as FeedEntry;
  entry.feedSeq = feedSeqOf(row);
  entry.kind = kindOf(row);
  return entry;
}

/** Whether an end status means that the answer broke off, so that its text is not whole. */
export function isUnfinished(endStatus: string | null): boolean {
  return endStatus === "failed" || endStatus === "abandoned";
}
