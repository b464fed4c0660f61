"""One answer being written: created once, kept alive, stoppable, always closed."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from . import commands
from .commands import APPEND, CREATE, Command, Conditions, RunOnce
from .connection import Connection
from .errors import CLOSED, REASONS, StreamError, as_stream_error, log
from .follower import Follower
from .payloads import Payload, payload
from .rows import Entry
from .writer import Chain

if TYPE_CHECKING:
    from .loop_state import LoopState

CREATED = """
    SELECT stream_id, extract(epoch FROM least(ttl, idle_timeout))::float8
    FROM {s}.stream_info($1)
"""
STATUS = "SELECT end_status FROM {s}.stream_info($1) WHERE stream_id = $2"

# A write learns of a Stop by itself.  After this many seconds without one, the
# producer follows its own stream instead.
SILENCE = 0.04

REPLACEMENT = "\ufffd"


class SilenceTimer:
    """Tells producers that they have fallen silent, with one timer for all."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[asyncio.Future[None], Producer] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, producer: "Producer") -> None:
        future = self._loop.create_future()
        self._waiting[future] = producer
        self._timer = self._timer or self._loop.call_later(SILENCE / 2, self._look)
        try:
            await future
        finally:
            del self._waiting[future]

    def _look(self) -> None:
        """Count from when the timer was due: a loop that lags is no silence."""
        assert self._timer
        before = self._timer.when() - SILENCE
        for future, producer in self._waiting.items():
            if producer._written_at < before and not producer._writing:
                if not future.done():
                    future.set_result(None)
        self._timer = None
        if self._waiting:
            self._timer = self._loop.call_later(SILENCE / 2, self._look)


class _Creation(RunOnce):
    """Tells the producer of its stream before the commit, which may go unanswered."""

    def __init__(self, command: Command, producer: "Producer") -> None:
        super().__init__(command)
        self._producer = producer
        self.lifetime: float | None = None  # the seconds it lives without a write

    async def before_commit(self, conn: Connection, result: Any) -> None:
        rows = await conn.query(CREATED, self.command.stream) if result else []
        self._producer.stream_id, self.lifetime = rows[0] if rows else (None, None)


