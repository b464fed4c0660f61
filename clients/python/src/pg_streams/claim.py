"""One claim, from its first entry to its end: the lease, and each entry's fate."""

import asyncio
from collections.abc import Callable
from itertools import repeat
from typing import Any

from .attempt import Attempt, BadTransaction, Interrupted, Resources, Work
from .connection import Connection
from .durations import interval
from .errors import log, sqlstate
from .handlers import GiveUp, PauseGroup, RetryLater
from .pools import Statements
from .rows import ClaimedEntry
from .runners import Runner

ACK = "SELECT {s}.stream_ack($1::text::uuid, $2::text, $3::bigint)"
EXTEND = "SELECT {s}.stream_extend($1::uuid, $2::interval)"
RELEASE = "SELECT {s}.stream_release($1::uuid, $2::interval)"
FAIL = "SELECT {s}.stream_fail($1::uuid, $2, $3::bigint, $4, $5::interval, $6)"
PAUSE = "SELECT {s}.stream_pause_group($1, $2::interval)"

# The ends of an attempt that do not count as the entry's failure.
UNCOUNTED = Interrupted, RetryLater, PauseGroup

LONGEST_ERROR = 2000


class Claim:
    """After run(), these tell the worker how to go on:

    abandoned:        an attempt that was aborted, and still has the runner
    interruption:     why the claim was cut short through no fault of an entry
    batch_unresolved: a batch failed, and its entries have to come again singly
    """

    def __init__(
        self,
        resources: Resources,
        leases: Statements,
        schema: str,
        rows: list[Any],
        asked_at: float,
        halt_all: Callable[[], None],
    ) -> None:
        self.entries = list(map(tuple.__new__, repeat(ClaimedEntry), rows))
        self.suspect = self.entries[0].suspect  # then it is the only one
        self.abandoned: Attempt | None = None
        self.interruption: Interrupted | None = None
        self.batch_unresolved = False
        self._id = self.entries[0].claim
        self._resources = resources
        self._leases = leases  # apart, so that nothing holds an extension up
        self._job = resources.job
        self._schema = schema
        self._halt_all = halt_all  # halts each claim that the worker has in hand
        loop = asyncio.get_running_loop()
        self._clock = loop.time
        self._lease_ends_at = asked_at + self._job.lease
        self._left = len(rows)  # entries that the server still has in the claim
        self._put_off = 0.0
        self._attempt: Attempt | None = None
        self._halted = False
        self._needs_release = True
        # Most claims end before their first extension, and need no task for it.
        self._lease_keeper: asyncio.TimerHandle | asyncio.Task[None] = loop.call_at(
            asked_at + self._job.lease / 3, self._start_extending
        )

    def halt(self) -> None:
        """Start no further entry."""
        self._halted = True

    def abort(self, reason: str) -> None:
        """Also end the entry that is running, uncounted."""
        self.halt()
        if self._attempt:
            self._attempt.abort(Interrupted(reason))

    async def run(self, runner: Runner, singly: bool) -> None:
        if self._job.batch and len(self.entries) > 1 and not singly:
            if not self._may_start() or await self._run_batch(runner):
                return
        blocked: set[str] = set()  # streams whose later entries must not run
        for entry in self.entries:
            if entry.stream not in blocked and self._may_start():
                if not await self._run_one(runner, entry):
                    blocked.add(entry.stream)

    async def release(self) -> None:
        """Hand back what is left.  Should that fail, the lease will run out."""
        if self._needs_release:
            await self._settle(RELEASE, interval(self._put_off))

    def stop_extending(self) -> None:
        self._lease_keeper.cancel()

    def _start_extending(self) -> None:
        self._lease_keeper = asyncio.create_task(self._keep_lease())

    def _may_start(self) -> bool:
        return not self._halted and self._clock() < self._lease_ends_at

    async def _run_batch(self, runner: Runner) -> bool:
        """Return False if the entries should be tried singly."""
        error = await self._try(runner, self.entries)
        if error is None or isinstance(error, UNCOUNTED):
            return True
        log.warning("a batch of %r failed: %s", self._job.group, _describe(error))
        self.batch_unresolved = not self._may_start()
        return False

    async def _run_one(self, runner: Runner, entry: ClaimedEntry) -> bool:
        """Return False if the entry's stream cannot go on."""
        error = await self._try(runner, [entry])
        if error is not None and not isinstance(error, UNCOUNTED):
            where = self._job.group, entry.stream, entry.seq
            log.warning("%r failed on %r, seq %d", *where, exc_info=error)
            await self._count_failure(entry, error)
        return error is None

    async def _try(
        self, runner: Runner, entries: list[ClaimedEntry]
    ) -> BaseException | None:
        """Call the handler, and acknowledge if it succeeds.  Return what went wrong."""
        job, last = self._job, entries[-1]
        whole = len(entries) == self._left
        part = [None, None] if whole else [last.stream, last.seq]
        argument = list(entries) if job.batch else last
        attempt = self._attempt = Attempt(self._resources, runner, self._schema)
        try:
            error = await attempt.run(Work(argument, (ACK, self._id, *part)))
        finally:
            self._attempt = None
            if attempt.aborted:
                self.abandoned = attempt
        if attempt.aborted or (runner.conn and runner.conn.closed):
            self.halt()
        if error is None and (job.transaction or await self._settle(ACK, *part)):
            self._left -= len(entries)
            self._needs_release &= not whole
        elif isinstance(error, RetryLater):
            self._put_off = max(self._put_off, error.delay)
        elif isinstance(error, PauseGroup):
            await self._pause_group(error.duration)
        elif isinstance(error, Interrupted):
            if not isinstance(error, BadTransaction):  # which ends the worker
                log.warning("%r hands a claim back: %s", job.group, error)
            self.interruption = error
            self.halt()
        return error

    async def _pause_group(self, time: float) -> None:
        """The entry is then released with no delay, so that a resume brings it back."""
        resources, group = self._resources, self._job.group
        self._halt_all()
        try:
            await resources.statements.query(
                PAUSE, group, interval(time), patience=resources.patience
            )
        except Exception as error:
            log.warning("%r could not be paused: %r", group, error)
            self._put_off = max(self._put_off, time)
        self._halt_all()  # those that were claimed meanwhile

    async def _count_failure(self, entry: ClaimedEntry, error: BaseException) -> None:
        """The message goes as ASCII if the database's encoding needs that."""
        pause = self._job.pause_after(entry.attempt)
        how = None if pause is None else interval(pause), isinstance(error, GiveUp)
        message = _describe(error)
        if not message.isascii() and not await self._can_store(message):
            message = message.encode("ascii", "backslashreplace").decode()
        if await self._settle(FAIL, entry.stream, entry.seq, message, *how):
            self._left -= sum(
                e.stream == entry.stream and e.seq >= entry.seq for e in self.entries
            )

    async def _can_store(self, text: str) -> bool:
        try:
            await self._resources.statements.query("SELECT $1::text", text, patience=1)
        except Exception:
            return False
        return True

    async def _settle(self, sql: str, *params: object) -> bool:
        """Acknowledge, fail or release.  Return whether that succeeded."""
        statements, patience = self._resources.statements, self._resources.patience
        try:
            await statements.query(sql, self._id, *params, patience=patience)
        except Exception as error:
            if sqlstate(error) != "ST006":
                log.warning("%r could not settle a claim: %r", self._job.group, error)
            self.halt()
            return False
        return True

    async def _keep_lease(self) -> None:
        """Extend the lease.  We count it from the asking, so never past the server.

        A handler that blocks the event loop may have outlasted the lease.  The
        claim is then still ours unless another worker has taken it, so it is worth
        a try.  A lease that is lost is not released, but left to expire: the server
        counts the expiry of a suspect claim, so the entry cannot repeat for ever.
        """
        lease = self._job.lease

        async def extend(conn: Connection) -> float:
            asked_at = self._clock()
            await conn.query(EXTEND, self._id, interval(lease))
            return asked_at + lease

        try:
            while True:
                await asyncio.sleep(self._lease_ends_at - lease * 2 / 3 - self._clock())
                patience = max(self._lease_ends_at - self._clock(), lease / 3)
                self._lease_ends_at = await self._leases.retry(extend, patience)
        except Exception as error:
            self._needs_release = False
            self.abort(f"its lease is lost: {error}")


def _describe(error: BaseException) -> str:
    """Return text that the server accepts, whatever the error holds."""
    try:
        text = f"{type(error).__name__}: {error}"[:LONGEST_ERROR]
    except Exception:
        text = type(error).__name__
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
