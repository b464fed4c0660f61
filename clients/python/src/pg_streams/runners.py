"""Where a handler runs: on the event loop, or in a thread.

The blocking and async classes of a driver have the same methods.  A runner calls
them in the right way, so that the worker is written once for both.
"""

import asyncio
import inspect
import queue
import sys
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack
from contextlib import asynccontextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from .arguments import wrong_type
from .database import Database
from .pools import POOL_OPTIONS, Pool

# The runners bound the pool's size, but a handler that hangs keeps its connection.
UNBOUNDED = 10_000

# The seconds for which a thread waits for a pool, and so cannot be stopped.
BORROW_TIMEOUT = 1

IDLE = psycopg.pq.TransactionStatus.IDLE

CONTEXT_MANAGER = "what transaction returns"


class Runner:
    """Runs one async handler at a time, and holds its connection."""

    is_async = True

    def __init__(self) -> None:
        self.conn: Any = None

    @staticmethod
    def new_signal() -> Any:
        return asyncio.Event()

    @staticmethod
    def new_pool(database: Database) -> Any:
        """Make the handlers' pool, for a client that was given none."""
        return Pool(lambda: database.open(psycopg.AsyncConnection), UNBOUNDED)

    @staticmethod
    async def close_pool(pool: Any) -> None:
        await pool.close()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        return await result if inspect.isawaitable(result) else result

    def enter(self, block: Any) -> AbstractAsyncContextManager[Any]:
        """Let "async with" enter a context manager of the handler's kind."""
        if not isinstance(block, AbstractAsyncContextManager):
            raise wrong_type(CONTEXT_MANAGER, "an async context manager", block)
        return block

    async def borrow(self, pool: Any) -> None:
        while not self.conn:
            with suppress(PoolTimeout):
                self.conn = await pool.getconn()

    async def give_back(self, pool: Any) -> None:
        conn, self.conn = self.conn, None
        if conn:
            await pool.putconn(conn)

    def is_idle(self) -> bool:
        """Whether it has a connection that is open, and in no transaction."""
        return bool(self.conn) and self.conn.pgconn.transaction_status == IDLE

    def recover(self) -> None:
        """Clean up after a handler that has failed."""

    def close(self) -> None:
        pass


class ThreadRunner(Runner):
    """Runs blocking handlers, always in the same thread.

    It is a daemon, unlike an executor's, so a handler that never returns does
    not keep the process from exiting.
    """

    is_async = False

    def __init__(self) -> None:
        super().__init__()
        self._jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="pg_streams", daemon=True).start()

    @staticmethod
    def new_signal() -> Any:
        return threading.Event()

    @staticmethod
    def new_pool(database: Database) -> Any:
        loop = asyncio.get_running_loop()

        class Connection(psycopg.Connection[Any]):
            @classmethod
            def connect(cls, *_: Any, **__: Any) -> Any:
                """The worker's other connections have found an address that works."""
                found = asyncio.run_coroutine_threadsafe(database.addresses(), loop)
                return psycopg.connect(**found.result(database.timeout)[0])

        options = {**POOL_OPTIONS, "min_size": 0, "max_size": UNBOUNDED, "open": True}
        return ConnectionPool(connection_class=Connection, **options)

    @staticmethod
    async def close_pool(pool: Any) -> None:
        """The pool's close() blocks, so it gets a thread."""
        runner = ThreadRunner()
        try:
            await runner.call(pool.close, 0.1)
        finally:
            runner.close()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result, error = await asyncio.wrap_future(self._submit(function, *arguments))
        if error is not None:
            raise error
        if inspect.isawaitable(result):
            raise TypeError("an async function needs AsyncStreams")
        return result

    @asynccontextmanager
    async def enter(self, block: Any) -> AsyncIterator[Any]:
        if not hasattr(block, "__enter__"):
            raise wrong_type(CONTEXT_MANAGER, "a context manager", block)
        # The stack also leaves a block that the thread enters after a cancellation.
        stack = ExitStack()
        try:
            yield await self.call(stack.enter_context, block)
        except BaseException as error:
            details = type(error), error, error.__traceback__
            if not await self.call(stack.__exit__, *details):
                raise
        else:
            await self.call(stack.close)

    async def borrow(self, pool: Any) -> None:
        def take() -> bool:
            with suppress(PoolTimeout):
                self.conn = self.conn or pool.getconn(BORROW_TIMEOUT)
            return self.conn is not None

        while not await self.call(take):
            pass

    async def give_back(self, pool: Any) -> None:
        def put() -> None:
            conn, self.conn = self.conn, None
            if conn:
                pool.putconn(conn)

        # The thread does this after a borrow that was cancelled, and before the next.
        self._submit(put)

    def recover(self) -> None:
        """Django replaces a dead connection only between requests, which we lack."""
        if django := sys.modules.get("django.db"):
            self._submit(django.close_old_connections)

    def close(self) -> None:
        if django := sys.modules.get("django.db"):
            self._submit(django.connections.close_all)  # this thread's
        self._jobs.put(None)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, function, arguments))
        return future

    def _serve(self) -> None:
        """Errors travel as values, since a future cannot hold every kind."""
        for future, function, arguments in iter(self._jobs.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result((function(*arguments), None))
                except BaseException as error:
                    if isinstance(error, (SystemExit, KeyboardInterrupt)):
                        error = RuntimeError(f"the handler raised {error!r}")
                    future.set_result((None, error))
