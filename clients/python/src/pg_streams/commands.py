"""The statements that write to one stream, made from a caller's checked arguments.

Each gives one value, and can run in the caller's transaction or on its own.
Types are cast through text, which every driver can send.
"""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple, TypedDict

import psycopg

from .arguments import check_flag, check_name, check_text, optional_count
from .arguments import seq_or_id, wrong_type
from .connection import Connection
from .durations import Duration, moment, optional_interval, seconds
from .errors import StreamError, driver_error
from .payloads import Payload, payload, to_json

APPEND = "append to stream"
CREATE = "create stream"

# A statement that meets another transaction gives way and is tried again, so that
# it does not take a shared connection from everyone else.
GIVE_WAY = "set_config('lock_timeout', '100ms', true)"

# A client that freezes before its commit must not keep the stream locked.
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
IDLE_LIMIT = "set_config('idle_in_transaction_session_timeout', '{}', true)"
TRANSACTION_ID = "pg_current_xact_id_if_assigned()::text"

# After a failover, the new primary may never have heard of the transaction.
TRANSACTION_STATUS = """
    SELECT CASE WHEN id < pg_current_xact_id() THEN pg_xact_status(id) END
    FROM CAST($1::text AS xid8) id
"""

# Cancelling an unknown name creates the stream.  The ttl of its prefix comes
# before streams.default_ttl, which is set here only if the user has not.
CANCEL_TTL = """
    CASE WHEN (current_setting('streams.default_ttl', true)::interval > '0') IS NOT TRUE
         THEN set_config('streams.default_ttl', '1 day', true) END
"""


class AppendOptions(TypedDict, total=False):
    tx: Any
    key: str | None
    expected_seq: int | None
    stream_id: int | None


class StreamSettings(TypedDict, total=False):
    ttl: Duration | None
    idle_timeout: Duration | None
    max_entries: int | None
    max_age: Duration | None
    metadata: object


class Command(NamedTuple):
    stream: str
    action: str  # for an error: "cannot <action> <stream>"
    call: str  # the end of a select list
    params: tuple[object, ...]
    run_once: bool = False  # whether repeating it would give another result
    gives_way: bool = True  # False if its job is to wait for other transactions

    async def run(self, conn: Connection) -> Any:
        """Run it as a transaction of its own."""
        [row] = await conn.query(f"SELECT {GIVE_WAY}, {self.call}", *self.params)
        return row[-1]


class Conditions(NamedTuple):
    """What an append may be given beside its data, in the order that SQL takes."""

    expected_seq: int | None = None
    key: str | None = None
    stream_id: int | None = None


UNCONDITIONAL = Conditions()


def conditions(
    stream: str, expected_seq: object, key: str | None, stream_id: object
) -> Conditions:
    check_name(stream, APPEND)
    if expected_seq is key is stream_id is None:
        return UNCONDITIONAL
    if key is not None:
        check_text("key", key, stream, APPEND)
    return Conditions(
        seq_or_id("expected_seq", expected_seq, stream, APPEND),
        key,
        seq_or_id("stream_id", stream_id, stream, APPEND),
    )


def payload_of(stream: str, data: object, action: str = APPEND) -> Payload:
    if isinstance(data, str):
        return data
    if data is None:
        raise StreamError(stream, "22004", "the data is None", action)
    return payload(data)


def size_of(stream: str, data: Payload, action: str = APPEND) -> int:
    """Return the payload's bytes, or refuse text that PostgreSQL cannot hold."""
    if isinstance(data, bytes) or (data.isascii() and "\0" not in data):
        return len(data)
    return check_text("data", data, stream, action)


def append(stream: str, data: Payload, given: Conditions) -> Command:
    size_of(stream, data)
    kind = "text" if isinstance(data, str) else "bytea"
    return _append("stream_append", stream, data, kind, given)


def append_batch(stream: str, items: Iterable[object], given: Conditions) -> Command:
    unordered_or_single = (str, bytes, bytearray, memoryview, Mapping, set, frozenset)
    if isinstance(items, unordered_or_single) or not isinstance(items, Iterable):
        raise wrong_type("items", "a list", items)
    payloads = [payload_of(stream, item) for item in items]
    for data in payloads:
        size_of(stream, data)
    kinds = {"text[]" if isinstance(data, str) else "bytea[]" for data in payloads}
    if len(kinds) > 1:
        return _append_mixed(stream, payloads, given)
    kind = kinds.pop() if kinds else "text[]"
    return _append("stream_append_batch", stream, payloads, kind, given)


def _append(
    function: str, stream: str, data: object, kind: str, given: Conditions
) -> Command:
    call = f"{{s}}.{function}($1::text, $2::{kind}, $3::bigint, $4::text, $5::bigint)"
    return Command(stream, APPEND, call, (stream, data, *given))


def _append_mixed(stream: str, payloads: list[Payload], given: Conditions) -> Command:
    """stream_append_batch takes text or bytes, so both go by stream_append_many.

    There a key covers one element, so those before the last get keys made from it.
    """
    expected_seq, key, stream_id = given
    size, keys = len(payloads), None
    if key is not None:
        digest = sha256(key.encode()).hexdigest()
        keys = [*(f"{digest}:{n}" for n in range(size - 1)), key]
    call = """
        (SELECT max(seq) FROM {s}.stream_append_many(
             $1::text[], $2::text[], $3::bytea[], $4::text[], $5::bigint[],
             $6::bigint[]))
    """
    params = (
        [stream] * size,
        [data if isinstance(data, str) else None for data in payloads],
        [data if isinstance(data, bytes) else None for data in payloads],
        keys,
        None if expected_seq is None else [expected_seq, *[None] * (size - 1)],
        None if stream_id is None else [stream_id] * size,
    )
    return Command(stream, APPEND, call, params)


