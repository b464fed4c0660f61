"""Where a follower stands, and the entries that were read ahead for it."""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from .connection import columns, names_array, numbers_array
from .errors import FOLLOW, FOLLOW_PREFIX, NO_FEED, Refusal, StreamError
from .rows import BYTES, DATA, FEED_SEQ, SEQ, Row

Start = int | Literal["now"] | None

# The bytes of entries that all followers of an event loop may have read ahead.
READ_AHEAD_BYTES = 32 << 20
ENTRY_OVERHEAD = 250


def size_of(row: Row) -> int:
    return len(row[DATA] or row[BYTES] or "") + ENTRY_OVERHEAD


class Position(NamedTuple):
    stream: str
    after: int | None  # None is the oldest entry kept
    stream_id: int | None


def arrays(positions: Collection[Position]) -> tuple[str, str, str]:
    """Return the streams, cursors and stream ids, as SQL takes them."""
    streams, afters, stream_ids = columns(positions, 3)
    return names_array(streams), numbers_array(afters), numbers_array(stream_ids)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Cursor:
    """All of a follower's state, so that a cancelled wait loses nothing."""

    position: Position  # behind the last of entries
    last: int | None  # start before so many last entries; 0 is "now"
    limit: int  # the most entries to read for it at once
    refusal: StreamError | None = None  # of a name or start that cannot be sent
    located: bool = False  # whether the server has accepted the start, and found it
    start_seq: int = 0  # once located, the seq before the first entry to come
    peeking: bool = False  # whether an empty read is an answer too
    entries: deque[Row] = field(default_factory=deque)
    reply: asyncio.Future[None] | None = None

    # These are for the cursor of a prefix.
    is_prefix: bool = False
    head: int = 0  # up to this feed_seq it gets only what is kept
    advanced_at: float = 0  # when it was last moved on without an entry

    @property
    def action(self) -> str:
        return FOLLOW_PREFIX if self.is_prefix else FOLLOW

    def is_catching_up(self) -> bool:
        return (self.position.after or 0) < self.head

    def wake(self) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_result(None)

    def fail(self, code: str | None, reason: object) -> None:
        if self.reply and not self.reply.done():
            if self.is_prefix and code == "42704" and not isinstance(reason, Refusal):
                reason = NO_FEED
            error = StreamError(self.position.stream, code, reason, self.action)
            self.reply.set_exception(error)

    def rewind(self) -> None:
        """Forget the entries that were read ahead.  They will be read again."""
        first = self.entries[0][FEED_SEQ if self.is_prefix else SEQ]
        self.position = self.position._replace(after=first - 1)
        self.entries.clear()
        self.limit = 1


class ReadAhead:
    """Bounds the memory of entries that their followers have not taken yet.

    To stop reading at the bound would let slow followers starve the others.
    Instead, those that have held their entries longest lose them.
    """

    def __init__(self) -> None:
        # A follower whose loop was left is not told to us, hence weak keys.
        self._holders: WeakKeyDictionary[Cursor, None] = WeakKeyDictionary()
        self._bytes = 0  # never less than what is held

    def note(self, cursors: list[Cursor]) -> None:
        """Count what is left of one batch, after its followers have had a turn."""
        if holders := [cursor for cursor in cursors if cursor.entries]:
            for cursor in holders:
                self._holders.pop(cursor, None)
                self._holders[cursor] = None
            longest = max((cursor.entries for cursor in holders), key=len)
            self._bytes += sum(map(size_of, longest))
            if self._bytes > READ_AHEAD_BYTES:
                self._evict()

    def _evict(self) -> None:
        """Keep the newest batches, up to half the bound."""
        kept: set[int] = set()  # the ids of entries, which followers may share
        self._bytes = 0
        for cursor in reversed(list(self._holders)):
            new = [entry for entry in cursor.entries if id(entry) not in kept]
            size = sum(map(size_of, new))
            if size and self._bytes + size > READ_AHEAD_BYTES // 2:
                cursor.rewind()
            if cursor.entries:
                kept.update(map(id, new))
                self._bytes += size
            else:
                del self._holders[cursor]