class Producer:
    """What produce() gives to its block.

    signal:    set when the block is to end early
    skipped:   whether the stream existed already
    status:    after the block, how the stream ended, if known
    stream_id: of the stream that was created
    """

    def __init__(
        self,
        stream: str,
        state: "LoopState",
        follow: Callable[..., Follower[Entry]],
        signal: Any,
    ) -> None:
        self.stream = stream
        self.stream_id: int | None = None
        self.skipped = False
        self.status: str | None = None
        self.signal: asyncio.Event = signal
        self._state = state
        self._follow = follow
        self._loop = asyncio.get_running_loop()
        self._conditions = Conditions()
        self._chain = Chain()
        self._block: asyncio.Timeout | None = None  # expiring it cancels the block
        self._closing: asyncio.Task[None] | None = None
        self._error: Exception | None = None  # why it cannot end as "done"
        self._half = ""  # the first half of a surrogate pair
        self._seq = 0
        self._watching: Follower[Entry] | None = None  # while it waits for a Stop
        self._writing = 0
        self._written_at = self._loop.time()

    async def write(self, data: object) -> None:
        """Append, and return once that is durable.  None and "" write nothing."""
        if not self.signal.is_set():
            self._writing += 1
            try:
                if not (token := self._token(data)):
                    return
                if self._half and not isinstance(data, str):
                    await self._write_half()
                writer = self._state.writer
                entry = writer.enqueue(
                    self.stream, token, self._conditions, self._chain
                )
                if self._watching:  # it need not read this entry
                    self._watching.time_out()
                try:
                    self._seq = await entry.result
                except asyncio.CancelledError:
                    writer.remove(entry)
                    raise
                self._written_at = self._loop.time()
                return
            except (StreamError, TypeError) as error:
                self._end(error)
            finally:
                self._writing -= 1
        # Take the block's cancellation here, and not in the caller's clean-up.
        await asyncio.sleep(0)
        raise self._error or StreamError(self.stream, "ST001", REASONS["ST001"], APPEND)

    def _token(self, data: object) -> Payload:
        """Return the entry to write for a chunk of the model's, which may be empty.

        The first half of a surrogate pair is kept for the next chunk.  A half that
        stays alone becomes U+FFFD.
        """
        if not isinstance(data, str):
            return "" if data is None else payload(data)
        if self._half or not data.isascii():
            text, self._half = self._half + data, ""
            if "\ud800" <= text[-1:] <= "\udbff":
                text, self._half = text[:-1], text[-1]
            units = text.encode("utf-16-le", "surrogatepass")
            data = units.decode("utf-16-le", "replace")
        return data

    async def _write_half(self) -> None:
        self._half = ""
        await self.write(REPLACEMENT)

    def _end(self, error: Exception | None = None) -> None:
        """End the block early.  A closed stream is a Stop, and no error."""
        if not self.signal.is_set():
            self._error = None if _code_of(error) == "ST001" else error
            self.signal.set()
            if self._block:
                self._block.reschedule(0)

    @asynccontextmanager
    async def run(self, creation: Command, cancels: bool) -> AsyncIterator[None]:
        """produce() puts this around its block.  Only an async one can be cancelled."""
        self._state.producers.add(self)
        helpers: list[asyncio.Task[None]] = []
        try:
            try:
                async with asyncio.timeout(None) if cancels else nullcontext() as block:
                    self._block = block
                    helpers += map(asyncio.create_task, await self._create(creation))
                    yield
                    await self._flush()
            except Exception:
                if not self.signal.is_set():
                    raise
            finally:
                self._block = None
                for helper in helpers:
                    helper.cancel()
            if self._error:
                raise self._error
        except BaseException as error:
            closing = self._close_by(self._fail)
            if not isinstance(error, GeneratorExit):  # which may allow no await
                await asyncio.shield(closing)
            raise
        await asyncio.shield(self._close_by(self._succeed))

    async def abandon(self) -> None:
        """The client is closing.  A block that has ended keeps its outcome."""
        if not self._closing:
            self._end(StreamError(self.stream, None, CLOSED, APPEND))
        await asyncio.wait([self._close_by(self._fail)])

    async def _create(self, command: Command) -> list[Coroutine[Any, Any, None]]:
        """Create the stream, and return the work to be done beside the block."""
        creation = _Creation(command, self)
        with as_stream_error(self.stream, CREATE):
            created = await self._state.statements.retry(creation, self._state.deadline)
        if not created:
            self.skipped = True
            self._end()
            return []
        self._conditions = Conditions(stream_id=self.stream_id)
        if creation.lifetime:
            return [self._watch_for_stop(), self._keep_alive(creation.lifetime)]
        return [self._watch_for_stop()]

    async def _watch_for_stop(self) -> None:
        follower = self._follow(self.stream, None, self.stream_id)
        while True:
            await self._state.silence_timer.wait(self)
            try:
                follower.skip_to(self._seq)
                self._watching = follower
                if (await follower.take())[-1].end_status is not None:
                    return self._end()
            except TimeoutError:
                pass
            except StreamError as error:
                if error.code == "ST004":
                    return self._end(error)
                if error.code != "ST003":
                    return log.warning("a Stop will show at the next write: %s", error)
                follower = self._follow(self.stream, None, self.stream_id)
            finally:
                self._watching = None

    async def _keep_alive(self, lifetime: float) -> None:
        """Touch the stream in a pause, so that ttl and idle_timeout spare it."""
        period = lifetime / 3
        touch = commands.touch(self.stream, self.stream_id)
        while True:
            await asyncio.sleep(period)
            if self._loop.time() - self._written_at > period / 2:
                try:
                    await self._state.run(touch, None)
                except StreamError as error:
                    return self._end(error)

    async def _flush(self) -> None:
        await asyncio.sleep(0)  # for writes in tasks that have yet to start
        if self._half:
            await self._write_half()
        while self._writing:
            await asyncio.sleep(0.005)

    def _close_by(
        self, close: Callable[[], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        """Close once, in a task that outlasts a cancellation of the block's."""
        if not self._closing:
            self._closing = asyncio.create_task(close())
            self._closing.add_done_callback(
                lambda _: self._state.producers.remove(self)
            )
        return self._closing

    async def _close(self, status: str, patience: float) -> None:
        closing = commands.end(self.stream, status, self.stream_id, if_open=True)
        await self._state.run(closing, patience)

    async def _succeed(self) -> None:
        statements = self._state.statements
        if not self.signal.is_set():
            await self._close("done", self._state.deadline)
        if not self.skipped:
            with suppress(Exception):
                [(self.status,)] = await statements.query(
                    STATUS, self.stream, self.stream_id, patience=statements.timeout
                )

    async def _fail(self) -> None:
        """Tell the readers, if that can be done soon.  If not, idle_timeout will."""
        if self.stream_id and _code_of(self._error) != "ST004":
            soon = min(self._state.deadline, self._state.statements.timeout)
            with suppress(StreamError):
                await self._close("failed", soon)


def _code_of(error: Exception | None) -> str | None:
    return error.code if isinstance(error, StreamError) else None
