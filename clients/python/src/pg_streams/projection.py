"""A read model: a feed's consumer, whose batches are each applied in one transaction.

That transaction claims the batch, which locks the checkpoint, runs the handler,
and moves the checkpoint.  So the effects commit exactly once, there is no lease,
and a process that stands by takes over as soon as the server ends the transaction
of one that has died.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import psycopg

from .attempt import Attempt, BadTransaction, Interrupted, TimeLimit, Work
from .connection import Connection
from .durations import interval
from .errors import NO_FEED, Refusal, StreamError
from .errors import backoff, is_transient, log, retry, sqlstate
from .handler_transaction import HandlerTransaction
from .handlers import PROJECT, GiveUp, HandlerContext, Job, PauseGroup, RetryLater
from .rows import FeedEntry
from .worker import AsyncWorker

EXISTS = """
    SELECT FROM {s}.stream_get_feed_consumers() WHERE consumer = $1 AND prefix = $2
"""
HEAD = "SELECT {s}.stream_feed_head($1)"
WAIT = "CALL {s}.stream_wait_feed(ARRAY[$2::text], NULL, $3::interval, $1)"

# The time comes as a number, which every driver reads alike under any DateStyle.
CLAIM = """
    SELECT stream, seq, data, bytes, end_status,
           (extract(epoch FROM created_at) * 1000000)::bigint, stream_id, feed_seq, kind
    FROM {s}.stream_claim_feed($1::text, $2::text, $3::bigint)
"""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SEEK = "SELECT {s}.stream_seek_feed($1::text, $2::text, $3::bigint)::text"

# A claim is also empty if another process holds the checkpoint.  Then it has
# locked no row, and so has no transaction id.  It creates a missing consumer.
IS_DRAINED = """
    SELECT count(*) = 0 AND pg_current_xact_id_if_assigned() IS NOT NULL
           AND NOT EXISTS (SELECT FROM {s}.stream_get_feeds()
                           WHERE building AND starts_with($2, prefix))
    FROM {s}.stream_claim_feed($1, $2, 1)
"""

LONGEST_PAUSE = 30


class Projection(AsyncWorker):
    _action = PROJECT

    def __init__(self, job: Job, **settings: Any) -> None:
        if job.transaction is False:  # the claim needs one all the same
            handler = job.handler

            def without_tx(entries: Any, context: HandlerContext[Any]) -> Any:
                return handler(entries, replace(context, tx=None))

            job = replace(job, handler=without_tx, transaction=True)
            settings["pool"] = None
        super().__init__(job, **settings)
        self._consumer = job.group, job.prefix
        self._schema = ""
        self._size = self._largest_size = job.batch or 1
        self._claimed = 0  # the rows of the last claim
        self._head = 0  # up to this feed_seq, a new consumer gets only what is kept
        self._failures = self._interruptions = 0  # in a row
        self._retry_is_pending = False
        self._attempt: Attempt | None = None

    async def _set_up(self) -> None:
        async def create_consumer(conn: Connection) -> None:
            if not await conn.query(EXISTS, *self._consumer):
                # The consume grant alone does not show the head.
                with suppress(psycopg.errors.InsufficientPrivilege):
                    [(self._head,)] = await conn.query(HEAD, self._job.prefix)
            await conn.query(IS_DRAINED, *self._consumer)
            self._schema = conn.schema

        await self._statements.retry(create_consumer, None)

    async def _has_work(self, conn: Connection) -> bool:
        if self._retry_is_pending:
            return False
        [(drained,)] = await conn.query(IS_DRAINED, *self._consumer)
        return not drained

    async def _wait(self, conn: Connection) -> bool:
        time, self._schema = min(self._poll, conn.longest_wait), conn.schema
        params = *self._consumer, interval(time)
        try:
            [(ready,)] = await conn.query(WAIT, *params, sleep=time)
        except psycopg.errors.QueryCanceled:
            return True  # nobody knows, and a claim will tell
        return bool(ready)

    def _abort(self, reason: str) -> None:
        if self._attempt:
            self._attempt.abort(Interrupted(reason))

    def _error_for(self, error: BaseException) -> Exception:
        if isinstance(error, GiveUp):
            return error
        if sqlstate(error) == "42704" and not isinstance(error, Refusal):
            return StreamError(self._job.group, "42704", NO_FEED, PROJECT)
        return super()._error_for(error)

    async def _slot(self) -> None:
        runner = self._runner_class()
        try:
            while True:
                with self._holding_no_claim():
                    while self._claimed < self._size:  # or else more is likely there
                        if await retry(self._wait_for_work):
                            break
                    if self._job.transaction is True:
                        await retry(lambda: runner.borrow(self._pool))
                attempt = Attempt(self._resources, runner, self._schema)
                try:
                    pause = await self._try(attempt)
                finally:
                    if attempt.aborted:
                        self._abandon(runner, attempt)
                        runner = self._runner_class()
                await runner.give_back(self._pool)
                if pause:
                    with self._holding_no_claim():
                        await asyncio.sleep(pause)
                self._retry_is_pending = False
        except Exception as error:
            self._halt(error)
        finally:
            await runner.give_back(self._pool)
            runner.close()

    async def _try(self, attempt: Attempt) -> float:
        """Apply a batch, and return the seconds to pause after it."""
        self._attempt, self._active, self._claimed = attempt, 1, 0
        try:
            error = await attempt.run(self._claim)
        finally:
            self._attempt, self._active = None, 0
        if error is None and not self._claimed:  # another process was faster
            return 0.005
        if error is None:
            self._failures = self._interruptions = 0
            self._size = min(self._size + self._size // 8 + 1, self._largest_size)
            return 0
        if isinstance(error, TimeLimit):
            self._size = max((self._claimed or self._size) // 2, 1)
        self._claimed = 0
        if isinstance(error, (BadTransaction, GiveUp)):  # a projection never skips
            self._halt(error if isinstance(error, GiveUp) else error.__cause__)
        if isinstance(error, (Interrupted, GiveUp)) and self._stopping:
            return 0
        if isinstance(error, Interrupted):
            log.warning("%r hands a batch back: %s", self._job.group, error)
            self._interruptions += 1
            return backoff(self._interruptions - 2, 1)
        self._retry_is_pending = True
        return self._pause_after_failure(error)

    async def _claim(self, transaction: HandlerTransaction) -> Work:
        try:
            rows = await transaction.execute([CLAIM], *self._consumer, self._size)
        except Exception as error:
            if sqlstate(error) and not is_transient(error):
                self._halt(error)
            raise
        if not rows:
            return Work([], ("SELECT NULL",))
        self._claimed = len(rows)
        self._claims_made += 1
        entries = [
            _entry(*row) for row in rows if row[7] > self._head or row[8] != "removed"
        ]
        return Work(entries, (SEEK, *self._consumer, rows[-1][7]))

    def _pause_after_failure(self, error: BaseException) -> float:
        if isinstance(error, RetryLater):
            return error.delay
        if isinstance(error, PauseGroup):
            return error.duration
        log.warning("a batch of %r failed", self._job.group, exc_info=error)
        self._failures += 1
        pause = self._job.pause_after(self._failures)
        return backoff(self._failures, LONGEST_PAUSE) if pause is None else pause


def _entry(*row: Any) -> FeedEntry:
    """Some drivers give bytes as a memoryview."""
    stream, seq, data, binary, end_status, microseconds, stream_id, feed_seq, kind = row
    binary = None if binary is None else bytes(binary)
    time = EPOCH + timedelta(0, 0, microseconds)
    return FeedEntry(
        stream, seq, data, binary, end_status, time, stream_id, feed_seq, kind
    )
