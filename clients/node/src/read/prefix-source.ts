/*
 * The SQL with which a reader follows prefixes of feeds.
 *
 * A feed forgets removed rows after a while, and then refuses the cursors from before
 * them, whatever their prefix.  Two things keep a follower from meeting that needlessly.
 * From the start it reads with skip_removed, as far as the head that it first saw.  And
 * each poll moves the cursors of quiet followers along with the feed.
 */
import { waitSql } from "../database/database.js";
import { sqlstateOf } from "../errors.js";
import { type EntryRow, FEED_COLUMNS, feedSeqOf } from "./entry.js";
import type { PrefixCursor } from "./prefix-cursor.js";
import { sizeOf } from "./read-ahead.js";
import { type Answer, type Occasion, rowsByName, type Session, type Source } from "./source.js";

/** The place of the column that a read adds to those of a feed's entry. */
const PREFIX = 9;
/** The server ends a reply at 16 MB without saying so.  A character is at most 4 of its bytes. */
const MAY_BE_FULL = (16 << 20) / 4;

export class PrefixSource implements Source<PrefixCursor> {
  /** The lengths of the prefixes that have been read, so that a name costs a look-up for each. */
  #lengths = new Set<number>();

  /** An empty payload concerns all prefixes, and a name those that it begins with. */
  concerned(payload: string, followed: Map<string, unknown>): Iterable<string> {
    if (payload === "") return followed.keys();
    const prefixes: string[] = [];
    for (const name of payload.split("\n")) {
      for (const length of this.#lengths) {
        const prefix = name.slice(0, length);
        if (followed.has(prefix)) prefixes.push(prefix);
      }
    }
    return prefixes;
  }

  /**
   * A check also moves quiet cursors.  Those of one prefix then have the same place, so
   * followers that came at different times share a read.
   */
  async prepare(_: Session, due: Set<PrefixCursor>, occasion: Occasion) {
    const places = new Map<string, number | null>();
    const scattered = new Set<string>();
    for (const { name, after } of due) {
      this.#lengths.add(name.length);
      if (!places.has(name)) places.set(name, after);
      else if (places.get(name) !== after) scattered.add(name);
    }
    return [...due].filter(
      ({ checked, quiet, name }) =>
        !checked || (quiet && (occasion !== "news" || scattered.has(name))),
    );
  }

  /** With a cursor, the head is the furthest one that passes no row under the prefix. */
  async check({ schema, query }: Session, cursors: PrefixCursor[]): Promise<void> {
    const heads = await query(
      `SELECT ${schema}.stream_feed_head(prefix, after)
         FROM unnest($1::text[], $2::int8[]) AS asked(prefix, after)`,
      [cursors.map(({ name }) => name), cursors.map(({ headAfter }) => headAfter)],
    );
    for (const [index, cursor] of cursors.entries()) cursor.takeHead(Number(heads[index][0]));
  }

  async read(session: Session, groups: PrefixCursor[][], entries: number, failures: number) {
    const share = (count: number) => Math.ceil(count / 4 ** Math.min(failures, 10));
    const cursors = groups.slice(0, share(groups.length)).map((group) => group[0]);
    const prefixes = cursors.map((cursor) => cursor.name);
    const reply = await session.query<EntryRow>(
      `SELECT ${FEED_COLUMNS}, prefix FROM ${session.schema}.stream_read_feeds($1, $2, $3, $4)`,
      [prefixes, cursors.map((cursor) => cursor.after), share(entries), cursors[0].skipsRemoved],
    );
    const byPrefix = rowsByName(reply, PREFIX);
    const reached =
      sizeOf(reply) < MAY_BE_FULL
        ? prefixes.length
        : prefixes.indexOf(reply[reply.length - 1][PREFIX]) + 1;

    const answers = groups.map(([cursor], index): Answer => {
      if (index >= reached) return "owed";
      let rows = byPrefix.get(cursor.name);
      // Beyond the first head, a removed row must not be passed in silence.
      if (cursor.skipsRemoved) rows = rows?.filter((row) => feedSeqOf(row) <= cursor.firstHead);
      return rows?.length ? rows : "idle";
    });
    const idle = groups.filter((_, index) => answers[index] === "idle");
    if (!cursors[0].skipsRemoved) {
      for (const cursor of idle.flat()) cursor.quiet = true;
      return answers;
    }
    await this.#leaveHistory(session, idle);
    return answers.map((answer, index) => (groups[index][0].skipsRemoved ? answer : "moved"));
  }

  /**
   * Move cursors to their first head, if nothing is left before it.  An empty read does not
   * prove that: the feed may be numbering its history, or this may be a standby that is
   * behind.  A role that reads one part cannot see the feed's row, but the history is
   * numbered if a read from the start gives any row, or if the head from there is far enough.
   */
  async #leaveHistory({ schema, query }: Session, groups: PrefixCursor[][]): Promise<void> {
    if (groups.length === 0) return;
    const cursors = groups.map((group) => group[0]);
    const rows = await query(
      `SELECT ${schema}.stream_feed_head(name) >= head, coalesce(
                (SELECT feed_seq > head FROM ${schema}.stream_read_feed(name, after, 1, true)),
                EXISTS (SELECT FROM ${schema}.stream_read_feed(name, 0, 1))
                  OR ${schema}.stream_feed_head(name, 0) >= head)
         FROM unnest($1::text[], $2::int8[], $3::int8[]) AS asked(name, after, head)`,
      [
        cursors.map((cursor) => cursor.name),
        cursors.map((cursor) => cursor.after),
        cursors.map((cursor) => cursor.firstHead),
      ],
    );
    for (const [index, group] of groups.entries()) {
      const [hasHead, nothingLeft] = rows[index].map((value) => value === "t");
      for (const cursor of group) {
        cursor.awaitsHistory = hasHead && !nothingLeft;
        if (hasHead && nothingLeft) cursor.after = cursor.firstHead;
      }
    }
  }

  wait(schema: string, cursors: PrefixCursor[], timeout: string) {
    return {
      text: `CALL ${schema}.stream_wait_feed($1, $2, ${waitSql("$3")})`,
      values: [
        cursors.map(({ name }) => name),
        cursors.map(({ waitsAfter }) => waitsAfter),
        timeout,
      ],
    };
  }

  /** A feed's calls raise for a bad prefix or cursor, a missing grant and a missing feed. */
  mayBeOneCursors(error: unknown): boolean {
    return /^(22|ST|42501|42704)/.test(sqlstateOf(error));
  }
}
