/* The SQL with which a reader follows single streams. */
import { waitSql } from "../database/database.js";
import { sqlstateOf } from "../errors.js";
import type { Cursor } from "./cursor.js";
import { ENTRY_COLUMNS, type EntryRow } from "./entry.js";
import { REPLY_BYTES } from "./read-ahead.js";
import { type Answer, type Occasion, rowsByName, type Session, type Source } from "./source.js";

/** The server gives only the SQLSTATE for a cursor that it refuses. */
const REASONS: Record<string, string> = {
  ST003: "entries after the cursor were trimmed",
  ST004: "it was deleted, or the cursor is past its end",
  42501: "permission denied",
  22023: "the cursor is not valid",
  "22P05": "its next entry has no form in UTF-8",
};

/** The places of the columns that a read adds to those of an entry. */
const ERROR = 7;
const OWED = 8;

/** Three parallel arrays: the names, the seqs and the ids. */
function argumentsOf(cursors: Cursor[]): unknown[] {
  return [
    cursors.map((cursor) => cursor.name),
    cursors.map((cursor) => cursor.after),
    cursors.map((cursor) => cursor.streamId),
  ];
}

/** A stream that is caught up has no rows.  An error, or a lack of room, has a row of its own. */
function answerOf(rows: EntryRow[] | undefined): Answer {
  if (!rows) return "idle";
  if (rows.at(-1)?.[OWED] === "t") rows.pop();
  if (rows.length === 0) return "owed";
  const code = rows[0][ERROR];
  return code ? { code, message: REASONS[code] ?? code } : rows;
}

export class StreamSource implements Source<Cursor> {
  /** Whether the database has stream_read_bounded, which it lacks until it is updated to 0.3.0. */
  #bounded = false;

  concerned(payload: string): string[] {
    return payload.split("\n");
  }

  async prepare({ schema, query }: Session, due: Set<Cursor>, occasion: Occasion) {
    if (occasion === "connect" || (occasion === "poll" && !this.#bounded)) {
      const [[found]] = await query("SELECT to_regproc($1)", [`${schema}.stream_read_bounded`]);
      this.#bounded = found !== null;
    }
    return [...due].filter((cursor) => !cursor.checked);
  }

  /**
   * Turn relative starts into seqs.  This also learns each streamId, so that a name that
   * is deleted and used again is noticed even before the first entry.
   */
  async check({ schema, query }: Session, cursors: Cursor[]): Promise<void> {
    const rows = await query<(string | null)[]>(
      `SELECT (SELECT stream_id FROM ${schema}.stream_info(name)),
              CASE WHEN last = 0 THEN ${schema}.stream_head(name)
                   WHEN last > 0
                   THEN (SELECT min(seq) - 1 FROM ${schema}.stream_read_last(name, last)) END,
              CASE WHEN wanted THEN ${schema}.stream_cursor_at(name, '-infinity') END
         FROM unnest($1::text[], $2::int[], $3::bool[]) AS asked(name, last, wanted)`,
      [
        cursors.map((cursor) => cursor.name),
        cursors.map((cursor) => cursor.last),
        cursors.map((cursor) => cursor.wantsPosition),
      ],
    );
    cursors.forEach((cursor, index) => {
      const [streamId, start, oldestPosition] = rows[index];
      if (streamId !== null) cursor.streamId ??= Number(streamId);
      if (start !== null) cursor.after = Number(start);
      cursor.oldestPosition = Number(oldestPosition);
      cursor.exists = streamId !== null;
      cursor.checked = true;
    });
  }

  async read({ schema, query }: Session, groups: Cursor[][], entries: number, failures: number) {
    const cursors = groups.map((group) => group[0]);
    const bytes = REPLY_BYTES >> Math.min(2 * failures, 20);
    const from = this.#bounded
      ? `owed FROM ${schema}.stream_read_bounded($1, $2, $4, ${bytes}, false, $3)`
      : `false FROM ${schema}.stream_read_many($1, $2, $4, '0', false, $3)`;
    const values = [...argumentsOf(cursors), entries];
    const reply = await query<EntryRow>(`SELECT ${ENTRY_COLUMNS}, error, ${from}`, values);
    const byStream = rowsByName(reply, 0);
    return cursors.map((cursor) => answerOf(byStream.get(cursor.name)));
  }

  wait(schema: string, cursors: Cursor[], timeout: string) {
    return {
      text: `CALL ${schema}.stream_wait($1, $2, ${waitSql("$4")}, $3)`,
      values: [...argumentsOf(cursors), timeout],
    };
  }

  /** Only a data exception, as for an entry that is no valid UTF-8, is raised for one stream. */
  mayBeOneCursors(error: unknown): boolean {
    return sqlstateOf(error).startsWith("22");
  }
}
