"""Runs our statements in a transaction of psycopg, asyncpg, SQLAlchemy or Django.

A library is recognised only if the user has imported it, so the package depends
on none.  Statements are written with $1, $2 and so on, each used once and in
that order, and with {s} for the extension's schema.
"""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from .connection import hang_up


def is_a(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return bool(library) and any(
        isinstance(value, getattr(library, name)) for name in classes
    )


def _with_dollars(sql: str, schema: str) -> str:
    return sql.replace("{s}", schema)


@lru_cache
def _with_percents(sql: str, schema: str) -> str:
    return re.sub(r"\$\d", "%s", sql).replace("{s}", schema.replace("%", "%%"))


class Transaction(ABC):
    """The user's transaction.  With is_async, the methods that talk give awaitables.

    handle is what the user has.  driver is the connection of psycopg, psycopg2
    or asyncpg beneath it, and is known once execute() has begun.
    """

    is_async = False

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.driver: Any = None

    @abstractmethod
    def execute(self, schema: str, statements: Sequence[str], *params: object) -> Any:
        """Run the statements, and return the rows of the last, which has the params."""

    def block(self) -> Any:
        """Return a context manager that opens a transaction, or None if one is open."""
        return None

    def is_busy(self) -> bool:
        """Whether a statement is known to be waiting for its answer."""
        info = getattr(self.driver, "info", None)  # asyncpg does not tell
        return bool(info and info.transaction_status == TransactionStatus.ACTIVE)

    def is_broken(self) -> bool:
        """Whether the connection was lost."""
        if is_a(self.driver, "asyncpg", "Connection"):
            return bool(self.driver.is_closed())
        if hasattr(self.driver, "broken"):
            return bool(self.driver.broken)
        return bool(self.driver and self.driver.closed)

    def sever(self) -> None:
        """End the connection, and with it the transaction, without waiting."""
        if is_a(self.driver, "asyncpg", "Connection"):
            with suppress(Exception):
                self.driver.terminate()
        elif self.driver:
            hang_up(self.driver)


class Psycopg(Transaction):
    """Sends all statements in one round trip, and for a pooler prepares none."""

    def __init__(self, handle: Any) -> None:
        super().__init__(handle)
        self.driver = handle

    def execute(self, schema: str, statements: Sequence[str], *params: object) -> Any:
        cursor, sql = self._cursor(schema, statements)
        cursor.execute(sql, params, prepare=False)
        while cursor.nextset():
            pass
        return cursor.fetchall()

    def block(self) -> Any:
        idle = self.handle.pgconn.transaction_status == TransactionStatus.IDLE
        return self.handle.transaction() if idle else None

    def _cursor(self, schema: str, statements: Sequence[str]) -> tuple[Any, str]:
        """The server binds no parameters for several statements, so the client does."""
        kind: Any
        if len(statements) == 1:
            kind = psycopg.AsyncRawCursor if self.is_async else psycopg.RawCursor
            sql = _with_dollars(statements[0], schema)
        else:
            kind = psycopg.AsyncClientCursor if self.is_async else psycopg.ClientCursor
            sql = _with_percents(";".join(statements), schema)
        return kind(self.handle, row_factory=tuple_row), sql


class AsyncPsycopg(Psycopg):
    is_async = True

    async def execute(
        self, schema: str, statements: Sequence[str], *params: object
    ) -> Any:
        cursor, sql = self._cursor(schema, statements)
        await cursor.execute(sql, params, prepare=False)
        while cursor.nextset():
            pass
        return await cursor.fetchall()


class Asyncpg(Transaction):
    is_async = True

    def __init__(self, handle: Any) -> None:
        super().__init__(handle)
        # A pool's proxy refuses every call once its connection is lost.
        self.driver = getattr(handle, "_con", handle)

    async def execute(
        self, schema: str, statements: Sequence[str], *params: object
    ) -> Any:
        *first, last = (_with_dollars(sql, schema) for sql in statements)
        if first:
            await self.handle.execute(";".join(first))
        return await self.handle.fetch(last, *params)

    def block(self) -> Any:
        idle = not self.handle.is_in_transaction()
        return self.handle.transaction() if idle else None


class SqlAlchemy(Transaction):
    def execute(self, schema: str, statements: Sequence[str], *params: object) -> Any:
        return self._execute_on(self.handle, schema, statements, params)

    def _execute_on(
        self, handle: Any, schema: str, statements: Sequence[str], params: Any
    ) -> Any:
        conn = handle
        if hasattr(handle, "flush"):  # a Session
            # A worker sends several statements to acknowledge.  The objects that
            # its handler has added are written first, under the handler's role.
            if len(statements) > 1:
                handle.flush()
            conn = handle.connection()
        self.driver = conn.connection.driver_connection
        dollars = conn.dialect.driver == "asyncpg"
        spell = _with_dollars if dollars else _with_percents
        for sql in statements[:-1]:
            conn.exec_driver_sql(spell(sql, schema)).close()
        return conn.exec_driver_sql(spell(statements[-1], schema), params).all()


class AsyncSqlAlchemy(SqlAlchemy):
    is_async = True

    def execute(self, schema: str, statements: Sequence[str], *params: object) -> Any:
        return self.handle.run_sync(self._execute_on, schema, statements, params)


class Django(Transaction):
    def execute(self, schema: str, statements: Sequence[str], *params: object) -> Any:
        with self.handle.cursor() as cursor:
            self.driver = self.handle.connection
            for sql in statements[:-1]:
                cursor.execute(_with_percents(sql, schema), ())
            cursor.execute(_with_percents(statements[-1], schema), params)
            return cursor.fetchall()


def _recognise(tx: Any) -> Transaction | None:
    if isinstance(tx, psycopg.Connection):
        return Psycopg(tx)
    if isinstance(tx, psycopg.AsyncConnection):
        return AsyncPsycopg(tx)
    if is_a(tx, "asyncpg", "Connection"):
        return Asyncpg(tx)
    if is_a(tx, "sqlalchemy.orm", "Session", "scoped_session"):
        return SqlAlchemy(tx)
    if is_a(tx, "sqlalchemy.orm", "SessionTransaction"):
        return SqlAlchemy(tx.session)
    if is_a(tx, "sqlalchemy.engine", "Connection"):
        return SqlAlchemy(tx)
    if is_a(tx, "sqlalchemy.engine", "Transaction"):
        return SqlAlchemy(tx.connection)
    if is_a(tx, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        return AsyncSqlAlchemy(tx)
    if is_a(tx, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        return AsyncSqlAlchemy(tx())
    if is_a(tx, "sqlalchemy.ext.asyncio", "AsyncSessionTransaction"):
        return AsyncSqlAlchemy(tx.session)
    if is_a(tx, "sqlalchemy.ext.asyncio", "AsyncTransaction"):
        return AsyncSqlAlchemy(tx.connection)
    if is_a(tx, "django.db.backends.base.base", "BaseDatabaseWrapper") or is_a(
        tx, "django.utils.connection", "ConnectionProxy"
    ):
        return Django(tx) if getattr(tx, "vendor", None) == "postgresql" else None
    return None


def adapt(tx: object, is_async: bool, name: str = "tx") -> Transaction:
    """Wrap a user's transaction for the async client, or for the blocking one."""
    kind = type(tx).__name__
    if not (transaction := _recognise(tx)):
        raise TypeError(
            f"{name} must be a connection of psycopg, asyncpg or Django, or a"
            f" session or connection of SQLAlchemy, not {kind}"
        )
    if transaction.is_async != is_async:
        client = "AsyncStreams" if transaction.is_async else "Streams"
        raise TypeError(f"{name} is of type {kind}, which needs {client}")
    return transaction


def adapt_opened(block: Any, given: object, is_async: bool) -> Transaction:
    """Wrap what the context manager of a worker's transaction function has given.

    Django's atomic() gives nothing: its transaction is on the thread's connection.
    """
    if is_a(block, "django.db.transaction", "Atomic"):
        given = sys.modules["django.db.transaction"].get_connection(block.using)
    return adapt(given, is_async, "what transaction opens")
