"""A group's worker: slots that each claim, run the claim and claim again.

A slot claims only once it has all that it needs to start.  Of the slots that
found nothing, one waits in the database and the others wait for their turn.
"""

import asyncio
from typing import Any

from . import group
from .attempt import BadTransaction
from .claim import Claim
from .connection import Connection
from .errors import backoff, retry
from .handlers import WORK, Job
from .pools import Statements
from .runners import Runner
from .worker import AsyncWorker


class GroupWorker(AsyncWorker):
    _action = WORK

    def __init__(self, job: Job, **settings: Any) -> None:
        super().__init__(job, **settings)
        lease_timeout = min(self._database.timeout, job.lease / 3)
        self._leases = Statements(self._database, 1, lease_timeout, min_size=1)
        self._own_statements.append(self._leases)
        self._turn_to_wait = asyncio.Lock()
        self._claims: set[Claim] = set()
        self._has_suspect = False
        self._singly: set[str] = set()  # streams of a batch that could not be retried

    async def _set_up(self) -> None:
        await self._statements.retry(lambda conn: group.set_up(conn, self._job), None)
        # Connect for leases now, before handlers can use up a limit on connections.
        await self._leases.query("SELECT", patience=None)

    async def _has_work(self, conn: Connection) -> bool:
        return await group.wait(conn, self._job, 0)

    async def _wait(self, conn: Connection) -> bool:
        return await group.wait(conn, self._job, self._poll)

    def _halt_claims(self) -> None:
        for claim in self._claims:
            claim.halt()

    def _abort(self, reason: str) -> None:
        for claim in self._claims:
            claim.abort(reason)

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
                # A connection of the worker's own stays for the slot's next claim.
                if not self._owns_pool or claim.interruption or not runner.is_idle():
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
        return Claim(
            self._resources,
            self._leases,
            conn.schema,
            rows,
            asked_at,
            self._halt_claims,
        )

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
        singly = self._singly and self._singly & {e.stream for e in claim.entries}
        self._singly = self._singly - singly
        await claim.run(runner, bool(singly))
        if claim.batch_unresolved:
            self._singly |= {entry.stream for entry in claim.entries}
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
