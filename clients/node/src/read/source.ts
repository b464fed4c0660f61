/* What a reader needs to know of what it follows: single streams, or prefixes of a feed. */
import type { Row } from "../database/database.js";
import type { ErrorFields } from "../errors.js";
import type { Cursor } from "./cursor.js";
import type { EntryRow } from "./entry.js";

/** The reader's connection. */
export interface Session {
  /** The extension's schema, quoted. */
  schema: string;
  query<R = Row>(text: string, values?: unknown[]): Promise<R[]>;
}

/** Why cursors are due: a new connection, the fallback poll, or anything else. */
export type Occasion = "connect" | "poll" | "news";

/**
 * What a read has found for the cursors at one place.  Without rows or an error they are
 * caught up ("idle"), had no room in the reply ("owed"), or have a new place ("moved").
 */
export type Answer = EntryRow[] | ErrorFields | "idle" | "owed" | "moved";

export interface Source<C extends Cursor> {
  /** Give the names, of those that are followed, that a notification's payload concerns. */
  concerned(payload: string, followed: Map<string, unknown>): Iterable<string>;
  /** Get ready to read the cursors that are due, and give those that need a check first. */
  prepare(session: Session, due: Set<C>, occasion: Occasion): Promise<C[]>;
  /** Try cursors' arguments, and find their places.  Throws if any of them is refused. */
  check(session: Session, cursors: C[]): Promise<void>;
  /**
   * Answer each group of cursors with up to so many entries.  The server's statement_timeout
   * counts the time for sending, so a read asks for less after each failure in a row.
   */
  read(session: Session, groups: C[][], entries: number, failures: number): Promise<Answer[]>;
  /** The CALL that waits for these cursors, and gives the names that are ready. */
  wait(schema: string, cursors: C[], timeout: string): { text: string; values: unknown[] };
  /** Whether a read or a wait may have failed because of one cursor, and not all. */
  mayBeOneCursors(error: unknown): boolean;
}

/** Sort a reply's rows by the column that has the name that they were read for. */
export function rowsByName(reply: EntryRow[], column: number): Map<string, EntryRow[]> {
  const byName = new Map<string, EntryRow[]>();
  for (const row of reply) {
    const name = row[column] as string;
    if (!byName.get(name)?.push(row)) byName.set(name, [row]);
  }
  return byName;
}
