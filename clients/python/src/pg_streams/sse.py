"""A stream as Server-Sent Events: one response's status and body, also over ASGI."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii as quoted
from typing import TYPE_CHECKING, Any, Self, TypedDict

from .arguments import check_flag, stream_or_prefix, wrong_type
from .cursor import Start
from .durations import Duration, seconds
from .errors import FOLLOW, StreamError, log
from .follower import TAKE_BYTES, Follower
from .rows import BYTES, DATA, END_STATUS, SEQ, STREAM_ID, Row

if TYPE_CHECKING:
    from .client import AsyncStreams

# With a content-encoding, gzip middleware leaves the response alone.  Django's
# would hold events back, or pack each so that a browser reads only the first.
HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache, no-transform",
    "content-encoding": "identity",
    "x-accel-buffering": "no",
}
PIECE_BYTES = 2 * TAKE_BYTES
COMMENT = ":\n\n"
EVENT_ID = re.compile(r"([0-9]{1,18}):([0-9]{1,18})")
BEFORE_CREATION = "0:0"  # the id of a position in a stream that did not exist yet
LINE_END = re.compile(r"\r\n|\r|\n")
STATUSES = {"ST003": 410, "ST004": 204, "42501": 403}

# An EventSource gives up for good on any status but 200.  So that is the answer
# if the database has not given another one in this many seconds.
FIRST_LOOK = 1

to_json = json.JSONEncoder(separators=(",", ":")).encode

Send = Callable[[Any], Awaitable[None]]


class SseOptions(TypedDict, total=False):
    """The keyword arguments of sse()."""

    prefix: str | None
    after: Start
    stream_id: int | None
    last: int | None
    keep_alive: Duration
    retry: Duration | None
    must_exist: bool
    raw: bool


@dataclass(frozen=True)
class Route:
    """What all responses of one sse() share."""

    name: str  # the stream's, or the prefix
    after: Start
    stream_id: int | None
    last: int | None
    keep_alive: float
    retry_field: str
    must_exist: bool
    raw: bool


def new_route(
    stream: str,
    *,
    prefix: str | None = None,
    after: Start = None,
    stream_id: int | None = None,
    last: int | None = None,
    keep_alive: Duration = 15,
    retry: Duration | None = None,
    must_exist: bool = False,
    raw: bool = False,
) -> Route:
    """Check the options of sse()."""
    name = stream_or_prefix(
        stream, prefix, stream_id=stream_id, last=last, must_exist=must_exist, raw=raw
    )
    check_flag("must_exist", must_exist)
    check_flag("raw", raw)
    if raw and (after == "now" or last == 0):
        raise TypeError('raw cannot begin at "now": it has no start event to resume at')
    pause = seconds("keep_alive", keep_alive)
    retry_field = ""
    if retry is not None:
        retry_field = f"retry: {round(1000 * seconds('retry', retry, True))}\n"
    return Route(name, after, stream_id, last, pause, retry_field, must_exist, raw)


def start_event(position: str, exists: bool) -> str:
    return f"event: start\nid: {position}\ndata: {to_json({'exists': exists})}\n\n"


def _event(row: Row, raw: bool) -> str:
    """The data is JSON unless raw, since a bare line break would end the event."""
    kind, text = "", row[DATA]
    if row[BYTES] is not None:
        kind, text = "event: bytes\n", b64encode(row[BYTES]).decode()
    elif text is None:
        if raw:
            return ""
        kind, text = "event: end\n", row[END_STATUS]
    data = LINE_END.sub("\ndata: ", text) if raw and not kind else quoted(text)
    return f"id: {row[STREAM_ID]}:{row[SEQ]}\n{kind}data: {data}\n\n"


class Events:
    """One HTTP response.  Await it for status and headers, then iterate its body.

    It is also an ASGI application, which serves any number of requests, each by
    its own Last-Event-ID.
    """

    def __init__(
        self, client: "AsyncStreams", route: Route, last_event_id: str | None
    ) -> None:
        if not isinstance(last_event_id, str | None):
            raise wrong_type("last_event_id", "a str", last_event_id)
        self.status = 200
        self._client = client
        self._route = route
        self._last_event_id = last_event_id
        self._opened = False
        self._start: str | None = None  # the first event, once the first look is done
        self._follower = self._new_follower()

    @property
    def headers(self) -> dict[str, str]:
        return dict(HEADERS) if self.status == 200 else {"cache-control": "no-store"}

    def for_request(self, last_event_id: str | None) -> "Events":
        """Return a new response of the same route."""
        last_event_id = last_event_id or self._last_event_id
        return type(self)(self._client, self._route, last_event_id)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._open().__await__()

    def _new_follower(self) -> Follower[Any] | None:
        """Start behind the Last-Event-ID, or set the status that refuses it."""
        route, follow = self._route, self._client.follow
        try:
            follower = follow(route.name, route.after, route.stream_id, last=route.last)
        except TypeError:
            # Text and lists often come straight from a query string.
            given = route.after, route.stream_id
            if not any(isinstance(value, (str, list)) for value in given):
                raise
            self.status = 400
            return None
        if not self._last_event_id:
            return follower
        if self._last_event_id == BEFORE_CREATION:
            return follow(route.name, 0, route.stream_id)
        if not (parts := EVENT_ID.fullmatch(self._last_event_id)):
            self.status = 400
            return None
        stream_id, after = map(int, parts.groups())
        if follower.stream_id not in (None, stream_id):
            self.status = 204
            return None
        return follow(route.name, after, stream_id)

    def _refuse(self, error: StreamError) -> None:
        code = error.code or ""
        self.status = 400 if code.startswith("22") else STATUSES.get(code, 500)
        if self.status == 500:
            log.error("%s", error)

    async def _open(self) -> Self:
        if self._opened or not self._follower:
            return self
        self._opened = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_LOOK):
                    if not await self._look(self._follower):
                        self.status = 204
        except StreamError as error:
            if (
                self._route.must_exist
                and error.code == "ST004"
                and await self._missing()
            ):
                self.status = 404
            elif not self._client._closed:
                self._refuse(error)
        return self

    async def _missing(self) -> bool:
        """Tell a name without a stream from one that another stream has taken."""
        with suppress(StreamError, TimeoutError):
            async with asyncio.timeout(FIRST_LOOK):
                return await self._client.info(self._route.name) is None
        return True

    async def _look(self, follower: Follower[Any]) -> bool:
        """Make the start event.  Return False if there is nothing left to send."""
        route, first = self._route, await follower.peek()
        if route.must_exist and follower.stream_id is None:
            raise StreamError(route.name, "ST004", "it does not exist")
        if first and first.end_status is not None:  # only that entry is read twice
            if route.raw or self._last_event_id == f"{first.stream_id}:{first.seq}":
                return False
        if route.raw:
            self._start = route.retry_field + COMMENT
            return True
        seq = first.seq - 1 if first else follower.start_seq
        position, exists = f"{follower.stream_id or 0}:{seq}", bool(follower.stream_id)
        self._start = route.retry_field + start_event(position, exists)
        return True

    def _events(self, rows: list[Row]) -> str:
        raw = self._route.raw
        return "".join([_event(row, raw) for row in rows])

    def _keep_alive(self) -> str:
        return COMMENT

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        await self
        if self.status != 200 or not (follower := self._follower):
            return
        loop, keep_alive = asyncio.get_running_loop(), self._route.keep_alive
        timer: asyncio.TimerHandle

        def beat() -> None:
            """One slow timer costs less than a timeout around each wait."""
            nonlocal timer
            timer = loop.call_later(keep_alive, beat)
            follower.time_out()

        timer = loop.call_later(keep_alive, beat)
        try:
            state = self._client._state(self._route.name, FOLLOW, True)
            with state.shutdown_watch.calling(follower.finish):
                # Some servers send no headers before a body.
                yield (self._start or COMMENT).encode()
                while True:
                    try:
                        if not self._start:
                            if not await self._look(follower):
                                return
                            body = (self._start or "").encode()
                        elif await follower.fill():
                            body = self._events(follower.take_rows()).encode()
                        else:
                            return
                    except TimeoutError:
                        body = self._keep_alive().encode()
                    # A server holds on to the last piece that it got, so it is small.
                    for at in range(0, len(body), PIECE_BYTES):
                        yield body[at : at + PIECE_BYTES]
                    del body  # a long wait may follow
        except StreamError as error:
            # After a close, the browser carries on at another server.
            if not self._client._closed:
                data = to_json({"code": error.code})
                yield f"event: gone\ndata: {data}\n\n".encode()
        finally:
            timer.cancel()

    async def __call__(
        self,
        scope: Mapping[str, Any],
        receive: Callable[[], Awaitable[Mapping[str, Any]]],
        send: Send,
    ) -> None:
        if scope.get("type", "http") != "http":
            return  # it has no lifespan, and is no WebSocket
        header = dict(scope["headers"]).get(b"last-event-id", b"")
        response = self.for_request(header.decode("latin-1"))

        async def until_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        sending = asyncio.create_task(response._send(send, scope["method"]))
        watching = asyncio.create_task(until_disconnect())
        try:
            await asyncio.wait([sending, watching], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                with suppress(OSError):  # a server's way to report a disconnect
                    sending.result()
        finally:
            sending.cancel()
            watching.cancel()

    async def _send(self, send: Send, method: str) -> None:
        await self
        headers = [(k.encode(), v.encode()) for k, v in self.headers.items()]
        start = {"status": self.status, "headers": headers}
        await send({"type": "http.response.start", **start})
        end = {"type": "http.response.body", "body": b""}
        if method != "HEAD":
            async with aclosing(self.__aiter__()) as pieces:
                async for piece in pieces:
                    await send({**end, "body": piece, "more_body": True})
        await send(end)
