"""Follower, the iterator that follow() returns."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar, cast

from .arguments import check_text, optional_count, seq_or_id
from .cursor import Cursor, Position, Start, size_of
from .errors import StreamError
from .reader import Reader
from .rows import END_STATUS, Entry, FeedEntry, Row

# What take() has handed over is out of the reader's bound on memory, so it is
# little: this many bytes, or one entry.
TAKE_BYTES = 16 << 10

E = TypeVar("E", bound=Entry)


def new_cursor(
    name: str,
    is_prefix: bool,
    after: Start,
    stream_id: int | None,
    last: int | None,
    batch: int,
) -> Cursor:
    """Check the arguments of follow().  A StreamError is left for the iteration."""
    if last is not None and after is not None:
        raise ValueError("pass after or last, not both")
    if after == "now":
        after, last = None, 0
    last = optional_count("last", last, 0)
    cursor = Cursor(Position(name, None, None), last, batch, is_prefix=is_prefix)
    try:
        check_text("prefix" if is_prefix else "stream name", name, name, cursor.action)
        seq = seq_or_id("after", after, name, cursor.action)
        pin = seq_or_id("stream_id", stream_id, name, cursor.action)
        cursor.position = Position(name, seq, pin)
    except StreamError as error:
        cursor.refusal = error
    return cursor


class Follower(AsyncGenerator[E, None]):
    """Yields a stream's entries, and finishes after the end entry; or a prefix's.

    Unlike a generator it outlives a cancelled anext(), such as a heartbeat's, and
    aclose() from another task ends a loop that is waiting.
    """

    def __init__(self, reader_for: Callable[[Cursor], Reader], cursor: Cursor) -> None:
        self._reader_for = reader_for
        self._cursor = cursor
        self._finished = False

    async def __anext__(self) -> E:
        if self._finished or not self._cursor.entries:
            if not await self.fill():
                raise StopAsyncIteration
        entry = self.entry_of(self._cursor.entries.popleft())
        self._finished = self.is_last(entry)
        return entry

    async def take(self) -> list[E]:
        """Wait for an entry, and return some that are at hand; none after the end."""
        return [*map(self.entry_of, self.take_rows())] if await self.fill() else []

    def take_rows(self) -> list[Row]:
        """Call this once fill() has returned True."""
        rows = self._cursor.entries
        taken = [rows.popleft()]
        if rows:
            room = TAKE_BYTES - size_of(taken[0])
            while rows and (room := room - size_of(rows[0])) > 0:
                taken.append(rows.popleft())
        if taken[-1][END_STATUS] is not None:
            self._finished = not self._cursor.is_prefix
        return taken

    def entry_of(self, row: Row) -> E:
        entry = FeedEntry(*row[:9]) if self._cursor.is_prefix else Entry(*row[:7])
        return cast(E, entry)

    def is_last(self, entry: E) -> bool:
        return entry.end_status is not None and not self._cursor.is_prefix

    async def peek(self) -> E | None:
        """Look once, without waiting for an entry or using it up."""
        cursor = self._cursor
        if not cursor.entries and not self._finished:
            reader = self._reader_for(cursor)
            reply = reader.ask(cursor, peeking=True)
            try:
                await reply
            finally:
                reader.withdraw(cursor)
        return self.entry_of(cursor.entries[0]) if cursor.entries else None

    @property
    def stream_id(self) -> int | None:
        """After a peek(), this is None only if the stream does not exist."""
        return self._cursor.position.stream_id

    @property
    def start_seq(self) -> int:
        """After a peek(), this is the seq from which it started."""
        return self._cursor.start_seq

    def time_out(self) -> None:
        """Raise TimeoutError in the call that is waiting, if there is one."""
        if (reply := self._cursor.reply) and not reply.done():
            reply.set_exception(TimeoutError())

    def skip_to(self, seq: int) -> None:
        """Between reads, pass over entries that are known already."""
        cursor = self._cursor
        if cursor.located and not cursor.entries and seq > (cursor.position.after or 0):
            cursor.position = cursor.position._replace(after=seq)

    def finish(self) -> None:
        """Yield nothing more, and end a call that is waiting."""
        self._finished = True
        self._cursor.entries.clear()
        self._cursor.wake()

    async def asend(self, value: None) -> E:
        return await self.__anext__()

    async def athrow(self, typ: Any, val: Any = None, tb: Any = None) -> E:
        self.finish()
        raise typ if val is None else val

    async def fill(self) -> bool:
        """Wait until the cursor has entries.  Return False if none will come."""
        cursor = self._cursor
        try:
            while not cursor.entries and not self._finished:
                reader = self._reader_for(cursor)
                reply = reader.ask(cursor)
                try:
                    await reply
                finally:
                    reader.withdraw(cursor)
        except StreamError:
            self._finished = True
            raise
        return not self._finished


async def whole_text(stream: str, follower: Follower[Entry]) -> str:
    """Join a stream's entries, if it exists and has not ended in a failure."""
    await follower.peek()
    if follower.stream_id is None:
        raise StreamError(stream, "ST004", "it does not exist")
    joined = bytearray()  # entries of bytes may split a character
    async for entry in follower:
        joined += entry.bytes or (entry.data or "").encode()
    text = joined.decode(errors="replace")
    if entry.end_status in ("failed", "abandoned"):
        reason = f"it ended as {entry.end_status}"
        error = StreamError(stream, None, reason, "read the text of stream")
        error.end_status, error.partial = entry.end_status, text
        raise error
    return text
