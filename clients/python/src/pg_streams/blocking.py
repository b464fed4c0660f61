"""Streams: the calls of AsyncStreams, for code that blocks."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any, Self, TypeVar, Unpack, overload

from psycopg_pool import ConnectionPool

from .arguments import NO_STREAM
from .client import AsyncStreams, ClientOptions, Pages
from .commands import AppendOptions, Command, StreamSettings
from .cursor import Start
from .durations import Duration, limit_seconds
from .errors import StreamError
from .follower import E, Follower
from .handlers import Context, ProjectOptions, WorkOptions
from .loop_thread import LoopThread
from .producer import Producer
from .rows import Entry, FeedEntry, StreamInfo
from .runners import ThreadRunner
from .sse import Events, SseOptions
from .worker import AsyncWorker

T = TypeVar("T")


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


class _Client(AsyncStreams):
    """The async client behind Streams, for blocking handlers and transactions."""

    _runner_class = ThreadRunner
    _pool_class = ConnectionPool
    thread: LoopThread

    async def _find_schema(self, command: Command) -> str:
        """This runs in the caller's thread, as does every write that has a tx."""
        return self.thread.run(command.stream, super()._find_schema(command))


class Streams:
    """Has the arguments and calls of AsyncStreams, with a ConnectionPool as the pool.

    All threads may share it, and it may be made before a fork.
    """

    def __init__(
        self, target: "str | ConnectionPool[Any]" = "", **options: Unpack[ClientOptions]
    ) -> None:
        pool_or_string: Any = target
        self._client = _Client(pool_or_string, **options)
        self._thread = self._client.thread = LoopThread(self._client)

    def append(
        self, stream: str, data: object, **options: Unpack[AppendOptions]
    ) -> int:
        appending = self._client.append(stream, data, **options)
        return self._write(stream, appending, options.get("tx"))

    def append_batch(
        self, stream: str, items: Iterable[object], **options: Unpack[AppendOptions]
    ) -> int:
        appending = self._client.append_batch(stream, items, **options)
        return self._write(stream, appending, options.get("tx"))

    def schedule(
        self,
        stream: str,
        data: object,
        *,
        at: datetime | str | None = None,
        after: Duration | None = None,
        key: str | None = None,
        tx: Any = None,
    ) -> None:
        work = self._client.schedule(stream, data, at=at, after=after, key=key, tx=tx)
        self._write(stream, work, tx)

    def unschedule(self, stream: str, key: str, *, tx: Any = None) -> bool:
        return self._write(stream, self._client.unschedule(stream, key, tx=tx), tx)

    def create(
        self, stream: str, *, tx: Any = None, **settings: Unpack[StreamSettings]
    ) -> bool:
        return self._write(stream, self._client.create(stream, tx=tx, **settings), tx)

    def end(
        self,
        stream: str,
        status: str = "done",
        *,
        tx: Any = None,
        if_open: bool = False,
        stream_id: int | None = None,
    ) -> int:
        ending = self._client.end(
            stream, status, tx=tx, if_open=if_open, stream_id=stream_id
        )
        return self._write(stream, ending, tx)

    def delete(self, stream: str, *, tx: Any = None) -> bool:
        return self._write(stream, self._client.delete(stream, tx=tx), tx)

    def create_feed(
        self, prefix: str, *, keep: Duration | None = None, tx: Any = None
    ) -> bool:
        creating = self._client.create_feed(prefix, keep=keep, tx=tx)
        return self._write(prefix, creating, tx)

    def cancel(self, stream: str, *, stream_id: int | None = None) -> None:
        self._thread.run(stream, self._client.cancel(stream, stream_id=stream_id))

    @contextmanager
    def produce(
        self, stream: str, **settings: Unpack[StreamSettings]
    ) -> Iterator["BlockingProducer"]:
        """After a Stop, or if the stream exists, the block ends at its next write."""
        block, run = self._client.produce(stream, **settings), self._thread.run
        producer = run(stream, block.__aenter__())
        try:
            yield BlockingProducer(self._thread, producer)
        except BaseException as error:
            if not run(
                stream, block.__aexit__(type(error), error, error.__traceback__)
            ):
                raise
        else:
            run(stream, block.__aexit__(None, None, None))

    @overload
    def follow(
        self,
        stream: str,
        after: Start = None,
        stream_id: int | None = None,
        *,
        last: int | None = None,
    ) -> "BlockingFollower[Entry]":
        ...

    @overload
    def follow(
        self, *, prefix: str, after: Start = None
    ) -> "BlockingFollower[FeedEntry]":
        ...

    def follow(
        self,
        stream: str = NO_STREAM,
        after: Start = None,
        stream_id: int | None = None,
        *,
        last: int | None = None,
        prefix: str | None = None,
    ) -> "BlockingFollower[Any]":
        follow: Callable[..., Follower[Any]] = self._client.follow
        follower = follow(stream, after, stream_id, last=last, prefix=prefix)
        return BlockingFollower(
            self._thread, stream if prefix is None else prefix, follower
        )

    def read(
        self,
        stream: str,
        *,
        after: int | None = None,
        limit: int | None = None,
        stream_id: int | None = None,
    ) -> Iterator[Entry]:
        pages = self._client._read_pages(stream, after, limit, stream_id)
        return self._flatten(stream, pages)

    def text(self, stream: str, *, stream_id: int | None = None) -> str:
        return self._thread.run(stream, self._client.text(stream, stream_id=stream_id))

    def info(self, stream: str) -> StreamInfo | None:
        return self._thread.run(stream, self._client.info(stream))

    def list(self, prefix: str = "") -> Iterator[StreamInfo]:
        return self._flatten(prefix, self._client._list_pages(prefix))

    def sse(
        self,
        stream: str = NO_STREAM,
        last_event_id: str | None = None,
        **options: Unpack[SseOptions],
    ) -> "BlockingEvents":
        events = self._client.sse(stream, last_event_id, **options)
        return BlockingEvents(self._thread, events._route.name, events)

    def work(
        self,
        group: str,
        handler: Callable[[Any, Context], object],
        **options: Unpack[WorkOptions],
    ) -> "Worker":
        """Start to call handler(entry, context), in up to concurrency threads."""
        return self._start(self._client.work, group, handler, options)

    def project(
        self,
        name: str,
        handler: Callable[[Any, Context], object],
        **options: Unpack[ProjectOptions],
    ) -> "Worker":
        """Start to call handler(entries, context), in a thread."""
        return self._start(self._client.project, name, handler, options)

    def close(self, timeout: Duration = 10) -> None:
        """Stop workers, flush appends and disconnect, all within the timeout."""
        time = limit_seconds("timeout", timeout, allow_zero=True)
        try:
            if self._thread.running:
                with suppress(StreamError):  # it is closed already
                    self._thread.run("", self._client.close(time))
        finally:
            self._thread.stop(min(time, 0.5))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _write(self, stream: str, work: Coroutine[Any, Any, T], tx: Any) -> T:
        """A transaction belongs to its thread.  A write in it never has to suspend."""
        if tx is None:
            return self._thread.run(stream, work)
        try:
            work.send(None)
        except StopIteration as end:
            result: T = end.value
            return result
        raise AssertionError("a write in a blocking transaction has suspended")

    def _start(
        self, call: Callable[..., AsyncWorker], name: str, handler: object, options: Any
    ) -> "Worker":
        async def start() -> AsyncWorker:
            return call(name, handler, **options)

        return Worker(self._thread, name, self._thread.run(name, start()))

    def _flatten(self, name: str, pages: Pages) -> Iterator[Any]:
        while (
            page := self._thread.run(name, _awaited(anext(pages, None)))
        ) is not None:
            yield from page


