"""A handler's transaction: its limits, and the acknowledgement that commits in it."""

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import psycopg

from .errors import sqlstate
from .nesting import nesting
from .runners import Runner
from .transactions import Transaction, adapt, adapt_opened

# A commit has to run the query of an open WITH HOLD cursor, and this one raises an
# error.  So until we close the cursor, every COMMIT rolls back, whoever sends it.
OPEN_GUARD = """
    DECLARE pg_streams_guard CURSOR WITH HOLD FOR
    SELECT current_setting('a handler must not commit its transaction')
"""
CLOSE_GUARD = "CLOSE pg_streams_guard"

# The server's limits are for a client that is frozen or gone, so they come this
# many seconds after its own.
SERVER_MARGIN = 1

# Sets a limit for the transaction, unless the user's own is stricter.
TIGHTEN = """
    CASE WHEN current_setting('{0}')::interval NOT BETWEEN '1 ms' AND '{1} ms'
         THEN set_config('{0}', '{1}', true) END
"""

# The first two columns are read.  Setting transaction_read_only fails on a
# standby, before the handler has run.
BEGIN = """
    SELECT pg_backend_pid(),
           extract(epoch FROM least(
               nullif(current_setting('transaction_timeout', true), '0')::interval,
               nullif(current_setting('idle_in_transaction_session_timeout'),
                      '0')::interval))::float8,
           set_config('pg_streams.worker_role', current_setting('role'), true),
           set_config('transaction_read_only', 'off', true), {}, {}, {}
"""

# The acknowledgement needs the worker's role, whatever role the handler has set.
# Deferred triggers then run at the commit, under the handler's role again.
WORKER_ROLE = """
    SELECT set_config('pg_streams.handler_role', current_setting('role'), true),
           set_config('role', current_setting('pg_streams.worker_role'), true)
"""
HANDLER_ROLE = "set_config('role', current_setting('pg_streams.handler_role'), true)"


def begin_sql(time_limit: float) -> str:
    limit = round(min((time_limit + SERVER_MARGIN) * 1000, 2**31 - 1))
    return BEGIN.format(
        TIGHTEN.format("statement_timeout", limit),
        TIGHTEN.format("idle_in_transaction_session_timeout", limit),
        TIGHTEN.format("client_connection_check_interval", 250),
    )


class HandlerTransaction:
    """It is on the runner's connection, or else opened by the user's function."""

    def __init__(
        self, runner: Runner, function: Callable[[], Any] | None, schema: str
    ) -> None:
        self.tx: Transaction | None = None
        self.pid: int | None = None  # the backend's, once the transaction has begun
        self.session_limit = math.inf  # the seconds until the server may end it
        self._runner = runner
        self._function = function
        self._schema = schema
        self._lent = False  # whether the connection is still ours to end

    @asynccontextmanager
    async def open(self, begin: str, pooled: bool) -> AsyncIterator[Any]:
        """Give the handler's tx.  The block must acknowledge, or nothing commits."""
        runner = self._runner
        async with AsyncExitStack() as stack:
            if self._function:
                [block] = await runner.call(_in_list, self._function)
                given = await stack.enter_async_context(runner.enter(block))
                tx = await runner.call(adapt_opened, block, given, runner.is_async)
                stack.callback(setattr, self, "_lent", False)
            else:
                tx = adapt(runner.conn, runner.is_async)
                stack.enter_context(nesting(runner.conn))
            self.tx, self._lent = tx, True
            if block := tx.block():
                await stack.enter_async_context(runner.enter(block))
            await self._begin(begin)
            if pooled and isinstance(tx.driver, psycopg.BaseConnection):
                # psycopg prepares what it has run five times, on a server
                # connection that the pooler then gives to someone else.
                threshold, tx.driver.prepare_threshold = (
                    tx.driver.prepare_threshold,
                    None,
                )
                stack.callback(setattr, tx.driver, "prepare_threshold", threshold)
            yield tx.handle

    async def execute(self, statements: Sequence[str], *params: object) -> Any:
        assert self.tx
        execute = self.tx.execute
        return await self._runner.call(execute, self._schema, statements, *params)

    async def acknowledge(self, sql: str, *params: object) -> None:
        """The statement must end with its select list."""
        statements = CLOSE_GUARD, WORKER_ROLE, f"{sql}, {HANDLER_ROLE}"
        try:
            await self.execute(statements, *params)
        except Exception as error:
            if sqlstate(error) == "34000":  # there is no such cursor
                raise RuntimeError("the handler ended its transaction") from error
            raise

    def is_busy(self) -> bool:
        return bool(self.tx and self._lent and self.tx.is_busy())

    def is_broken(self) -> bool:
        return bool(self.tx and self.tx.is_broken())

    def sever(self) -> None:
        if self.tx and self._lent:
            self.tx.sever()

    async def _begin(self, begin: str) -> None:
        try:
            [row] = await self.execute((OPEN_GUARD, begin))
        except Exception as error:
            if sqlstate(error) == "42704":  # the guard's, at a commit of its own
                raise TypeError("what transaction opens is in autocommit") from error
            raise
        self.pid, self.session_limit = row[0], row[1] or math.inf


def _in_list(function: Callable[[], Any]) -> list[Any]:
    """Keep a runner from awaiting the result: asyncpg's acquire() would allow it."""
    return [function()]
