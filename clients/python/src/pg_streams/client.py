"""AsyncStreams, which checks each call and hands it to the part that does it."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, Self, TypedDict, Unpack, overload

from psycopg_pool import AsyncConnectionPool

from . import commands, queries
from .arguments import check_flag, check_name, check_text, count, optional_count
from .arguments import NO_STREAM, seq_or_id, stream_or_prefix, wrong_type
from .commands import APPEND, CREATE, Command, StreamSettings
from .connection import EXTENSION_MOVED
from .cursor import Cursor, Start
from .database import Database
from .durations import Duration, limit_seconds, seconds
from .errors import CLOSED, StreamError, as_stream_error, retry, stream_error
from .follower import Follower, new_cursor, whole_text
from .group_worker import GroupWorker
from .handlers import AsyncContext, Job, ProjectOptions, WorkOptions
from .handlers import new_job, new_projection_job
from .loop_state import LoopState, Settings
from .producer import Producer
from .projection import Projection
from .reader import Reader
from .rows import Entry, FeedEntry, StreamInfo
from .runners import Runner
from .sse import Events, SseOptions, new_route
from .sse_prefix import PrefixEvents
from .transactions import adapt
from .worker import AsyncWorker

Pages = AsyncIterator[list[Any]]


class ClientOptions(TypedDict, total=False):
    """The keyword arguments of AsyncStreams, for Streams to pass on."""

    schema: str | None
    poll: Duration
    timeout: Duration
    deadline: Duration
    batch: int
    listen: bool | None
    max_queue_bytes: int
    max_backlog_bytes: int


class AsyncStreams:
    """Make one per process.  It connects when first used, once for each event loop.

    target:   a connection string or URL, or a pool; by default the PG* variables
    schema:   the extension's; by default it is looked up
    poll:     the time between reads that nothing asked for
    timeout:  the time of silence after which a connection is replaced
    deadline: the time for which a write is retried
    batch:    the most entries held for one follower
    listen:   False waits in SQL, and True listens also through a pooler
    max_queue_bytes:   the most bytes of appends on their way to the server
    max_backlog_bytes: the most bytes of appends that wait; further ones are refused

    A time is a number of seconds, a timedelta, or text such as "30 s".  A call that
    is given tx is one statement in that transaction, neither retried nor committed.
    """

    _runner_class: type[Runner] = Runner
    _pool_class: type[Any] = AsyncConnectionPool

    def __init__(
        self,
        target: "str | AsyncConnectionPool[Any]" = "",
        *,
        schema: str | None = None,
        poll: Duration = 5,
        timeout: Duration = 10,
        deadline: Duration = 60,
        batch: int = 100,
        listen: bool | None = None,
        max_queue_bytes: int = 16 << 20,
        max_backlog_bytes: int = 256 << 20,
    ) -> None:
        if not isinstance(target, (str, self._pool_class)):
            expected = f"a connection string or psycopg's {self._pool_class.__name__}"
            raise wrong_type("target", expected, target)
        if not isinstance(schema, str | None):
            raise wrong_type("schema", "a str", schema)
        if listen is not None:
            check_flag("listen", listen)
        self._settings = Settings(
            poll=seconds("poll", poll),
            deadline=limit_seconds("deadline", deadline),
            batch=count("batch", batch),
            listen=listen,
            max_queue_bytes=count("max_queue_bytes", max_queue_bytes),
            max_backlog_bytes=count("max_backlog_bytes", max_backlog_bytes),
        )
        self._database = Database(target, limit_seconds("timeout", timeout), schema)
        self._pool = None if isinstance(target, str) else target
        self._schema = self._database.schema  # for statements in a user's transaction
        self._states: dict[asyncio.AbstractEventLoop, LoopState] = {}
        self._closed = False

    # Writing

    async def append(
        self,
        stream: str,
        data: object,
        *,
        tx: Any = None,
        key: str | None = None,
        expected_seq: int | None = None,
        stream_id: int | None = None,
    ) -> int:
        """Return the entry's seq once it is durable."""
        given = commands.conditions(stream, expected_seq, key, stream_id)
        data = commands.payload_of(stream, data)
        if tx is not None:
            return int(await self._write(commands.append(stream, data, given), tx))
        writer = self._state(stream, APPEND).writer
        entry = writer.enqueue(stream, data, given)
        try:
            return await entry.result
        except asyncio.CancelledError:
            writer.remove(entry)
            raise

    async def append_batch(
        self,
        stream: str,
        items: Iterable[object],
        *,
        tx: Any = None,
        key: str | None = None,
        expected_seq: int | None = None,
        stream_id: int | None = None,
    ) -> int:
        """Append all items or none, and return the last one's seq."""
        given = commands.conditions(stream, expected_seq, key, stream_id)
        if tx is None and key is None:  # a key makes it safe to send again
            given = given._replace(key=self._state(stream, APPEND).writer.new_key())
        return int(await self._write(commands.append_batch(stream, items, given), tx))

    async def schedule(
        self,
        stream: str,
        data: object,
        *,
        at: datetime | str | None = None,
        after: Duration | None = None,
        key: str | None = None,
        tx: Any = None,
    ) -> None:
        """Append at a time, or after a duration.  A key replaces a pending entry."""
        await self._write(commands.schedule(stream, data, at, after, key), tx)

    async def unschedule(self, stream: str, key: str, *, tx: Any = None) -> bool:
        """Return whether the entry was pending, and so will not be appended."""
        return bool(await self._write(commands.unschedule(stream, key), tx))

    async def create(
        self, stream: str, *, tx: Any = None, **settings: Unpack[StreamSettings]
    ) -> bool:
        """Return whether it made the stream.  One that exists stays as it is."""
        return bool(await self._write(commands.create(stream, **settings), tx))

    async def end(
        self,
        stream: str,
        status: str = "done",
        *,
        tx: Any = None,
        if_open: bool = False,
        stream_id: int | None = None,
    ) -> int:
        """Append the end entry, and return its seq."""
        closing = commands.end(stream, status, stream_id, if_open)
        return int(await self._write(closing, tx))

    async def delete(self, stream: str, *, tx: Any = None) -> bool:
        """Return whether there was such a stream."""
        return bool(await self._write(commands.delete(stream), tx))

    async def create_feed(
        self, prefix: str, *, keep: Duration | None = None, tx: Any = None
    ) -> bool:
        """Return whether it made a feed; False if one covers the prefix already."""
        return bool(await self._write(commands.create_feed(prefix, keep), tx))

    async def cancel(self, stream: str, *, stream_id: int | None = None) -> None:
        """Stop its producer, wherever that runs.  An ended stream stays as it is."""
        command = commands.cancel(stream, stream_id)
        await self._state(stream, command.action).run(command, self._settings.deadline)

    @asynccontextmanager
    async def produce(
        self, stream: str, **settings: Unpack[StreamSettings]
    ) -> AsyncIterator[Producer]:
        """Create a stream for the block to write, and close it as done or failed.

        After a Stop, or if the stream exists, the block is cancelled at its next
        await, and the code after it goes on.
        """
        creation, runner = commands.create(stream, **settings), self._runner_class
        state = self._state(stream, CREATE)
        producer = Producer(stream, state, self.follow, runner.new_signal())
        async with producer.run(creation, cancels=runner.is_async):
            yield producer

    # Reading

    @overload
    def follow(
        self,
        stream: str,
        after: Start = None,
        stream_id: int | None = None,
        *,
        last: int | None = None,
    ) -> Follower[Entry]:
        ...

    @overload
    def follow(self, *, prefix: str, after: Start = None) -> Follower[FeedEntry]:
        ...

    def follow(
        self,
        stream: str = NO_STREAM,
        after: Start = None,
        stream_id: int | None = None,
        *,
        last: int | None = None,
        prefix: str | None = None,
    ) -> Follower[Any]:
        """Yield each entry once, in order: after a seq, from "now", or the last N.

        To resume, pass the seq and stream_id of the last entry that you handled, or
        for a prefix its feed_seq.  To stop early, leave the loop, cancel the task
        or call aclose().
        """
        name = stream_or_prefix(stream, prefix, stream_id=stream_id, last=last)
        batch = self._settings.batch
        cursor = new_cursor(name, prefix is not None, after, stream_id, last, batch)
        return Follower(self._reader_for, cursor)

    def read(
        self,
        stream: str,
        *,
        after: int | None = None,
        limit: int | None = None,
        stream_id: int | None = None,
    ) -> AsyncIterator[Entry]:
        """Yield the entries that are there now, and end."""
        return _flatten(self._read_pages(stream, after, limit, stream_id))

    async def text(self, stream: str, *, stream_id: int | None = None) -> str:
        """Return all of a stream's text, once it has ended without a failure."""
        return await whole_text(stream, self.follow(stream, 0, stream_id))

    async def info(self, stream: str) -> StreamInfo | None:
        """Return None for a missing stream."""
        check_name(stream, "look up stream")
        return await queries.info(
            partial(self._query, stream, "look up stream"), stream
        )

    def sse(
        self,
        stream: str = NO_STREAM,
        last_event_id: str | None = None,
        **options: Unpack[SseOptions],
    ) -> Events:
        """Serve the stream, or all under prefix=, as Server-Sent Events."""
        kind = Events if options.get("prefix") is None else PrefixEvents
        return kind(self, new_route(stream, **options), last_event_id)

    # Working

    def work(
        self,
        group: str,
        handler: Callable[[Any, AsyncContext], Awaitable[object]],
        **options: Unpack[WorkOptions],
    ) -> AsyncWorker:
        """Start to call handler(entry, context) for the group's entries."""
        job = new_job(group, handler, self._runner_class.is_async, **options)
        return self._start_worker(GroupWorker, job)

    def project(
        self,
        name: str,
        handler: Callable[[Any, AsyncContext], Awaitable[object]],
        **options: Unpack[ProjectOptions],
    ) -> AsyncWorker:
        """Start to call handler(entries, context) for a prefix, in its feed's order."""
        job = new_projection_job(name, handler, self._runner_class.is_async, **options)
        return self._start_worker(Projection, job)

    async def close(self, timeout: Duration = 10) -> None:
        """Stop workers, flush appends and disconnect, all within the timeout."""
        time = limit_seconds("timeout", timeout, allow_zero=True)
        try:
            await self._on_each_loop(lambda state: state.finish(time), time + 0.5)
        finally:
            self._closed = True
            await self._on_each_loop(LoopState.disconnect, 0.5)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _state(self, name: str, action: str, reading: bool = False) -> LoopState:
        """Return what the client has on the running loop.  Reads outlast writes."""
        here = asyncio.get_running_loop()
        state = self._states.get(here)
        if self._closed or (state and state.flushing and not reading):
            raise StreamError(name, None, CLOSED, action)
        if not state:
            for loop in list(self._states):
                if loop.is_closed():
                    self._states.pop(loop, None)
            state = self._states[here] = LoopState(self._database, self._settings)
        return state

    async def _on_each_loop(
        self, work: Callable[[LoopState], Any], time: float
    ) -> None:
        running = [
            asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(state), loop))
            for loop, state in list(self._states.items())
            if state.pid == os.getpid() and loop.is_running()
        ]
        if running:
            await asyncio.wait(running, timeout=time)

    def _start_worker(self, kind: type[AsyncWorker], job: Job) -> AsyncWorker:
        state = self._state(job.group, kind._action)
        worker = kind(
            job,
            database=self._database,
            pool=self._pool,
            runner_class=self._runner_class,
            poll=self._settings.poll,
            patience=self._settings.deadline,
            on_exit=state.workers.discard,
        )
        state.workers.add(worker)
        return worker

    def _reader_for(self, cursor: Cursor) -> Reader:
        state = self._state(cursor.position.stream, cursor.action, True)
        return state.feed_reader if cursor.is_prefix else state.reader

    async def _query(self, name: str, action: str, sql: str, *params: object) -> Any:
        statements = self._state(name, action, reading=True).statements
        with as_stream_error(name, action, writing=False):
            return await statements.query(
                sql, *params, patience=self._settings.deadline
            )

    def _read_pages(
        self, stream: str, after: object, limit: object, stream_id: object
    ) -> Pages:
        action = "read stream"
        check_name(stream, action)
        return queries.read_pages(
            partial(self._query, stream, action),
            stream,
            seq_or_id("after", after, stream, action),
            optional_count("limit", limit, 0),
            seq_or_id("stream_id", stream_id, stream, action),
        )

    def _list_pages(self, prefix: str) -> Pages:
        action = "list the streams under"
        check_text("prefix", prefix, prefix, action)
        return queries.list_pages(partial(self._query, prefix, action), prefix)

    async def _write(self, command: Command, tx: Any) -> Any:
        """Run a command in the user's transaction, or else in its stream's order."""
        if tx is None:
            state = self._state(command.stream, command.action)
            async with state.writer.turn(command.stream):
                return await state.run(command, self._settings.deadline)
        transaction = adapt(tx, self._runner_class.is_async)
        schema = self._schema or await self._find_schema(command)
        try:
            rows = transaction.execute(
                schema, [f"SELECT {command.call}"], *command.params
            )
            return (await rows if transaction.is_async else rows)[0][0]
        except Exception as cause:
            error = stream_error(command.stream, command.action, cause)
            commands.add_last_seq(error)
            if error.code in EXTENSION_MOVED:
                self._schema = self._database.schema
            raise error from cause

    async def _find_schema(self, command: Command) -> str:
        """Look on a connection of our own, where an error aborts nobody's work."""
        self._state(command.stream, command.action)  # raises if the client is closed
        with as_stream_error(command.stream, command.action, writing=False):
            async with asyncio.timeout(self._database.timeout):
                conn = await retry(self._database.connect)
        conn.drop()  # a program that only has tx needs no connection of ours
        self._schema = conn.schema
        return conn.schema

    # This comes last, because it hides the type "list" from the rest of the class.
    def list(self, prefix: str = "") -> AsyncIterator[StreamInfo]:
        """Yield the streams with this prefix that the role may read, by name."""
        return _flatten(self._list_pages(prefix))


async def _flatten(pages: Pages) -> AsyncIterator[Any]:
    async for page in pages:
        for row in page:
            yield row
