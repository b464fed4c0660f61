"""Follow any number of streams over one connection.  Python 3.11, psycopg 3.

    async with StreamReader("dbname=app") as reader:
        async for entry in reader.follow("chat:42", after=0):
            print(entry.seq, entry.data, entry.end_status)

A follower that has run out of entries files a request and sleeps.  One task
answers all requests that are due with a single stream_read_many.  A request is
due when it is new, when a notification names its stream, after a reconnect and
at every fallback poll.  Nothing is read for a follower that has not asked, so a
slow one holds one batch and leaves the rest in the database.
"""

import asyncio
import logging
import os
import random
import socket
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import psycopg
from psycopg import sql

log = logging.getLogger(__name__)

# Calling a function loads the library, which defines the setting.
CHANNEL = "SELECT current_setting('streams.shared_channel') FROM stream_channel('-')"
CHECK = "SELECT %s::bigint, %s::bigint, (SELECT stream_id FROM stream_info(%s))"
READ = """
    SELECT stream, seq, data, bytes, end_status, created_at, stream_id, error
    FROM stream_read_many(%s::text[], %s::bigint[], %s, raise_errors => false,
                          stream_ids => %s::bigint[])
"""
REASONS = {
    "ST003": "entries after the cursor were trimmed",
    "ST004": "it was deleted, or the cursor is past its end",
    "42501": "permission denied",
    "22023": "the cursor is not valid",
}


@dataclass(frozen=True, slots=True)
class Entry:
    stream: str
    seq: int
    data: str | None
    bytes: bytes | None
    end_status: str | None
    created_at: datetime
    stream_id: int


class StreamError(Exception):
    """A stream cannot be followed any further; code is the SQLSTATE, if any."""

    def __init__(self, stream: str, code: str | None, reason: object) -> None:
        super().__init__(f"cannot follow stream {stream!r}: {reason}")
        self.stream = stream
        self.code = code


@dataclass(eq=False)
class _Request:
    stream: str
    after: int | None
    stream_id: int | None
    checked: bool = False
    reply: asyncio.Future[list[Entry]] = field(default_factory=asyncio.Future)

    def fail(self, code: str | None, reason: object) -> None:
        if not self.reply.done():
            self.reply.set_exception(StreamError(self.stream, code, reason))


def _is_transient(error: Exception) -> bool:
    """Whether a new connection may cure it: network, rollback, resources, shutdown."""
    if isinstance(error, psycopg.OperationalError):
        return (error.sqlstate or "08")[:2] in ("08", "40", "53", "57")
    return isinstance(error, TimeoutError)


