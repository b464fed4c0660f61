"""The reader of followers of a prefix, which read its feed.

A follower from the start first catches up: up to the head that it saw when it
began, it reads with skip_removed, and gets whatever is kept.  From there on it
reads without, and so is told of all that it misses.

A reply names a prefix but not a cursor, so a call reads each prefix once.  The
prefix's followers that are further on take the rows behind their own cursors.
"""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import psycopg

from .connection import Connection, names_array, numbers_array
from .cursor import Cursor, Position
from .errors import is_transient
from .reader import Reader
from .rows import ENTRY_COLUMNS, FEED_SEQ, Row
from .sql_wait import FeedWait

HEAD = "SELECT {s}.stream_feed_head($1, $2::bigint)"

READ = f"""
    SELECT {ENTRY_COLUMNS}, feed_seq, kind, prefix
    FROM {{s}}.stream_read_feeds($1::text[], $2::bigint[], $3::bigint, $4::boolean)
"""

# How far each cursor can move without passing a row of its prefix.  One that is
# catching up can move to its head once nothing kept lies before that.  An empty
# read does not show this, as a standby may lag, and a new feed may still be
# numbering its history.  Then a read from 0 is empty too, and 0 cannot move.
ADVANCE = """
    SELECT CASE
        WHEN after >= head THEN {s}.stream_feed_head(prefix, after)
        WHEN {s}.stream_feed_head(prefix) < head THEN after
        WHEN coalesce(
            (SELECT feed_seq > head FROM {s}.stream_read_feed(prefix, after, 1, true)),
            EXISTS (SELECT FROM {s}.stream_read_feed(prefix, 0, 1))
                OR {s}.stream_feed_head(prefix, 0) >= head) THEN head
        ELSE after END
    FROM unnest($1::text[], $2::bigint[], $3::bigint[])
         WITH ORDINALITY cursors (prefix, after, head, n)
    ORDER BY n
"""

feed_seq_of = itemgetter(FEED_SEQ)


class Group(NamedTuple):
    """The cursors that share an element of a call.  None is behind after."""

    prefix: str
    after: int
    cursors: list[Cursor]


