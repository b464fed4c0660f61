"""The reader of followers that each name one stream."""

from typing import Any

import psycopg

from .connection import Connection
from .cursor import Cursor, Position, arrays
from .errors import REASONS
from .reader import Reader
from .rows import ENTRY_COLUMNS, Entry

REPLY_BYTES = 8 << 20

# These give a stream's id, and the seq from which a new follower starts.
LOCATE = (
    "SELECT stream_id, {} FROM (SELECT) one LEFT JOIN {{s}}.stream_info($1) ON true"
)
AT_SEQ = LOCATE.format("$2::bigint")
AT_HEAD = LOCATE.format("{s}.stream_head($1)")
BEFORE_OLDEST = """
    CASE WHEN last_seq > 0 AND first_seq IS DISTINCT FROM 1
         THEN {s}.stream_cursor_at($1, '-infinity') END
"""
BEFORE_LAST = "SELECT min(seq) - 1 FROM {s}.stream_read_last($1, $2::bigint)"
AT_OLDEST = LOCATE.format(BEFORE_OLDEST)
AT_LAST = LOCATE.format(f"coalesce(({BEFORE_LAST}), {BEFORE_OLDEST})")

READ = f"""
    SELECT {ENTRY_COLUMNS}, error, element, owed
    FROM {{s}}.stream_read_bounded($1::text[], $2::bigint[], $4::bigint, {REPLY_BYTES},
                                   false, $3::bigint[])
"""

# Until ALTER EXTENSION streams UPDATE, a reply has no bound, and a cursor is known
# by its stream's name.
READ_AT_0_2_0 = f"""
    SELECT {ENTRY_COLUMNS}, error, stream, false
    FROM {{s}}.stream_read_many($1::text[], $2::bigint[], $4::bigint, '0', false,
                                $3::bigint[])
"""

# The cursors of one call.  Those at the same position share their entries.
Groups = dict[Position, list[Cursor]]


class StreamReads(Reader):
    async def _locate(self, conn: Connection, cursor: Cursor) -> None:
        """Learn the stream_id too, so that a name which is used again is noticed."""
        stream, after, given_id = cursor.position
        how: tuple[Any, ...]
        if cursor.last is not None:
            how = (AT_LAST, stream, cursor.last) if cursor.last else (AT_HEAD, stream)
        else:
            how = (AT_OLDEST, stream) if after is None else (AT_SEQ, stream, after)
        [(stream_id, seq)] = await conn.query(*how)
        if not cursor.located:
            after = after if cursor.last is None else seq
            cursor.position = Position(stream, after, given_id or stream_id)
            cursor.start_seq, cursor.located = seq or 0, True

    async def _read_due(self, conn: Connection) -> list[list[Cursor]]:
        groups, limit = self._take_due(conn)
        if groups:
            await self._read(conn, groups, limit)
        return list(groups.values())

    def _take_due(self, conn: Connection) -> tuple[Groups, int]:
        """Pick the cursors for a call: the oldest, and all with the same limit."""
        groups: Groups = {}
        names: set[str] = set()
        limit = 0
        due, self._due = self._due, {}
        for cursor in due:
            if not cursor.reply or cursor.reply.done():
                continue
            position = cursor.position
            if not cursor.located or cursor.limit != (limit or cursor.limit):
                self._due[cursor] = None
            elif position in groups:
                groups[position].append(cursor)
            elif conn.has_bounded_read or position.stream not in names:
                groups[position], limit = [cursor], cursor.limit
                names.add(position.stream)
            else:
                self._due[cursor] = None
        return groups, limit

    async def _read(self, conn: Connection, groups: Groups, limit: int) -> None:
        sql = READ if conn.has_bounded_read else READ_AT_0_2_0
        try:
            rows = await conn.query(sql, *arrays(groups), limit)
        except psycopg.DataError as error:
            return await self._read_apart(conn, groups, limit, error)
        batches: dict[Any, list[Entry]] = {}
        codes: dict[Any, str] = {}
        owed = set()
        for row in rows:
            if row[7] is not None:
                codes[row[8]] = row[7]
            elif row[9]:
                owed.add(row[8])
            else:
                batches.setdefault(row[8], []).append(Entry(*row[:7]))
        unserved: dict[Cursor, None] = {}
        next_limit = min(2 * limit, self._batch)
        for number, (position, cursors) in enumerate(groups.items(), 1):
            element = number if conn.has_bounded_read else position.stream
            if entries := batches.get(element):
                self._deliver(position, cursors, entries, next_limit)
            elif code := codes.get(element):
                for cursor in cursors:
                    cursor.fail(code, REASONS.get(code, code))
            elif element in owed:
                unserved.update(dict.fromkeys(cursors))
            else:
                for cursor in cursors:
                    if cursor.peeking:
                        cursor.wake()
        if unserved:
            # One entry each is the quickest way for all of them to get something.
            for cursor in unserved:
                cursor.limit = 1
            self._due = unserved | self._due

    @staticmethod
    def _deliver(
        position: Position, cursors: list[Cursor], entries: list[Entry], limit: int
    ) -> None:
        last = entries[-1]
        reached = Position(last.stream, last.seq, last.stream_id)
        for cursor in cursors:
            if cursor.position == position:  # or another event loop was faster
                cursor.position, cursor.limit = reached, limit
                cursor.entries.extend(entries)
                cursor.wake()

    async def _read_apart(
        self, conn: Connection, groups: Groups, limit: int, error: psycopg.Error
    ) -> None:
        """Find whose entry has no UTF-8 form: 0.2.0 fails the whole read for it."""
        items = list(groups.items())
        if half := len(items) // 2:
            await self._read(conn, dict(items[:half]), limit)
            await self._read(conn, dict(items[half:]), limit)
        else:
            for cursor in items[0][1]:
                cursor.fail(error.sqlstate, error)
