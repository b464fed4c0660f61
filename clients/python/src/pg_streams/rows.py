"""The rows that callers get: entries, and what is known of a stream."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

ENTRY_COLUMNS = "stream, seq, data, bytes, end_status, created_at, stream_id"

# An entry as psycopg gives it: ENTRY_COLUMNS, in a feed its feed_seq and kind, and
# then whatever else the read needs.  Followers hold these until they are taken.  An
# Entry costs a microsecond to make, and is work for the garbage collector.
Row = tuple[Any, ...]
STREAM, SEQ, DATA, BYTES, END_STATUS, CREATED_AT, STREAM_ID, FEED_SEQ = range(8)


@dataclass(frozen=True, slots=True)
class Entry:
    """It has one of data, bytes and end_status."""

    stream: str
    seq: int
    data: str | None
    bytes: bytes | None
    end_status: str | None
    created_at: datetime
    stream_id: int


@dataclass(frozen=True, slots=True)
class FeedEntry(Entry):
    """A row of a feed.  Only the kind "entry" has data, bytes or end_status."""

    feed_seq: int
    kind: Literal["entry", "deleted", "removed"]


class ClaimedEntry(NamedTuple):
    """A row of stream_claim.  A tuple is the cheapest to make, and batches are long."""

    stream: str
    seq: int
    data: str | None
    bytes: bytes | None
    end_status: str | None
    created_at: datetime
    stream_id: int
    claim: str
    attempt: int  # 1 plus its counted failures
    suspect: bool  # its last claim expired


@dataclass(frozen=True, slots=True)
class StreamInfo:
    """A row of stream_info."""

    stream: str
    stream_id: int
    first_seq: int | None
    last_seq: int
    end_status: str | None
    created_at: datetime
    ttl: timedelta | None
    max_entries: int | None
    max_age: timedelta | None
    idle_timeout: timedelta | None
    metadata: Any
