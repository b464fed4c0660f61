"""A connection of the client's own, which is dropped when it breaks or goes silent."""

import os
import socket
import time
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import nullcontext, suppress
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg
from psycopg.pq import Format, TransactionStatus
from psycopg.waiting import wait_async

from .errors import Refusal, is_from_standby, sqlstate

if TYPE_CHECKING:
    from .database import Database

T = TypeVar("T")

# What a statement gets that names the extension in a schema which it has left.
EXTENSION_MOVED = "3F000", "42883"

# The seconds after which an unused connection is closed, so that a client which
# a reloaded module has left behind does not keep it.
MAX_IDLE = 60

# A pooler hands out a process id of its own at login.  Without a pooler,
# client_connection_check_interval ends a backend that we hang up on while it
# waits for a lock.  transaction_timeout is new in PostgreSQL 17.
SURVEY = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT extnamespace::regnamespace::text, extversion, pg_is_in_recovery(),
           current_setting('default_transaction_isolation'),
           (SELECT min(setting::int) FROM pg_catalog.pg_settings
             WHERE name IN ('statement_timeout', 'transaction_timeout')
               AND setting <> '0'),
           CASE WHEN pg_backend_pid() = {pid}
                THEN set_config('client_connection_check_interval', '1s', false) END
    FROM pg_catalog.pg_extension WHERE extname = 'streams'
"""


# Lists of these types go as binary arrays.  For a plain list, psycopg looks at all
# elements twice to choose a type, and sends text.
class Texts(list[str | None]):
    pass


class Byteas(list[bytes | None]):
    pass


def columns(rows: Collection[Sequence[Any]], width: int) -> list[list[Any]]:
    """Do zip(*rows), whose iterator for each row would start the garbage collector."""
    return [[*map(itemgetter(n), rows)] for n in range(width)]


def names_array(names: Iterable[str]) -> str:
    """Spell an array of names or keys, which is several times faster than psycopg."""
    escaped = "\0".join(names).replace("\\", "\\\\").replace('"', '\\"')
    return '{"' + escaped.replace("\0", '","') + '"}'


def numbers_array(numbers: Iterable[int | None]) -> str:
    return "{" + repr(list(numbers))[1:-1].replace("None", "NULL") + "}"


def hang_up(conn: Any) -> None:
    """Make the running statement fail, in any thread, without waiting for the server.

    conn is a connection of psycopg or psycopg2.
    """
    with suppress(Exception):  # it is closed already
        with socket.socket(fileno=os.dup(conn.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


class Connection(psycopg.AsyncConnection[Any]):
    """Runs statements in READ COMMITTED.  Behind a pooler it keeps no session state.

    Database.connect() makes it.  Once it is closed, its owner makes another.
    """

    database: "Database"
    turn: int  # Database.turn when it was made
    timeout: float  # the seconds of silence after which it is dropped

    # survey() finds these.
    schema: str
    pooled: bool
    standby: bool
    has_bounded_read: bool
    longest_wait: float  # the seconds of sleep that the user's limits allow
    _read_committed: bool
    _cursors: dict[str, tuple[psycopg.AsyncRawCursor[Any], str]]

    _sleep = 0.0  # the seconds for which the running statement may rightly be silent
    _running = False

    async def survey(self) -> None:
        """Find the extension, and what lies between us and the server."""
        query = SURVEY.format(pid=self.info.backend_pid)
        cursor = await self.execute(query, prepare=False)
        cursor.nextset()
        if not (row := await cursor.fetchone()):
            raise Refusal("42883", "run CREATE EXTENSION streams first")
        schema, version, self.standby, isolation, limit_ms, direct = row
        self.schema = self.database.schema or schema
        self._cursors = {}
        self.pooled = self.database.pooled = direct is None
        self.has_bounded_read = version != "0.2.0"
        self.longest_wait = limit_ms / 2000 if limit_ms else float("inf")
        self._read_committed = isolation == "read committed"
        self.prepare_threshold = None if self.pooled else 5
        for kind, name in (Texts, "text"), (Byteas, "bytea"):
            oid = self.adapters.types[name].array_oid
            dumper = self.adapters.get_dumper_by_oid(oid, Format.BINARY)
            self.adapters.register_dumper(kind, dumper)
        await self.set_isolation_level(psycopg.IsolationLevel.READ_COMMITTED)

    async def query(self, sql: str, *params: object, sleep: float = 0) -> list[Any]:
        """Return the rows of a statement, in which {s} is the extension's schema.

        sleep is the time for which the statement may wait on the server.
        """
        needs_no_block = (
            self._read_committed
            or sql.startswith(("BEGIN", "CALL"))
            or self.pgconn.transaction_status != TransactionStatus.IDLE
        )
        self._sleep = sleep
        try:
            async with nullcontext() if needs_no_block else self.transaction():
                return await self._fetch(sql, params)
        except Exception as error:
            if standby := is_from_standby(error):  # another host may be the primary
                self.database.turn = self.turn + 1
            idle = self.pgconn.transaction_status == TransactionStatus.IDLE
            if standby or not idle or sqlstate(error) in EXTENSION_MOVED:
                self.drop()
            raise

    async def _fetch(self, sql: str, params: tuple[object, ...]) -> list[Any]:
        """A cursor that runs the same statement again keeps its type adapters."""
        if sql not in self._cursors:
            statement = sql.replace("{s}", self.schema)
            self._cursors[sql] = psycopg.AsyncRawCursor(self), statement
        cursor, statement = self._cursors[sql]
        # Binary results do not depend on DateStyle.
        await cursor.execute(statement, params, binary=True)
        rows = await cursor.fetchall() if cursor.rownumber is not None else []
        if cursor.pgresult:
            cursor.pgresult.clear()  # or its megabytes would stay until the next run
        return rows

    def drop(self) -> None:
        """Close at once.  A statement that another task is running fails."""
        if self._running:
            hang_up(self)
        else:
            self.pgconn.finish()

    async def wait(self, gen: Generator[Any, Any, T], interval: float = 0.1) -> T:
        """Override the method in which psycopg waits for the server's answers.

        Ours times out on silence.  It also ends at once when it is cancelled,
        where psycopg's would wait for the server to confirm that.
        """
        self._running = True
        try:
            return await wait_async(self._timed(gen), self.pgconn.socket, interval)
        except BaseException:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.pgconn.finish()
            raise
        finally:
            self._running = False

    def _timed(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Pass psycopg's steps on, and note each time that the socket is ready.

        So a long reply on a slow link is no timeout, however long it takes.
        """
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > self.timeout + self._sleep:
                    raise psycopg.OperationalError(f"no answer in {self.timeout:g} s")
                wanted = steps.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result
