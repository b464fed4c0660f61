"""Waiting in SQL, on a second connection, for a reader that cannot LISTEN.

That is so through a pooler, on a standby, for a role that may not listen on the
shared channel, and where that channel is off.
"""

import asyncio
from collections.abc import Callable, Iterable

import psycopg

from .connection import Connection
from .cursor import Position, arrays
from .database import Database
from .durations import interval

WAIT = "CALL {s}.stream_wait($1::text[], $2::bigint[], $4::interval, $3::bigint[])"
WAITING_READ = """
    SELECT array_agg(stream)
    FROM {s}.stream_read_many($1::text[], $2::bigint[], 1, $4::interval, false,
                              $3::bigint[])
"""
WAIT_FEED = "CALL {s}.stream_wait_feed($1::text[], $2::bigint[], $3::interval)"

# After these errors of a wait, reading for all cursors tells whose grant or feed
# is gone.  The last is a cancellation.
TOLD_BY_READING = "42501", "42704", "57014"

# A running wait cannot take on more cursors.  It lasts WAIT_SECONDS at most, and
# until the next one starts the reader polls those that it lacks.
WAIT_SECONDS = 1
NEWCOMER_POLL = 0.02


class SqlWait:
    """Runs one wait at a time, and calls on_end when that has ended."""

    _sql: str | None = WAIT
    _sql_without_call: str | None = WAITING_READ

    def __init__(self, database: Database, on_end: Callable[[], None]) -> None:
        self.positions: set[Position] = set()  # those of the running wait
        self._database = database
        self._on_end = on_end
        self._conn: Connection | None = None
        self._task: asyncio.Task[Iterable[str]] | None = None

    def start(self, positions: set[Position]) -> None:
        self.positions = positions
        self._task = asyncio.create_task(self._wait())
        self._task.add_done_callback(lambda _: self._on_end())

    def collect(self) -> Iterable[str]:
        """If the wait has ended, return the streams to read, or raise its error."""
        if not self._task or not self._task.done():
            return ()
        task, self._task, self.positions = self._task, None, set()
        return task.result()

    async def stop(self) -> None:
        task, self._task, self.positions = self._task, None, set()
        if self._conn:
            self._conn.drop()
        if task:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _wait(self) -> Iterable[str]:
        if not self._conn or self._conn.closed:
            self._conn = await self._database.connect()
        time = min(WAIT_SECONDS, self._conn.longest_wait)
        try:
            if self._sql:
                params = *self._arrays(), interval(time)
                [(ready,)] = await self._conn.query(self._sql, *params, sleep=time)
                return ready or ()
        except psycopg.errors.FeatureNotSupported:
            # A standby refuses a CALL if SERIALIZABLE is the default.
            if self._sql is self._sql_without_call:
                raise
            self._sql = self._sql_without_call
            return ()
        except psycopg.Error as error:
            if error.sqlstate not in TOLD_BY_READING:
                raise
        await asyncio.sleep(NEWCOMER_POLL)
        return [position.stream for position in self.positions]

    def _arrays(self) -> tuple[str, ...]:
        return arrays(self.positions)


class FeedWait(SqlWait):
    """Waits for prefixes.  No read of a feed waits, so without CALL it polls."""

    _sql = WAIT_FEED
    _sql_without_call = None

    def _arrays(self) -> tuple[str, ...]:
        return arrays(self.positions)[:2]