def _hang_up(conn: psycopg.AsyncConnection[Any]) -> None:
    """Make the running query fail.  Cancelling it would wait for the server."""
    with suppress(OSError, psycopg.Error):
        with socket.socket(fileno=os.dup(conn.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)


class StreamReader:
    """Make one per process.  It connects when first used.

    poll:    seconds between reads that no notification asked for
    timeout: seconds without an answer after which the connection is replaced
    batch:   most entries held for one follower
    """

    def __init__(
        self, conninfo: str = "", poll: float = 5, timeout: float = 30, batch: int = 100
    ) -> None:
        self._conninfo = conninfo
        self._poll = poll
        self._timeout = timeout
        self._batch = batch
        self._waiting: dict[str, set[_Request]] = {}
        self._due: dict[_Request, None] = {}  # a set that keeps its order
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._failures = 0
        self._closed = False

    async def follow(
        self, stream: str, after: int | None = None, stream_id: int | None = None
    ) -> AsyncGenerator[Entry, None]:
        """Yield each entry after the cursor once, in order; the end entry is last.

        To resume, pass the seq and stream_id of the last entry you handled.
        To stop early, break out of the loop or cancel the task.
        """
        request = _Request(stream, after, stream_id)
        while True:
            for entry in await self._ask(request):
                yield entry
            if entry.end_status is not None:
                return
            request = _Request(stream, entry.seq, entry.stream_id, checked=True)

    async def close(self) -> None:
        """Disconnect.  Followers raise StreamError when they next need entries."""
        self._closed = True
        self._fail_all(None, "the reader is closed")
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ask(self, request: _Request) -> list[Entry]:
        if self._closed:
            raise StreamError(request.stream, None, "the reader is closed")
        peers = self._waiting.setdefault(request.stream, set())
        peers.add(request)
        self._due[request] = None
        self._wake.set()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            return await request.reply
        finally:
            self._due.pop(request, None)
            peers.remove(request)
            if not peers:
                del self._waiting[request.stream]

    def _mark_due(self, streams: list[str]) -> None:
        for stream in streams:
            self._due.update(dict.fromkeys(self._waiting.get(stream, ())))

    def _fail_all(self, code: str | None, reason: object) -> None:
        for peers in self._waiting.values():
            for request in peers:
                request.fail(code, reason)

    async def _run(self) -> None:
        """Keep a connection for as long as anyone needs one."""
        while self._waiting:
            try:
                await self._serve()
            except Exception as error:
                if _is_transient(error):
                    log.warning("stream reader will reconnect: %r", error)
                else:
                    self._fail_all(getattr(error, "sqlstate", None), error)
            self._failures = min(self._failures + 1, 6)
            await asyncio.sleep(0.05 * 2**self._failures * random.uniform(0.5, 1))

    async def _serve(self) -> None:
        async with asyncio.timeout(self._timeout):
            conn = await psycopg.AsyncConnection.connect(
                self._conninfo, autocommit=True, client_encoding="UTF8"
            )
        try:
            await self._listen(conn)
            # The first poll is due at once.  Coming after LISTEN, it finds
            # whatever was committed while nobody listened.
            clock = asyncio.get_running_loop().time
            next_poll = clock()
            while not self._closed:
                if clock() >= next_poll:
                    self._mark_due(list(self._waiting))
                    next_poll = clock() + self._poll
                if self._due:
                    await self._read(conn, await self._take_due(conn))
                    self._failures = 0
                else:
                    await self._sleep(conn, next_poll)
                # The handler sees only notifications that arrive during a query.
                while notify := conn.pgconn.notifies():
                    self._mark_due(notify.extra.decode().split("\n"))
        finally:
            await conn.close()

    async def _listen(self, conn: psycopg.AsyncConnection[Any]) -> None:
        [(channel,)] = await self._query(conn, CHANNEL)
        if not channel:
            raise RuntimeError("streams.shared_channel is turned off")
        conn.add_notify_handler(lambda n: self._mark_due(n.payload.split("\n")))
        await self._query(conn, f"LISTEN {sql.Identifier(channel).as_string(conn)}")

    async def _sleep(self, conn: psycopg.AsyncConnection[Any], until: float) -> None:
        """Wait for the server, a new request or the time, whichever is first."""
        loop, fileno = asyncio.get_running_loop(), conn.fileno()
        self._wake.clear()
        loop.add_reader(fileno, self._wake.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._wake.wait()
        finally:
            loop.remove_reader(fileno)
        conn.pgconn.consume_input()

    async def _take_due(
        self, conn: psycopg.AsyncConnection[Any]
    ) -> dict[str, list[_Request]]:
        """Pick one cursor per stream, oldest request first; equal cursors share."""
        groups: dict[str, list[_Request]] = {}
        for request in list(self._due):
            if not request.checked:
                await self._check(conn, request)
            if not request.reply.done():
                group = groups.setdefault(request.stream, [])
                first = group[0] if group else request
                if (first.after, first.stream_id) != (request.after, request.stream_id):
                    continue
                group.append(request)
            self._due.pop(request, None)
        return groups

    async def _check(self, conn: psycopg.AsyncConnection[Any], new: _Request) -> None:
        """Try a follower's arguments alone, where bad ones cannot fail the others.

        This also learns the stream_id, so that a name deleted and used again
        is noticed even before the first entry.
        """
        try:
            [(new.after, given_id, current_id)] = await self._query(
                conn, CHECK, new.after, new.stream_id, new.stream
            )
            if given_id is not None and given_id < 1:
                new.fail("22023", "stream_id must be positive")
            new.stream_id = given_id or current_id
            new.checked = True
        except Exception as error:
            if _is_transient(error):
                raise
            new.fail(getattr(error, "sqlstate", None), error)

    async def _read(
        self, conn: psycopg.AsyncConnection[Any], groups: dict[str, list[_Request]]
    ) -> None:
        cursors = [group[0].after for group in groups.values()]
        ids = [group[0].stream_id for group in groups.values()]
        rows = await self._query(conn, READ, list(groups), cursors, self._batch, ids)
        batches: dict[str, list[Entry]] = {}
        for stream, *columns, code in rows:
            if code is None:
                batches.setdefault(stream, []).append(Entry(stream, *columns))
            else:
                for request in groups[stream]:
                    request.fail(code, REASONS.get(code, code))
        for stream, entries in batches.items():
            for request in groups[stream]:
                if not request.reply.done():
                    request.reply.set_result(entries)

    async def _query(
        self, conn: psycopg.AsyncConnection[Any], query: str, *params: object
    ) -> list[Any]:
        timer = asyncio.get_running_loop().call_later(self._timeout, _hang_up, conn)
        try:
            cursor = await conn.execute(query, params or None)
            return await cursor.fetchall() if cursor.description else []
        finally:
            timer.cancel()
