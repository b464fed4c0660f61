"""What a group's worker and a projection share: starting, draining and stopping."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Self

from .attempt import Attempt, Resources
from .connection import Connection
from .database import Database
from .durations import Duration, limit_seconds
from .errors import log, stream_error
from .handler_transaction import begin_sql
from .handlers import Job
from .pools import Statements
from .runners import Runner

# The most connections for claiming, and for ending claims.
MOST_CONNECTIONS = 4


class _Ready:
    """An awaitable that may be awaited often, or never."""

    def __init__(self, wait: Callable[[], Awaitable[None]]) -> None:
        self._wait = wait

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait().__await__()


class AsyncWorker(ABC):
    """What work() and project() return.  It runs until stop(), or a lasting error.

    "await worker.ready" returns once the group or the feed's consumer is set up.
    """

    _action: str  # for an error: "cannot <action> <name>"

    def __init__(
        self,
        job: Job,
        *,
        database: Database,
        pool: Any,
        runner_class: type[Runner],
        poll: float,
        patience: float,
        on_exit: Callable[["AsyncWorker"], None],
    ) -> None:
        self.ready: Awaitable[None] = _Ready(self._until_ready)
        self._job = job
        self._database = database
        self._statements = Statements(database, min(job.concurrency, MOST_CONNECTIONS))
        self._own_statements = [self._statements]  # to close at the end
        self._resources = Resources(
            job=job,
            database=database,
            statements=self._statements,
            begin_sql=begin_sql(job.time_limit),
            patience=patience,
        )
        self._runner_class = runner_class
        self._poll = poll
        self._pool = pool  # for the handlers' connections
        self._owns_pool = False
        self._wait_conn: Connection | None = None
        self._claims_made = 0
        self._active = 0  # slots that are claiming, or have a claim
        self._changed = asyncio.Event()
        self._cancellable: set[asyncio.Task[Any]] = set()
        self._abandoned: set[asyncio.Task[None]] = set()
        self._started = self._stopping = False
        self._error: Exception | None = None
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: on_exit(self))

    async def wait(self) -> None:
        """Return when the worker has stopped, or raise the error that stopped it."""
        await asyncio.wait([self._task])
        if self._error:
            raise self._error

    async def drain(self) -> None:
        """Return once nothing is ready or running.  A later retry is not ready."""
        while not self._stopping:
            claims_made = self._claims_made
            if self._started and not self._active and await self._is_drained():
                if not self._active and claims_made == self._claims_made:
                    if not self._stopping:
                        return
            await asyncio.sleep(0.01)
        await self.wait()

    async def stop(self, grace: Duration = 10) -> None:
        """Let running handlers finish for so long, then abort them, uncounted."""
        time = limit_seconds("grace", grace, allow_zero=True)
        self._halt()
        try:
            await asyncio.wait([self._task], timeout=time)
            self._abort("the worker is stopping")
            await asyncio.wait([self._task], timeout=self._statements.timeout)
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _until_ready(self) -> None:
        await self._until(lambda: self._started or self._stopping)
        if not self._started:
            await self.wait()

    async def _is_drained(self) -> bool:
        patience = self._resources.patience
        try:
            return not await self._statements.retry(self._has_work, patience)
        except Exception as error:
            if self._stopping:
                return False
            raise self._error_for(error) from error

    def _halt(self, error: BaseException | None = None) -> None:
        """Start nothing more."""
        if self._stopping:
            return
        self._stopping = True
        self._changed.set()
        if error:
            self._error = self._error_for(error)
            log.error("%s", self._error)
        self._halt_claims()
        for task in self._cancellable:
            task.cancel()

    @contextmanager
    def _holding_no_claim(self) -> Iterator[None]:
        """A stop cancels the task in here.  Elsewhere that would lose a claim."""
        task = asyncio.current_task()
        if self._stopping or not task:
            raise asyncio.CancelledError
        self._cancellable.add(task)
        try:
            yield
        finally:
            self._cancellable.remove(task)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _run(self) -> None:
        try:
            with self._holding_no_claim():
                await self._set_up()
            if self._job.transaction is True and self._pool is None:
                self._pool = self._runner_class.new_pool(self._database)
                self._owns_pool = True
            self._started = True
            self._changed.set()
            slots = [self._slot() for _ in range(self._job.concurrency)]
            await asyncio.gather(*slots, return_exceptions=True)
        except Exception as error:
            self._halt(error)
        finally:
            self._halt()
            await self._disconnect()

    async def _disconnect(self) -> None:
        if self._wait_conn:
            self._wait_conn.drop()
        closing = [statements.close() for statements in self._own_statements]
        if self._owns_pool:
            closing.append(self._runner_class.close_pool(self._pool))
        await asyncio.shield(asyncio.gather(*closing, return_exceptions=True))

    async def _wait_for_work(self) -> bool:
        if not self._wait_conn or self._wait_conn.closed:
            self._wait_conn = await self._database.connect()
        return await self._wait(self._wait_conn)

    @abstractmethod
    async def _set_up(self) -> None:
        """Do what has to be done before the worker is ready."""

    @abstractmethod
    async def _slot(self) -> None:
        """Run one handler at a time, until _holding_no_claim() is cancelled."""

    @abstractmethod
    async def _wait(self, conn: Connection) -> bool:
        """Wait in the database for a while, and return whether there may be work."""

    @abstractmethod
    async def _has_work(self, conn: Connection) -> bool:
        """Return whether drain() must go on waiting, though no handler is running."""

    @abstractmethod
    def _abort(self, reason: str) -> None:
        """End the handlers that are running, uncounted."""

    def _halt_claims(self) -> None:
        """Start no further entry of the claims in hand."""

    def _error_for(self, error: BaseException) -> Exception:
        return stream_error(self._job.group, self._action, error)

    def _abandon(self, runner: Runner, attempt: Attempt) -> None:
        """Free the runner of an aborted handler, if that handler ever ends."""

        async def free() -> None:
            try:
                await asyncio.wait([attempt.task])
                if runner.conn:
                    await runner.call(runner.conn.close)
                await runner.give_back(self._pool)
            finally:
                runner.close()

        task = asyncio.create_task(free())
        self._abandoned.add(task)
        task.add_done_callback(self._abandoned.discard)
