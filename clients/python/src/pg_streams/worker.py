"""A group's worker: slots that each claim, run the claim and claim again.

A slot claims only once it has all that it needs to start.  Of the slots that
found nothing, one waits in the database and the others wait for their turn.
"""

import asyncio
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, Self

from . import group
from .attempt import Attempt, BadTransaction, Resources
from .claim import Claim
from .connection import Connection
from .database import Database
from .durations import Duration, limit_seconds
from .errors import StreamError, backoff, log, retry, stream_error
from .handler_transaction import begin_sql
from .handlers import WORK, Job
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


class AsyncWorker:
    """What work() returns.  It runs until stop(), or a lasting error.

    "await worker.ready" returns once the group is set up.
    """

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
        lease_timeout = min(database.timeout, job.lease / 3)
        self._resources = Resources(
            job=job,
            database=database,
            statements=self._statements,
            lease_statements=Statements(database, 1, lease_timeout, min_size=1),
            begin_sql=begin_sql(job.time_limit),
            patience=patience,
        )
        self._runner_class = runner_class
        self._poll = poll
        self._pool = pool  # for the handlers' connections
        self._owns_pool = False
        self._wait_conn: Connection | None = None
        self._turn_to_wait = asyncio.Lock()
        self._claims: set[Claim] = set()
        self._claims_made = 0
        self._active = 0  # slots that are claiming, or have a claim
        self._has_suspect = False
        self._singly: set[str] = set()  # streams of a batch that could not be retried
        self._changed = asyncio.Event()
        self._cancellable: set[asyncio.Task[Any]] = set()
        self._abandoned: set[asyncio.Task[None]] = set()
        self._started = self._stopping = False
        self._error: StreamError | None = None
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
            if self._started and not self._active and not await self._has_work():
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
            for claim in self._claims:
                claim.abort("the worker is stopping")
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

    async def _has_work(self) -> bool:
        try:
            return await self._statements.retry(
                lambda conn: group.wait(conn, self._job, 0), self._resources.patience
            )
        except Exception as error:
            if self._stopping:
                return False
            raise stream_error(self._job.group, "drain group", error) from error

    def _halt(self, error: BaseException | None = None) -> None:
        """Start nothing more."""
        if self._stopping:
            return
        self._stopping = True
        self._changed.set()
        if error:
            self._error = stream_error(self._job.group, WORK, error)
            log.error("%s", self._error)
        self._halt_claims()
        for task in self._cancellable:
            task.cancel()

    def _halt_claims(self) -> None:
        for claim in self._claims:
            claim.halt()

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
            self._started = True
            self._changed.set()
            slots = [self._slot() for _ in range(self._job.concurrency)]
            await asyncio.gather(*slots, return_exceptions=True)
        except Exception as error:
            self._halt(error)
        finally:
            self._halt()
            await self._disconnect()

    async def _set_up(self) -> None:
        await self._statements.retry(lambda conn: group.set_up(conn, self._job), None)
        # Connect for leases now, before handlers can use up a limit on connections.
        await self._resources.lease_statements.query("SELECT", patience=None)
        if self._job.transaction is True and self._pool is None:
            self._pool = self._runner_class.new_pool(self._database)
            self._owns_pool = True

    async def _disconnect(self) -> None:
        if self._wait_conn:
            self._wait_conn.drop()
        closing = [self._statements.close(), self._resources.lease_statements.close()]
        if self._owns_pool:
            closing.append(self._runner_class.close_pool(self._pool))
        await asyncio.shield(asyncio.gather(*closing, return_exceptions=True))

    async def _slot(self) -> None:
        runner, interruptions = self._runner_class(), 0
        claim = None
        try:
            while True:
                claim = await self._claim(runner) or await self._wait_and_claim(runner)
                await self._work(claim, runner)
                if claim.abandoned:
                    self._abandon(runner, claim.abandoned)
                    runner, claim.abandoned = self._runner_class(), None
                await runner.give_back(self._pool)
                if isinstance(claim.interruption, BadTransaction):
                    self._halt(claim.interruption.__cause__)
                interruptions = interruptions + 1 if claim.interruption else 0
                if interruptions:
                    with self._holding_no_claim():
                        await asyncio.sleep(backoff(interruptions - 2, 1))
        except Exception as error:
            self._halt(error)
        finally:
            if claim and claim.abandoned:
                self._abandon(runner, claim.abandoned)
            else:
                await runner.give_back(self._pool)
                runner.close()

    async def _wait_and_claim(self, runner: Runner) -> Claim:
        with self._holding_no_claim():
            await self._turn_to_wait.acquire()
        try:
            while True:
                with self._holding_no_claim():
                    await retry(self._wait_for_work)
                if claim := await self._claim(runner):
                    return claim
                await asyncio.sleep(0.005)  # another worker was faster
        finally:
            self._turn_to_wait.release()

    async def _wait_for_work(self) -> None:
        if not self._wait_conn or self._wait_conn.closed:
            self._wait_conn = await self._database.connect()
        await group.wait(self._wait_conn, self._job, self._poll)

    async def _claim(self, runner: Runner) -> Claim | None:
        """With a claim the slot counts as active, and the runner has a connection."""
        with self._holding_no_claim():
            if self._job.transaction is True:
                await retry(lambda: runner.borrow(self._pool))
            await self._until(lambda: not self._has_suspect)
        self._active += 1
        claim = None
        try:
            claim = await retry(self._ask_for_claim)
        finally:
            if not claim:
                self._active -= 1
                self._changed.set()
        if not claim:
            await runner.give_back(self._pool)
        return claim

    async def _ask_for_claim(self) -> Claim | None:
        pool = self._statements.pool
        with self._holding_no_claim():
            conn = await pool.getconn()
        try:
            asked_at = asyncio.get_running_loop().time()
            rows = await group.claim(conn, self._job)
        finally:
            await pool.putconn(conn)
        if not rows:
            return None
        self._claims_made += 1
        return Claim(self._resources, conn.schema, rows, asked_at, self._halt_claims)

    async def _work(self, claim: Claim, runner: Runner) -> None:
        self._claims.add(claim)
        if self._stopping:
            claim.halt()
        try:
            await (self._run_alone if claim.suspect else self._run_claim)(claim, runner)
        finally:
            claim.stop_extending()
            self._claims.remove(claim)
            self._active -= 1
            self._changed.set()

    async def _run_claim(self, claim: Claim, runner: Runner) -> None:
        streams = {entry.stream for entry in claim.entries}
        singly = not self._singly.isdisjoint(streams)
        self._singly -= streams
        await claim.run(runner, singly)
        if claim.batch_unresolved:
            self._singly |= streams
        await claim.release()

    async def _run_alone(self, claim: Claim, runner: Runner) -> None:
        """If a suspect entry kills the process, no other is blamed along with it."""
        if self._has_suspect:
            return await claim.release()
        self._has_suspect = True
        try:
            await self._until(lambda: self._active == 1)
            await self._run_claim(claim, runner)
        finally:
            self._has_suspect = False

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
