"""One call of a handler, within its limits, and whose fault it is if that fails."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from .database import Database
from .durations import interval
from .errors import SESSION_TIMEOUTS, sqlstate
from .handler_transaction import HandlerTransaction
from .handlers import HandlerContext, Job, check_result
from .pools import Statements
from .runners import Runner

IS_AT_WORK = """
    SELECT pid FROM pg_catalog.pg_stat_activity
    WHERE pid = $1 AND (state LIKE 'idle%' AND
                        state_change < clock_timestamp() - $2::interval) IS NOT TRUE
"""

# An acknowledgement's errors when the claim or the group is no longer ours.
CLAIM_LOST = "ST006", "55P03", "42704"

# Cancelled in a query, psycopg would wait for the server.  These are the seconds
# for it to see first that its socket is closed.
CANCEL_DELAY = 0.02


class Interrupted(Exception):
    """The attempt ended through no fault of the entry."""


class BadTransaction(Interrupted):
    """The user's transaction function gives nothing that a handler can run in."""


class TimeLimit(Exception):
    """The handler ran past the worker's time limit, or past one of the server's."""


@dataclass(frozen=True)
class Resources:
    """What all claims and attempts of a worker share."""

    job: Job
    database: Database
    statements: Statements
    begin_sql: str
    patience: float  # the seconds for which a claim's end is retried


class Work(NamedTuple):
    argument: Any  # for the handler, which is not called for an empty list
    ack: tuple[Any, ...]  # the statement that commits with it, and its parameters


# A projection claims its work inside the handler's transaction.
ClaimWork = Callable[[HandlerTransaction], Awaitable[Work]]


class Attempt:
    """The handler runs in a task of its own, so that it can be left behind.

    After abort() the runner belongs to that task, until it ends.
    """

    def __init__(self, resources: Resources, runner: Runner, schema: str) -> None:
        self.aborted = False
        self._resources = resources
        self._runner = runner
        self._time_limit = resources.job.time_limit
        self._timeout = resources.statements.timeout
        self._transaction: HandlerTransaction | None = None
        if how := resources.job.transaction:
            function = None if how is True else how
            self._transaction = HandlerTransaction(runner, function, schema)
        self._loop = asyncio.get_running_loop()
        self._signal = runner.new_signal()
        self._ends_at = math.inf
        self._ended = asyncio.Event()
        self._outcome: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._inquiry: asyncio.Task[None] | None = None

    async def run(self, work: Work | ClaimWork) -> BaseException | None:
        """Return what went wrong.  In a transaction, also acknowledge."""
        self.task = self._loop.create_task(self._run(work))
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.abort(Interrupted("the worker was cancelled"))
            raise
        return self._outcome

    def abort(self, reason: Exception) -> None:
        if not self._ended.is_set():
            self.aborted = True
            self._signal.set()
            if self._transaction:
                self._transaction.sever()
            self._loop.call_later(CANCEL_DELAY, self.task.cancel)
            self._finish(reason)

    def _finish(self, outcome: BaseException | None) -> None:
        if self._timer:
            self._timer.cancel()
        if not self._ended.is_set():
            self._outcome = outcome
            self._ended.set()

    async def _run(self, work: Work | ClaimWork) -> None:
        try:
            if self._transaction:
                await self._transact(self._transaction, work)
            else:
                assert isinstance(work, Work)
                await self._handle(work.argument, None)
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:
            self._runner.recover()
            self._finish(error)
        else:
            self._finish(None)

    async def _handle(self, argument: Any, tx: Any) -> None:
        self._start_time_limit(self._time_limit)
        handler, context = self._resources.job.handler, HandlerContext(tx, self._signal)
        try:
            check_result(await self._runner.call(handler, argument, context))
        finally:
            # A handler that blocks the event loop keeps the timer from firing.
            if self._loop.time() > self._ends_at:
                self._abort_as_too_slow()
            self._set_timer(self._timeout, self._on_timer)

    async def _transact(
        self, transaction: HandlerTransaction, work: Work | ClaimWork
    ) -> None:
        resources, began_at = self._resources, self._loop.time()
        stage = "beginning"
        self._set_timer(self._timeout, self._abort_as_silent)
        try:
            pooled = resources.database.pooled
            async with transaction.open(resources.begin_sql, pooled) as tx:
                if not isinstance(work, Work):
                    self._start_time_limit(self._timeout)
                    work = await work(transaction)
                stage = "handling"
                if work.argument:
                    await self._handle(work.argument, tx)
                stage = "acknowledging"
                await transaction.acknowledge(*work.ack)
                stage = "committing"
        except Exception as error:
            if stage == "beginning":
                if self._runner.conn:  # it may be on a standby
                    await self._runner.call(self._runner.conn.close)
                kind = BadTransaction if isinstance(error, TypeError) else Interrupted
                raise kind(repr(error)) from error
            if transaction.is_broken():
                overdue = self._loop.time() - began_at >= transaction.session_limit
                raise _cause_of_break(error, overdue) from error
            if stage == "acknowledging" and sqlstate(error) in CLAIM_LOST:
                raise Interrupted(repr(error)) from error
            raise
        if stage != "committing":  # the block swallowed an error: psycopg.Rollback
            raise RuntimeError("the handler rolled its transaction back")

    def _start_time_limit(self, first_look: float) -> None:
        self._ends_at = self._loop.time() + self._time_limit
        self._set_timer(min(first_look, self._time_limit), self._on_timer)

    def _set_timer(self, time: float, then: Callable[[], None]) -> None:
        if self.aborted:
            raise Interrupted
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(time, then)

    def _abort_as_silent(self) -> None:
        self.abort(Interrupted("the database is silent"))

    def _abort_as_too_slow(self) -> None:
        self.abort(TimeLimit(f"the handler took more than {self._time_limit:g} s"))

    def _on_timer(self) -> None:
        """A statement without an answer may be slow, or its connection may be dead."""
        if self._transaction and self._transaction.is_busy():
            self._inquiry = self._loop.create_task(self._inquire(self._transaction))
        else:
            self._wait_for_time_limit()

    def _wait_for_time_limit(self) -> None:
        """The time limit also covers a slow commit."""
        if (left := self._ends_at - self._loop.time()) <= 0:
            self._abort_as_too_slow()
        elif not self._ended.is_set():
            self._set_timer(min(left, self._timeout), self._on_timer)

    async def _inquire(self, transaction: HandlerTransaction) -> None:
        """It is an outage if the backend that we wait for is gone, or long idle."""
        long = interval(min(self._time_limit / 4, 1))
        at_work = []
        with suppress(Exception):
            at_work = await self._resources.statements.query(
                IS_AT_WORK, transaction.pid, long, patience=1
            )
        if not at_work and transaction.is_busy():
            self._abort_as_silent()
        else:
            self._wait_for_time_limit()


def _cause_of_break(error: BaseException, overdue: bool) -> Exception:
    """Tell a session that the handler kept too long from an outage.

    The server's last word may be lost, or wrapped by the handler.  Without one,
    the handler is at fault if it was overdue by a limit of the server's.
    """
    cause: BaseException | None = error
    for _ in range(10):  # a chain of causes may be a cycle
        if not cause:
            break
        if (code := sqlstate(cause)) and code.startswith(("57P", *SESSION_TIMEOUTS)):
            overdue = code in SESSION_TIMEOUTS
            break
        cause = cause.__cause__ or cause.__context__
    if overdue:
        return TimeLimit("the server ended the handler's transaction at its timeout")
    return Interrupted(repr(error))