class BlockingProducer:
    """What Streams.produce() gives to its block.  See Producer."""

    def __init__(self, thread: LoopThread, producer: Producer) -> None:
        self._thread = thread
        self._producer = producer
        signal: Any = producer.signal
        self.signal: threading.Event = signal
        self.stream = producer.stream
        self.stream_id = producer.stream_id
        self.skipped = producer.skipped

    @property
    def status(self) -> str | None:
        return self._producer.status

    def write(self, data: object) -> None:
        self._thread.run(self.stream, self._producer.write(data))


class BlockingFollower(Iterator[E]):
    """What Streams.follow() returns.  close() from another thread ends its loop."""

    def __init__(self, thread: LoopThread, stream: str, follower: Follower[E]) -> None:
        self._thread = thread
        self._stream = stream
        self._follower = follower
        self._entries: deque[E] = deque()
        self._finished = False

    def __next__(self) -> E:
        if not self._entries and not self._finished:
            self._thread.run(self._stream, self._fill())
        if self._finished or not self._entries:
            raise StopIteration
        entry = self._entries.popleft()
        self._finished = self._follower.is_last(entry)
        return entry

    async def _fill(self) -> None:
        """Store them on the loop, where an interrupt of the caller cannot drop them."""
        if not self._entries:
            self._entries += await self._follower.take()

    def close(self) -> None:
        self._finished = True
        with suppress(StreamError):  # the client is closed
            self._thread.run(self._stream, self._follower.aclose())


class BlockingEvents:
    """What Streams.sse() returns: a response's status, headers and body.

    It is also a WSGI application, which serves any number of requests, each by its
    own Last-Event-ID.
    """

    def __init__(self, thread: LoopThread, stream: str, events: Events) -> None:
        self._thread = thread
        self._stream = stream
        self._events = events

    @cached_property
    def _opened(self) -> Events:
        return self._thread.run(self._stream, _awaited(self._events))

    @property
    def status(self) -> int:
        return self._opened.status

    @property
    def headers(self) -> dict[str, str]:
        return self._opened.headers

    def __iter__(self) -> Iterator[bytes]:
        pieces, run = self._events.__aiter__(), self._thread.run
        with suppress(StreamError):  # the client is closed, so the browser moves on
            try:
                while piece := run(self._stream, _awaited(anext(pieces, None))):
                    yield piece
            finally:
                run(self._stream, _awaited(pieces.aclose()))

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., Any]
    ) -> Iterable[bytes]:
        events = self._events.for_request(environ.get("HTTP_LAST_EVENT_ID"))
        response = BlockingEvents(self._thread, self._stream, events)
        status = HTTPStatus(response.status)
        start_response(f"{status.value} {status.phrase}", [*response.headers.items()])
        return () if environ["REQUEST_METHOD"] == "HEAD" else iter(response)


class Worker:
    """What Streams.work() and project() return.  Its methods are AsyncWorker's."""

    def __init__(self, thread: LoopThread, group: str, worker: AsyncWorker) -> None:
        self._thread = thread
        self._group = group
        self._worker = worker

    def ready(self) -> None:
        """Return once the group or the feed's consumer is set up."""
        self._thread.run(self._group, _awaited(self._worker.ready))

    def wait(self) -> None:
        self._thread.run(self._group, self._worker.wait())

    def drain(self) -> None:
        self._thread.run(self._group, self._worker.drain())

    def stop(self, grace: Duration = 10) -> None:
        with suppress(StreamError):  # closing the client has stopped it
            self._thread.run(self._group, self._worker.stop(grace))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