class FeedReads(Reader):
    """A cursor's position has the prefix as its stream, and a feed_seq as after."""

    _sql_wait_class = FeedWait

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lengths: set[int] = set()  # of the prefixes that have been read

    def _concerned_by(self, payload: str) -> Iterable[str]:
        if not payload:  # a feed has changed, or names were left out
            return self._waiting
        return {name[:n] for name in payload.split("\n") for n in self._lengths}

    async def _locate(self, conn: Connection, cursor: Cursor) -> None:
        prefix, after, _ = cursor.position
        given = cursor.head or after or None  # which the server is to check
        [(head,)] = await conn.query(HEAD, prefix, given)
        if not cursor.located:
            if cursor.last == 0:
                after = head
            elif not given:
                cursor.head = head
            cursor.start_seq, cursor.located = after or 0, True
            cursor.position = Position(prefix, cursor.start_seq, None)
            cursor.advanced_at = self._loop.time()

    async def _read_due(self, conn: Connection) -> list[list[Cursor]]:
        groups, limit, catching_up = self._take_due()
        served: list[list[Cursor]] = []
        empty: list[Group] = []

        async def read(some: list[Group]) -> None:
            rows = await conn.query(READ, *_arrays(some), limit, catching_up)
            batches: dict[str, list[Row]] = {}
            for row in rows:
                batches.setdefault(row[9], []).append(row)
            # The reply may have been full before the prefixes behind its last row.
            unserved: dict[Cursor, None] = {}
            while rows and some[-1].prefix not in batches:
                unserved.update(dict.fromkeys(some.pop().cursors))
            self._due = unserved | self._due
            for group in some:
                if entries := batches.get(group.prefix):
                    self._deliver(group, entries, limit)
                    served.append(group.cursors)
                else:
                    empty.append(group)

        await self._apart(conn, groups, read)
        await self._advance_idle(conn, [c for group in empty for c in group.cursors])
        return served

    def _take_due(self) -> tuple[list[Group], int, bool]:
        """Pick the cursors for a call: the oldest, and all that can go with it."""
        groups: dict[str, Group] = {}
        limit, catching_up = 0, False
        due, self._due = self._due, {}
        for cursor in due:
            if not cursor.reply or cursor.reply.done():
                continue
            prefix, after = cursor.position.stream, cursor.position.after or 0
            if cursor.located and not groups:
                limit, catching_up = cursor.limit, cursor.is_catching_up()
            group = groups.get(prefix)
            if not cursor.located or cursor.is_catching_up() != catching_up:
                self._due[cursor] = None
            elif not group and cursor.limit == limit:
                groups[prefix] = Group(prefix, after, [cursor])
                self._lengths.add(len(prefix))
            elif group and group.after == after:
                group.cursors.append(cursor)
            elif group and group.after < after and not catching_up:
                group.cursors.append(cursor)
            else:
                self._due[cursor] = None
        return list(groups.values()), limit, catching_up

    def _deliver(self, group: Group, entries: list[Row], limit: int) -> None:
        last = entries[-1][FEED_SEQ]
        for cursor in group.cursors:
            after = cursor.position.after or 0
            if group.after <= after < last:
                reached = min(last, cursor.head) if cursor.is_catching_up() else last
                first = bisect_right(entries, after, key=feed_seq_of)
                end = bisect_right(entries, reached, key=feed_seq_of)
                cursor.entries.extend(entries[first:end])
                cursor.position = Position(group.prefix, reached, None)
                cursor.limit = min(2 * limit, self._batch)
            if cursor.entries:
                cursor.wake()
            else:
                self._due[cursor] = None

    async def _advance_idle(self, conn: Connection, cursors: list[Cursor]) -> None:
        """Move cursors whose read was empty, so that they never get older than keep."""
        now = self._loop.time()
        places: dict[tuple[str, int, int], list[Cursor]] = {}
        for cursor in cursors:
            if cursor.is_catching_up() or cursor.advanced_at + self._poll / 2 < now:
                prefix, after, _ = cursor.position
                head = cursor.head if cursor.is_catching_up() else 0
                places.setdefault((prefix, after or 0, head), []).append(cursor)

        async def advance(some: list[Group]) -> None:
            heads = numbers_array([group.cursors[0].head for group in some])
            rows = await conn.query(ADVANCE, *_arrays(some), heads)
            for group, (after,) in zip(some, rows):
                self._advance(group, after, now)

        groups = [
            Group(prefix, after, them) for (prefix, after, _), them in places.items()
        ]
        await self._apart(conn, groups, advance)
        for cursor in cursors:
            if cursor.peeking and cursor not in self._due:
                cursor.wake()

    def _advance(self, group: Group, after: int, now: float) -> None:
        old = Position(group.prefix, group.after, None)
        new = old._replace(after=after)
        if old in self._sql_wait.positions:  # that wait is as good for the new one
            self._sql_wait.positions.add(new)
        for cursor in group.cursors:
            if cursor.position == old:  # or another event loop was faster
                if cursor.is_catching_up() and after > group.after:
                    self._due[cursor] = None  # for the rows that skip_removed hid
                cursor.position, cursor.advanced_at = new, now

    async def _apart(
        self,
        conn: Connection,
        groups: list[Group],
        call: Callable[[list[Group]], Awaitable[None]],
    ) -> None:
        """One cursor's error fails a whole call.  Halving the call finds whose."""
        try:
            if groups:
                await call(list(groups))
        except psycopg.Error as error:
            if is_transient(error) or conn.closed:
                raise
            if half := len(groups) // 2:
                await self._apart(conn, groups[:half], call)
                await self._apart(conn, groups[half:], call)
                return
            for cursor in groups[0].cursors:
                if cursor.position.after == groups[0].after:
                    cursor.fail(error.sqlstate, error)
                else:
                    self._due[cursor] = None


def _arrays(groups: list[Group]) -> tuple[str, str]:
    prefixes, afters, _ = zip(*groups)
    return names_array(prefixes), numbers_array(afters)
