"""Serves all followers of an event loop over one connection.

A follower that has run out of entries files its cursor and sleeps.  One task
reads for all cursors that are due, in one call.  A cursor is due when it is new,
when a notification or a wait in SQL names its stream, after a reconnect and at
every fallback poll.  Nothing is read for a follower that has not asked.

A reply has a bounded size.  The cursors that got nothing of a full reply come
first in the next, so none starves.
"""

import asyncio
from collections.abc import Iterable
from itertools import islice
from typing import Any

import psycopg
from psycopg import pq

from .connection import MAX_IDLE, Connection
from .cursor import Cursor, Position, ReadAhead, arrays
from .database import Database
from .errors import CLOSED, REASONS, backoff, is_transient, log, sqlstate
from .rows import ENTRY_COLUMNS, Entry
from .sql_wait import NEWCOMER_POLL, SqlWait

REPLY_BYTES = 8 << 20

# Each new follower costs a query.  A crowd of them lets the others read in between.
LOCATED_PER_READ = 50

# Calling a function loads the library, which defines the setting.
CHANNEL = """
    SELECT quote_ident(nullif(current_setting('streams.shared_channel'), ''))
    FROM {s}.stream_channel('-')
"""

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


class Reader:
    def __init__(
        self, database: Database, poll: float, batch: int, listen: bool | None
    ) -> None:
        self._database = database
        self._poll = poll
        self._batch = batch
        self._listen = listen
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[str, set[Cursor]] = {}
        self._due: dict[Cursor, None] = {}  # a set that keeps its order
        self._wake = asyncio.Event()
        self._sql_wait = SqlWait(database, self._wake.set)
        self._read_ahead = ReadAhead()
        self._task: asyncio.Task[None] | None = None
        self._failures = 0

    async def ask(self, cursor: Cursor, peeking: bool = False) -> None:
        """Return when the cursor has entries, or if peeking after one read."""
        if cursor.refusal:
            raise cursor.refusal
        if cursor.reply:
            raise RuntimeError("another task is already waiting on this follower")
        stream = cursor.position.stream
        peers = self._waiting.setdefault(stream, set())
        peers.add(cursor)
        self._due[cursor] = None
        self._wake.set()
        if not self._task or self._task.done():
            self._task = self._loop.create_task(self._run())
        cursor.reply, cursor.peeking = self._loop.create_future(), peeking
        try:
            await cursor.reply
        finally:
            cursor.reply = None
            self._due.pop(cursor, None)
            peers.remove(cursor)
            if not peers:
                del self._waiting[stream]

    async def close(self) -> None:
        self._fail_all(None, CLOSED)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _cursors(self) -> list[Cursor]:
        return [cursor for peers in self._waiting.values() for cursor in peers]

    def _mark_due(self, streams: Iterable[str]) -> None:
        for stream in streams:
            if peers := self._waiting.get(stream):
                self._due.update(dict.fromkeys(peers))

    def _notified(self, notify: pq.PGnotify) -> None:
        self._mark_due(notify.extra.decode(errors="replace").split("\n"))

    def _fail_all(self, code: str | None, reason: object) -> None:
        for cursor in self._cursors():
            cursor.fail(code, reason)

    async def _run(self) -> None:
        """Keep a connection for as long as anyone needs one."""
        while self._waiting:
            try:
                conn = await self._database.connect()
                try:
                    await self._serve(conn)
                finally:
                    conn.drop()
                    await self._sql_wait.stop()
            except Exception as error:
                if is_transient(error):
                    log.warning("stream reader will reconnect: %r", error)
                else:
                    self._fail_all(sqlstate(error), error)
                self._failures += 1
                await asyncio.sleep(backoff(self._failures))

    async def _serve(self, conn: Connection) -> None:
        """Read for the cursors that are due, until none has waited for long."""
        listening = await self._try_to_listen(conn)
        # The first poll is due at once.  Coming after LISTEN, it finds whatever
        # was committed while nobody listened.
        clock = self._loop.time
        next_poll = next_look = needed_at = clock()
        while self._waiting or clock() < needed_at + MAX_IDLE:
            if self._waiting:
                needed_at = clock()
            if clock() >= next_poll:
                if not conn.has_bounded_read:
                    await conn.survey()  # the extension may have been updated
                self._mark_due(self._waiting)
                next_poll = clock() + self._poll
            until = min(next_poll, needed_at + MAX_IDLE)
            if not listening and (newcomers := self._keep_waiting_in_sql()):
                if clock() >= next_look:
                    self._due.update(dict.fromkeys(newcomers))
                    next_look = clock() + NEWCOMER_POLL
                until = min(until, next_look)
            if self._due:
                await self._read_due(conn)
                self._failures = 0
            else:
                await self._sleep(conn, until)
            # The notify handler sees only what arrives during a query.
            while notify := conn.pgconn.notifies():
                self._notified(notify)

    async def _try_to_listen(self, conn: Connection) -> bool:
        wanted = not conn.pooled if self._listen is None else self._listen
        if not wanted or conn.standby:
            return False
        [(channel,)] = await conn.query(CHANNEL)
        if not channel:
            return False
        conn.pgconn.notify_handler = self._notified
        try:
            await conn.query(f"LISTEN {channel}")
        except psycopg.errors.InsufficientPrivilege:
            return False
        return True

    async def _sleep(self, conn: Connection, until: float) -> None:
        """Wait for the server, a new cursor or the time, whichever is first."""
        fileno = conn.fileno()
        self._wake.clear()
        self._loop.add_reader(fileno, self._wake.set)
        timer = self._loop.call_at(until, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()
            self._loop.remove_reader(fileno)
        conn.pgconn.consume_input()

    def _keep_waiting_in_sql(self) -> list[Cursor]:
        """Have a wait in SQL running, and return the cursors that it lacks."""
        wait = self._sql_wait
        self._mark_due(wait.collect())
        cursors = self._cursors()
        if cursors and not wait.positions and not self._due:
            wait.start({cursor.position for cursor in cursors})
        return [cursor for cursor in cursors if cursor.position not in wait.positions]

    async def _read_due(self, conn: Connection) -> None:
        new = (cursor for cursor in self._due if not cursor.located)
        for cursor in list(islice(new, LOCATED_PER_READ)):
            await _locate(conn, cursor)
        groups, limit = self._take_due(conn)
        if groups:
            await self._read(conn, groups, limit)
        await asyncio.sleep(0)  # the followers take entries, and ask again
        for cursors in groups.values():
            if len(cursors) > 1 or cursors[0].entries:
                self._read_ahead.note(cursors)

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


async def _locate(conn: Connection, cursor: Cursor) -> None:
    """Find a new follower's start, alone, where a bad name cannot fail the others.

    This also learns the stream_id, so that a name which is deleted and used again
    is noticed even before the first entry.
    """
    stream, after, given_id = cursor.position
    how: tuple[Any, ...]
    if cursor.last is not None:
        how = (AT_LAST, stream, cursor.last) if cursor.last else (AT_HEAD, stream)
    else:
        how = (AT_OLDEST, stream) if after is None else (AT_SEQ, stream, after)
    try:
        [(stream_id, seq)] = await conn.query(*how)
    except Exception as error:
        if is_transient(error) or conn.closed:
            raise
        return cursor.fail(sqlstate(error), error)
    if not cursor.located:
        after = after if cursor.last is None else seq
        cursor.position = Position(stream, after, given_id or stream_id)
        cursor.start_seq, cursor.located = seq or 0, True
