"""Where to connect, which address to try next, and why a login was refused."""

import asyncio
import inspect
import os
import re
import traceback
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_attempts_async, conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from .connection import Connection
from .errors import Refusal

C = TypeVar("C", bound=psycopg.AsyncConnection[Any])

CONNECT_TIMEOUT = 5  # the most seconds for one address of several

# Arguments of connect() that shape the connection object, which is ours here.
NOT_SETTINGS = {
    "autocommit",
    "context",
    "cursor_factory",
    "prepare_threshold",
    "row_factory",
}

# libpq gives no SQLSTATE for a failed login, only words.  These are the words of
# the failures that no retry will cure.
REFUSALS = {
    "28P01": r"(password|SASL) authentication failed|no password supplied",
    "28000": r'role ".*" (does not exist|is not permitted to log in)|pg_hba\.conf'
    r"|authentication failed for user|no such user|requires a valid client certificate",
    "3D000": r'database ".*" does not exist|no such database',
    "42501": r"permission denied (for database|to set)",
    "42704": r"unrecognized configuration parameter",
    "22023": r"invalid value for parameter|is outside the valid range"
    r"|parameter .* requires a",
    "55P02": r"parameter .* cannot be (changed|set)",
    "42601": r"invalid command-line argument|-\S+ .*requires a value",
    "08P01": r"unsupported startup parameter",
    "08001": r"does not support SSL|certificate|private key file|channel binding"
    r"|SSL error: .*(alert|protocol|version)|weak sslmode|invalid \S+ value"
    r"|invalid port number|could not match \d+|definition of service|service file"
    r"|authentication method requirement",
}


def parse_conninfo(conninfo: str, **more: Any) -> dict[str, Any]:
    """Read a connection string or URL, also one that names SQLAlchemy's driver.

    The error repeats nothing of it, since any part may belong to the password.
    """
    conninfo = re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", conninfo.strip())
    try:
        settings = conninfo_to_dict(conninfo, **more)
    except (psycopg.ProgrammingError, UnicodeError):
        settings = None
    # In a URL, an unescaped @ or / in a password moves the rest of it into the
    # host, the port or the database's name, which libpq's errors would then show.
    misplaced = re.match(r"postgres(ql)?://[^/@]*[/@][^?]*@", conninfo)
    if (
        settings is None
        or misplaced
        or re.search(r"[^\d, ]", f"{settings.get('port', '')}")
    ):
        raise ValueError(
            "the connection string is not valid: expected"
            ' "postgresql://user:password@host:5432/database", with any @ / ? % or'
            ' space in the password percent-encoded, or "host=... dbname=..."'
        )
    return settings


class Database:
    """Connects by a connection string, or with the settings of a user's pool.

    It takes no connection from that pool, whose other users may need them all.
    """

    def __init__(
        self,
        target: str | AsyncConnectionPool[Any] | ConnectionPool[Any],
        timeout: float,
        schema: str | None,
    ) -> None:
        self.timeout = timeout
        self.schema = schema and '"' + schema.replace('"', '""') + '"'
        self.pooled = False  # whether the last connection went through a pooler
        self.turn = 0  # counts the addresses that have proved useless
        self._target = parse_conninfo(target) if isinstance(target, str) else target

    async def connect(self, timeout: float | None = None) -> Connection:
        """Make a connection for the client's statements, with this limit on silence."""
        conn = await self.open(Connection, autocommit=True)
        conn.database, conn.turn = self, self.turn
        conn.timeout = timeout or self.timeout
        try:
            await conn.survey()
        except BaseException:
            conn.drop()
            raise
        return conn

    async def open(self, kind: type[C], autocommit: bool = False) -> C:
        """Try each address once, and raise the last error if none answers."""
        first = self.turn
        *others, last = await self.addresses()
        for tried, address in enumerate(others, 1):
            try:
                return await self._open_at(address, kind, autocommit)
            except (TimeoutError, psycopg.OperationalError):
                self.turn = first + tried
        return await self._open_at(last, kind, autocommit)

    async def addresses(self) -> list[dict[str, Any]]:
        """Return connect()'s arguments for each address of each host.

        They start with the address whose turn it is.
        """
        async with asyncio.timeout(self.timeout):
            found: list[Any] = await conninfo_attempts_async(await self._settings())
        patience = min(self.timeout, CONNECT_TIMEOUT) if found[1:] else self.timeout
        limit = os.getenv("PGCONNECT_TIMEOUT") or max(1, round(min(patience, 3600)))
        first = self.turn % len(found)
        return [
            {"connect_timeout": limit, **address, "client_encoding": "UTF8"}
            for address in found[first:] + found[:first]
        ]

    async def _settings(self) -> dict[str, Any]:
        if isinstance(self._target, dict):
            return dict(self._target)
        conninfo = await _resolved(self._target.conninfo) or ""
        kwargs = await _resolved(self._target.kwargs) or {}
        given = {name: kwargs[name] for name in kwargs.keys() - NOT_SETTINGS}
        return parse_conninfo(conninfo, **given)

    async def _open_at(
        self, address: dict[str, Any], kind: type[C], autocommit: bool
    ) -> C:
        limit = float(address["connect_timeout"])
        try:
            # psycopg's own limit is never under two seconds, and may be none.
            async with asyncio.timeout(limit if limit > 0 else self.timeout):
                return await kind.connect(autocommit=autocommit, **address)
        except asyncio.CancelledError as error:
            # psycopg's frames hold the half-made connection, open while they live.
            traceback.clear_frames(error.__traceback__)
            raise
        except psycopg.OperationalError as error:
            for code, words in REFUSALS.items():
                if re.search(words, str(error)):
                    raise Refusal(code, error) from error
            raise


async def _resolved(setting: Any) -> Any:
    """A pool's settings may come from a function, for passwords that expire."""
    value = setting() if callable(setting) else setting
    return await value if inspect.isawaitable(value) else value
