"""psycopg's pool, made to report why it cannot connect, and statements run on it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import psycopg
from psycopg_pool import AsyncConnectionPool

from .connection import MAX_IDLE, Connection
from .database import Database
from .durations import LONGEST
from .errors import CLOSED, Refusal, retry

T = TypeVar("T")
C = TypeVar("C", bound=psycopg.AsyncConnection[Any])

# We retry by ourselves, sooner than a pool's own back-off would.
POOL_OPTIONS: dict[str, Any] = {
    "kwargs": {},
    "max_idle": MAX_IDLE,
    "max_lifetime": LONGEST,
    "reconnect_timeout": 0,
    "open": False,
}

# At a close, a login that is under way gets so many seconds before it is
# cancelled, since psycopg's pool logs a cancelled one as an error.
LOGIN_GRACE = 0.2


def interrupt(limits: set[asyncio.Timeout]) -> None:
    for limit in limits:
        if not limit.expired():
            limit.reschedule(0)


class Pool(Generic[C]):
    """An AsyncConnectionPool whose getconn() raises the error of a failed login.

    psycopg's pool connects in the background, and tells a waiting caller of
    nothing but a timeout.  A wrong password would then look like an outage.
    """

    def __init__(
        self, connect: Callable[[], Awaitable[C]], max_size: int, min_size: int = 0
    ) -> None:
        self._connect = connect
        self._waiting: set[asyncio.Timeout] = set()
        self._connecting: set[asyncio.Task[Any]] = set()
        self._idle: WeakSet[C] = WeakSet()
        self._error: Exception = TimeoutError()
        factory: Any = self  # the pool asks nothing of the class but connect()
        self._pool: AsyncConnectionPool[C] = AsyncConnectionPool(
            connection_class=factory,
            min_size=min_size,
            max_size=max_size,
            num_workers=1,
            **POOL_OPTIONS,
        )
        self._opened = self._closed = False

    async def getconn(self) -> C:
        if self._closed:
            raise Refusal(None, CLOSED)
        if not self._opened:
            self._opened = True
            await self._pool.open()
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._waiting.add(limit)
                conn = await self._pool.getconn(LONGEST)
        except TimeoutError:
            raise self._error.with_traceback(None) from self._error.__cause__
        finally:
            self._waiting.discard(limit)
        self._idle.discard(conn)
        return conn

    async def putconn(self, conn: C) -> None:
        self._idle.add(conn)
        await self._pool.putconn(conn)

    async def connect(self, *_: Any, **__: Any) -> C:
        """psycopg's pool calls this, in a task of its own."""
        task = asyncio.current_task()
        assert task
        self._connecting.add(task)
        try:
            conn = await self._connect()
        except Exception as error:
            self._error = error
            interrupt(self._waiting)
            raise
        finally:
            self._connecting.discard(task)
        self._idle.add(conn)
        return conn

    async def close(self) -> None:
        """Close without waiting for the server.  A lent connection closes on return."""
        self._closed = True
        for task in self._connecting:
            asyncio.get_running_loop().call_later(LOGIN_GRACE, task.cancel)
        # At the end of asyncio.run(), the pool's close() stops short of these.
        for conn in self._idle:
            conn.pgconn.finish()
        await self._pool.close()


class Statements:
    """Runs short statements that are safe to repeat, on a few shared connections."""

    def __init__(
        self, database: Database, size: int, timeout: float = 0, min_size: int = 0
    ) -> None:
        self.timeout = timeout or database.timeout
        self.pool = Pool(lambda: database.connect(self.timeout), size, min_size)
        self._running: set[asyncio.Timeout] = set()
        self._closed = False

    async def retry(
        self, work: Callable[[Connection], Awaitable[T]], patience: float | None
    ) -> T:
        """Raise a lasting error at once, and TimeoutError after patience seconds."""

        async def once() -> T:
            conn = await self.pool.getconn()
            try:
                return await work(conn)
            finally:
                await self.pool.putconn(conn)

        limit = asyncio.timeout(patience)
        try:
            async with limit:
                self._running.add(limit)
                return await retry(once, min(1, self.timeout / 4))
        except TimeoutError as error:
            raise TimeoutError(CLOSED if self._closed else "timed out") from error
        finally:
            self._running.discard(limit)

    async def query(
        self, sql: str, *params: object, patience: float | None
    ) -> list[Any]:
        return await self.retry(lambda conn: conn.query(sql, *params), patience)

    async def close(self) -> None:
        """Statements that are under way time out now."""
        self._closed = True
        interrupt(self._running)
        await self.pool.close()
