"""Reads that do not wait: a stream's facts, its present entries, a list of streams."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from .rows import ENTRY_COLUMNS, Entry, StreamInfo

# Runs a statement with parameters, and gives its rows.
Query = Callable[..., Awaitable[list[Any]]]

PAGE = 1000

INFO = "SELECT * FROM {s}.stream_info($1)"
READ = f"""
    SELECT {ENTRY_COLUMNS}
    FROM {{s}}.stream_read($1, $2::bigint, $3::bigint, stream_id => $4::bigint)
"""

# stream_list has no pages, so stream_stats names the streams of one.  It also
# names those that the role may only consume, for which stream_list has no row.
LIST = """
    SELECT page.stream, info.*
    FROM {s}.stream_stats($1, $2, $3::bigint) WITH ORDINALITY page
    LEFT JOIN LATERAL {s}.stream_list(page.stream) info ON info.stream = page.stream
    ORDER BY page.ordinality
"""


async def info(query: Query, stream: str) -> StreamInfo | None:
    rows = await query(INFO, stream)
    return StreamInfo(*rows[0]) if rows else None


async def read_pages(
    query: Query, stream: str, after: int | None, limit: int | None, stream_id: Any
) -> AsyncIterator[list[Entry]]:
    """Stop at what was the last entry at the start, however fast the stream grows."""
    found = await info(query, stream)
    last_seq = found.last_seq if found else 0
    stream_id = stream_id or (found and found.stream_id)
    while limit != 0:
        rows = await query(READ, stream, after, min(limit or PAGE, PAGE), stream_id)
        # A read from the end entry gives that entry again.
        page = [Entry(*row) for row in rows if (after or 0) < row[1] <= last_seq]
        if page:
            after, limit = page[-1].seq, limit and limit - len(page)
            yield page
        if not page or after == last_seq:
            return


async def list_pages(query: Query, prefix: str) -> AsyncIterator[list[StreamInfo]]:
    after = None
    while True:
        rows = await query(LIST, prefix, after, PAGE)
        yield [StreamInfo(*row[1:]) for row in rows if row[1] is not None]
        if len(rows) < PAGE:
            return
        after = rows[-1][0]
