"""A worker's statements on its group: setting it up, waiting for work, claiming."""

from typing import Any

import psycopg

from .connection import Connection
from .durations import interval
from .errors import Refusal
from .handlers import Job
from .rows import ENTRY_COLUMNS

# The view stream_groups would walk the group's backlog.
FIND = """
    SELECT prefix, max_attempts, dead_letters
    FROM {s}.stream_get_groups() WHERE group_name = $1
"""
CREATE = """
    SELECT {s}.stream_create_group($1, $2, $3, nullif($4::bigint, 0), nullif($5, ''))
"""
CONFIGURE = "SELECT {s}.stream_configure_group($1, $2::bigint, $3::text)"
CLAIM = f"""
    SELECT {ENTRY_COLUMNS}, claim::text, attempt, suspect
    FROM {{s}}.stream_claim($1, $2::bigint, $3::interval, $4::bigint)
"""
WAIT = "CALL {s}.stream_wait_group($1, $2::interval)"

# Without batches a claim is of one stream.  More of its entries save claims;
# fewer let the streams that are waiting have their turn sooner.
ENTRIES_PER_CLAIM = 16


async def set_up(conn: Connection, job: Job) -> None:
    """Create or configure the group, which needs the manage grant, only if need be."""
    wanted = job.max_attempts, job.dead_letters
    if not (found := await conn.query(FIND, job.group)):
        if job.prefix is None:
            raise Refusal("42704", "it does not exist, and no prefix was given")
        await conn.query(CREATE, job.group, job.prefix, job.from_start, *wanted)
        if not (found := await conn.query(FIND, job.group)):
            raise Refusal("42501", "it exists, and this role may not consume it")
    [(prefix, *present)] = found
    if job.prefix not in (None, prefix):
        raise Refusal("22023", f"its prefix is {prefix!r}, not {job.prefix!r}")
    if any(w is not None and (w or None) != p for w, p in zip(wanted, present)):
        await conn.query(CONFIGURE, job.group, *wanted)


async def wait(conn: Connection, job: Job, longest: float) -> bool:
    """Return whether there is something to claim, after at most so many seconds."""
    time = min(longest, conn.longest_wait)
    try:
        [(ready,)] = await conn.query(WAIT, job.group, interval(time), sleep=time)
    except psycopg.errors.QueryCanceled:
        return True  # nobody knows, and a claim will tell
    return bool(ready)


async def claim(conn: Connection, job: Job) -> list[Any]:
    size, streams = (job.batch, None) if job.batch else (ENTRIES_PER_CLAIM, 1)
    return await conn.query(CLAIM, job.group, size, interval(job.lease), streams)