def schedule(
    stream: str, data: object, at: object, after: object, key: str | None
) -> Command:
    action = "schedule an entry for stream"
    check_name(stream, action)
    if (at is None) == (after is None):
        raise TypeError("schedule takes either at or after")
    if at is not None:
        due, when = "$3::text::timestamptz", moment("at", at)
    else:
        # In seconds, since a day of an interval has 23 hours when the clocks change.
        due = "clock_timestamp() + $3::text::float8 * interval '1 s'"
        when = f"{seconds('after', after, allow_zero=True):f}"
    if key is not None:
        check_text("key", key, stream, action)
    data = payload_of(stream, data, action)
    size_of(stream, data, action)
    kind = "text" if isinstance(data, str) else "bytea"
    call = f"{{s}}.stream_schedule($1::text, $2::{kind}, {due}, $4::text)::text"
    return Command(stream, action, call, (stream, data, when, key), run_once=True)


def unschedule(stream: str, key: str) -> Command:
    action = "unschedule an entry of stream"
    check_name(stream, action)
    check_text("key", key, stream, action)
    call = "{s}.stream_unschedule($1::text, $2::text)"
    return Command(stream, action, call, (stream, key), run_once=True)


def create(
    stream: str,
    *,
    ttl: Duration | None = None,
    idle_timeout: Duration | None = None,
    max_entries: int | None = None,
    max_age: Duration | None = None,
    metadata: object = None,
) -> Command:
    check_name(stream, CREATE)
    call = """
        {s}.stream_create($1::text, $2::text::interval, $3::bigint, $4::text::interval,
                          $5::text::interval, $6::text::jsonb)
    """
    params = (
        stream,
        optional_interval("ttl", ttl),
        optional_count("max_entries", max_entries, 0),
        optional_interval("max_age", max_age),
        optional_interval("idle_timeout", idle_timeout),
        None if metadata is None else to_json("metadata", metadata),
    )
    return Command(stream, CREATE, call, params, run_once=True)


def create_feed(prefix: str, keep: Duration | None) -> Command:
    action = "create a feed for prefix"
    check_text("prefix", prefix, prefix, action)
    call, params = "{s}.stream_create_feed($1::text)", [prefix]
    if spelled := optional_interval("keep", keep):
        call = "{s}.stream_create_feed($1::text, $2::text::interval)"
        params.append(spelled)
    return Command(prefix, action, call, (*params,), run_once=True, gives_way=False)


def end(stream: str, status: str, stream_id: object, if_open: bool = False) -> Command:
    action = "close stream"
    check_name(stream, action)
    check_text("status", status, stream, action)
    check_flag("if_open", if_open)
    call = "{s}.stream_close($1::text, $2::text, $3::boolean, $4::bigint)"
    params = stream, status, if_open, seq_or_id("stream_id", stream_id, stream, action)
    return Command(stream, action, call, params)


def cancel(stream: str, stream_id: object) -> Command:
    closing = end(stream, "cancelled", stream_id, if_open=True)
    return closing._replace(
        action="cancel stream", call=f"{CANCEL_TTL}, {closing.call}"
    )


def delete(stream: str) -> Command:
    check_name(stream, "delete stream")
    call = "{s}.stream_delete($1::text)"
    return Command(stream, "delete stream", call, (stream,), run_once=True)


def touch(stream: str, stream_id: int | None) -> Command:
    call = "{s}.stream_touch($1::text, $2::bigint)::text"
    return Command(stream, "touch stream", call, (stream, stream_id))


def add_last_seq(error: StreamError) -> None:
    """Give an ST002 the seq that the server's detail names."""
    if error.code == "ST002" and error.__cause__:
        cause: Any = driver_error(error.__cause__)
        detail = cause.diag.message_detail if hasattr(cause, "diag") else cause.detail
        if found := re.search(r"the last seq is (\d+)", detail or ""):
            error.last_seq = int(found[1])


class RunOnce:
    """Makes a command safe to retry whose repetition would give another result.

    The command runs in a transaction block, whose id is known before the commit.
    If the commit's reply is lost, the next try asks the server what became of it.
    """

    def __init__(self, command: Command) -> None:
        self.command = command
        self._result: Any = None
        self._transaction_id: str | None = None

    async def __call__(self, conn: Connection) -> Any:
        if not await self._has_committed(conn):
            await conn.query(BEGIN)
            limit = IDLE_LIMIT.format(round(min(conn.timeout, 3600) * 1000))
            if self.command.gives_way:
                limit += f", {GIVE_WAY}"
            sql = f"SELECT {limit}, {self.command.call}, {TRANSACTION_ID}"
            [row] = await conn.query(sql, *self.command.params)
            self._result, self._transaction_id = row[-2:]
            await self.before_commit(conn, self._result)
            await conn.query("COMMIT")
        return self._result

    async def before_commit(self, conn: Connection, result: Any) -> None:
        """A subclass may read here what the command has written."""

    async def _has_committed(self, conn: Connection) -> bool:
        if self._transaction_id is None:
            return False
        [(status,)] = await conn.query(TRANSACTION_STATUS, self._transaction_id)
        if status == "in progress":
            raise psycopg.OperationalError("the last try is still open on the server")
        return bool(status == "committed")
