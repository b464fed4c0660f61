"""The reader of followers that each name one stream."""

from itertools import count, groupby
from operator import itemgetter
from typing import Any

import psycopg

from .connection import Connection
from .cursor import Cursor, Position, arrays
from .errors import REASONS
from .reader import Reader
from .rows import ENTRY_COLUMNS, SEQ, STREAM_ID, Row

REPLY_BYTES = 8 << 20

# The positions whose followers are served in one turn of the event loop.  Under load
# they had better get several entries at once, later, than hold up the loop's writers.
SERVED_PER_TURN = 64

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

# The columns of a read that follow an entry's.
ERROR, ELEMENT, OWED = range(7, 10)

# The cursors of one call.  Those at the same position share their entries.  Most are
# alone, and a list for each of those would start the garbage collector.
Groups = dict[Position, Cursor | list[Cursor]]


def _members(group: Cursor | list[Cursor]) -> list[Cursor]:
    return group if isinstance(group, list) else [group]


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
        return await self._read(conn, groups, limit) if groups else []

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
                groups[position] = group = _members(groups[position])
                group.append(cursor)
            elif conn.has_bounded_read or position.stream not in names:
                groups[position], limit = cursor, cursor.limit
                names.add(position.stream)
            else:
                self._due[cursor] = None
        return groups, limit

    async def _read(
        self, conn: Connection, groups: Groups, limit: int
    ) -> list[list[Cursor]]:
        sql = READ if conn.has_bounded_read else READ_AT_0_2_0
        try:
            reply = await conn.query(sql, *arrays(groups), limit)
        except psycopg.DataError as error:
            await self._read_apart(conn, groups, limit, error)
            return []
        elements = count(1) if conn.has_bounded_read else (p.stream for p in groups)
        unanswered = dict(zip(elements, groups))
        served: list[list[Cursor]] = []
        unserved: dict[Cursor, None] = {}
        next_limit = min(2 * limit, self._batch)
        for element, found in groupby(reply, itemgetter(ELEMENT)):
            position, rows = unanswered.pop(element), list(found)
            cursors = _members(groups.pop(position))
            remark = rows.pop() if rows[-1][ERROR] or rows[-1][OWED] else ()
            if rows:
                self._deliver(position, cursors, rows, next_limit)
                served.append(cursors)
                if len(served) == SERVED_PER_TURN:
                    await self._let_take(served)
                    served = []
            elif code := remark[ERROR]:
                for cursor in cursors:
                    cursor.fail(code, REASONS.get(code, code))
            else:
                unserved.update(dict.fromkeys(cursors))
        for group in groups.values():
            for cursor in _members(group):
                if cursor.peeking:
                    cursor.wake()
        if unserved:
            # One entry each is the quickest way for all of them to get something.
            for cursor in unserved:
                cursor.limit = 1
            self._due = unserved | self._due
        return served

    @staticmethod
    def _deliver(
        position: Position, cursors: list[Cursor], rows: list[Row], limit: int
    ) -> None:
        last = rows[-1]
        reached = Position(position.stream, last[SEQ], last[STREAM_ID])
        for cursor in cursors:
            if cursor.position == position:  # or another event loop was faster
                cursor.position, cursor.limit = reached, limit
                cursor.entries.extend(rows)
                cursor.wake()

    async def _read_apart(
        self, conn: Connection, groups: Groups, limit: int, error: psycopg.Error
    ) -> None:
        """Find whose entry has no UTF-8 form: 0.2.0 fails the whole read for it."""
        items = list(groups.items())
        if half := len(items) // 2:
            for some in items[:half], items[half:]:
                await self._let_take(await self._read(conn, dict(some), limit))
        else:
            for cursor in _members(items[0][1]):
                cursor.fail(error.sqlstate, error)
