"""Serves an event loop's followers of streams, or of prefixes, over one connection.

A follower that has run out of entries files its cursor and sleeps.  One task
reads for all cursors that are due, in one call.  A cursor is due when it is new,
when a notification or a wait in SQL names its stream, after a reconnect and at
every fallback poll.  Nothing is read for a follower that has not asked.

A reply has a bounded size.  The cursors that got nothing of a full reply come
first in the next, so none starves.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import islice

import psycopg
from psycopg import pq

from .connection import MAX_IDLE, Connection
from .cursor import Cursor, ReadAhead
from .database import Database
from .errors import CLOSED, backoff, is_transient, log, sqlstate
from .sql_wait import NEWCOMER_POLL, SqlWait

# Each new follower costs a query.  A crowd of them lets the others read in between.
LOCATED_PER_READ = 50

# Calling a function loads the library, which defines the setting.
CHANNEL = """
    SELECT quote_ident(nullif(current_setting('streams.shared_channel'), ''))
    FROM {s}.stream_channel('-')
"""


class Reader(ABC):
    """StreamReads and FeedReads say what is read, and how."""

    _sql_wait_class = SqlWait

    def __init__(
        self,
        database: Database,
        read_ahead: ReadAhead,
        poll: float,
        batch: int,
        listen: bool | None,
    ) -> None:
        self._database = database
        self._poll = poll
        self._batch = batch
        self._listen = listen
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[str, set[Cursor]] = {}
        self._due: dict[Cursor, None] = {}  # a set that keeps its order
        self._wake = asyncio.Event()
        self._sql_wait = self._sql_wait_class(database, self._wake.set)
        self._read_ahead = read_ahead
        self._task: asyncio.Task[None] | None = None
        self._failures = 0

    def ask(self, cursor: Cursor, peeking: bool = False) -> asyncio.Future[None]:
        """The future is done when the cursor has entries, or if peeking after one read.

        The caller awaits it, and then calls withdraw() however that has ended.
        """
        if cursor.refusal:
            raise cursor.refusal
        if cursor.reply:
            raise RuntimeError("another task is already waiting on this follower")
        if peers := self._waiting.get(cursor.position.stream):
            peers.add(cursor)
        else:
            self._waiting[cursor.position.stream] = {cursor}
        self._due[cursor] = None
        self._wake.set()
        if not self._task or self._task.done():
            self._task = self._loop.create_task(self._run())
        cursor.reply, cursor.peeking = self._loop.create_future(), peeking
        return cursor.reply

    def withdraw(self, cursor: Cursor) -> None:
        cursor.reply = None
        self._due.pop(cursor, None)
        peers = self._waiting[cursor.position.stream]
        peers.remove(cursor)
        if not peers:
            del self._waiting[cursor.position.stream]

    async def close(self) -> None:
        self._fail_all(None, CLOSED)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _cursors(self) -> list[Cursor]:
        return [cursor for peers in self._waiting.values() for cursor in peers]

    def _mark_due(self, streams: Iterable[str]) -> None:
        for stream in streams:
            for cursor in self._waiting.get(stream, ()):
                self._due[cursor] = None

    def _notified(self, notify: pq.PGnotify) -> None:
        self._mark_due(self._concerned_by(notify.extra.decode(errors="replace")))

    def _concerned_by(self, payload: str) -> Iterable[str]:
        """Return the names in a notification, as the cursors are filed under them."""
        return payload.split("\n")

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
            if ready := self._sql_wait.collect():
                # The next wait has the other cursors, if it can start that soon.
                self._mark_due(ready)
                next_look = clock() + NEWCOMER_POLL
            if not listening and (newcomers := self._keep_waiting_in_sql()):
                if clock() >= next_look:
                    self._due.update(dict.fromkeys(newcomers))
                    next_look = clock() + NEWCOMER_POLL
                until = min(until, next_look)
            if self._due:
                await self._serve_due(conn)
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
        cursors = self._cursors()
        if cursors and not wait.positions and not self._due:
            # A wait has no skip_removed, so it would refuse a cursor in mid-history.
            able = [c for c in cursors if not (c.position.after and c.is_catching_up())]
            if able:
                wait.start({cursor.position for cursor in able})
        return [cursor for cursor in cursors if cursor.position not in wait.positions]

    async def _serve_due(self, conn: Connection) -> None:
        new = (cursor for cursor in self._due if not cursor.located)
        for cursor in list(islice(new, LOCATED_PER_READ)):
            try:
                await self._locate(conn, cursor)
            except Exception as error:
                if is_transient(error) or conn.closed:
                    raise
                cursor.fail(sqlstate(error), error)
        await self._let_take(await self._read_due(conn))

    async def _let_take(self, sharers: list[list[Cursor]]) -> None:
        """Let followers that were served take their entries, and ask again."""
        await asyncio.sleep(0)
        for cursors in sharers:
            if len(cursors) > 1 or cursors[0].entries:
                self._read_ahead.note(cursors)

    @abstractmethod
    async def _locate(self, conn: Connection, cursor: Cursor) -> None:
        """Find a new follower's start, alone, where a bad name fails no other."""

    @abstractmethod
    async def _read_due(self, conn: Connection) -> list[list[Cursor]]:
        """Read for some due cursors.

        Return those that are left for _let_take(), by the entries that they share.
        """
