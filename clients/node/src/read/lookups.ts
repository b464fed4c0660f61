/* The reads that do not wait: what a stream holds now, and which streams there are. */
import type { Commands } from "../database/commands.js";
import { sqlstateOf } from "../errors.js";
import { type Duration, durationOf } from "../input/duration.js";
import { CREATED_AT_MS, ENTRY_COLUMNS, type Entry, type EntryRow, entryOf } from "./entry.js";

export interface StreamInfo {
  stream: string;
  streamId: number;
  /** Null if no entry is kept. */
  firstSeq: number | null;
  lastSeq: number;
  endStatus: string | null;
  createdAt: Date;
  ttl: Duration | null;
  maxEntries: number | null;
  maxAge: Duration | null;
  idleTimeout: Duration | null;
  metadata: unknown;
}

export interface ReadOptions {
  /** Start after this seq.  Default: at the oldest entry kept. */
  after?: number | null;
  /** The most entries to give. */
  limit?: number;
  /** Of the entry that the seq came from, so that a reused name is noticed. */
  streamId?: number | null;
}

const PAGE = 1000;

const msSql = (column: string) => `(date_part('epoch', ${column}) * 1000)::int8`;
const INFO_COLUMNS = `stream_id, first_seq, last_seq, end_status, ${CREATED_AT_MS},
  ${msSql("ttl")}, max_entries, ${msSql("max_age")}, ${msSql("idle_timeout")}, metadata`;

function infoOf(stream: string, row: (string | null)[]): StreamInfo {
  const [id, first, last, endStatus, createdAt, ttl, maxEntries, maxAge, idleTimeout, json] = row;
  return {
    stream,
    streamId: Number(id),
    firstSeq: first === null ? null : Number(first),
    lastSeq: Number(last),
    endStatus,
    createdAt: new Date(Number(createdAt)),
    ttl: ttl && durationOf(Number(ttl)),
    maxEntries: maxEntries === null ? null : Number(maxEntries),
    maxAge: maxAge && durationOf(Number(maxAge)),
    idleTimeout: idleTimeout && durationOf(Number(idleTimeout)),
    metadata: json && JSON.parse(json),
  };
}

export function info(commands: Commands, stream: string): Promise<StreamInfo | null> {
  return commands.read(stream, "look up stream", async ({ schema, query }) => {
    const [row] = await query(`SELECT ${INFO_COLUMNS} FROM ${schema}.stream_info($1)`, [stream]);
    return row ? infoOf(stream, row) : null;
  });
}

/**
 * Yield the streams with a prefix that the role may read, by name.
 *
 * Only stream_stats gives pages, and only stream_info and stream_list give settings.
 * stream_stats also shows streams that the role may merely consume or monitor, for
 * which stream_info raises.  stream_list leaves those out, but it also walks all longer
 * names, so it is the second choice.
 */
export async function* list(commands: Commands, prefix: string): AsyncGenerator<StreamInfo> {
  for (let after: string | null = null; ; ) {
    const rows = await commands.read(prefix, "list streams under", ({ schema, query }) => {
      const page = (lookUp: string): Promise<string[][]> =>
        query(
          `SELECT name, ${INFO_COLUMNS}
             FROM (SELECT stream FROM ${schema}.stream_stats($1, $2, ${PAGE})) AS page(name)
             LEFT JOIN LATERAL ${schema}.${lookUp}(name) ON stream = name
            ORDER BY name COLLATE pg_catalog."C"`,
          [prefix, after],
        );
      return page("stream_info").catch((error) => {
        if (sqlstateOf(error) !== "42501") throw error;
        return page("stream_list");
      });
    });
    for (const [name, ...row] of rows) {
      if (row[0] !== null) yield infoOf(name, row);
      after = name;
    }
    if (rows.length < PAGE) return;
  }
}

/** Yield a stream's entries up to the last one that it has when the iteration starts. */
export async function* read(
  commands: Commands,
  stream: string,
  { after = null, limit = Infinity, streamId = null }: ReadOptions,
): AsyncGenerator<Entry> {
  const found = await info(commands, stream);
  streamId ??= found?.streamId ?? null;
  // The server is asked even if there is nothing to give, since it checks the cursor.
  for (let left = limit; left > 0; ) {
    const rows: EntryRow[] = await commands.read(stream, "read stream", ({ schema, query }) =>
      query<EntryRow>(`SELECT ${ENTRY_COLUMNS} FROM ${schema}.stream_read($1, $2, $3, '0', $4)`, [
        stream,
        after,
        Math.min(left, PAGE),
        streamId,
      ]),
    );
    if (!found || rows.length === 0) return;
    for (const row of rows) {
      const entry = entryOf(row);
      // The server repeats the end entry for a cursor that is on it.
      if (entry.seq === after || entry.seq > found.lastSeq) return;
      after = entry.seq;
      left--;
      yield entry;
    }
    if (after === found.lastSeq) return;
  }
}
