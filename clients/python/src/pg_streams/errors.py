"""What callers are told of a failure, and which failures are worth another try."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg_pool import PoolClosed

log = logging.getLogger("pg_streams")

T = TypeVar("T")

FOLLOW = "follow stream"
FOLLOW_PREFIX = "follow prefix"
NO_FEED = "no feed covers the prefix; make one with create_feed(prefix)"
CLOSED = "the client is closed"
IN_DOUBT = "08007"  # transaction_resolution_unknown

# A call for many streams reports each refusal by its SQLSTATE alone.
REASONS = {
    "ST001": "it is closed",
    "ST002": "it is not at the expected seq",
    "ST003": "entries after the cursor were trimmed",
    "ST004": "it was deleted, or the cursor is past its end",
    "ST005": "the key was used with other data",
    "22023": "a name or number is not valid",
    "22P05": "an entry has a character that UTF-8 cannot hold",
    "42501": "permission denied",
    "54000": "the entry is larger than streams.max_entry_size",
}

# The server ended the session for idle_in_transaction_session_timeout or for
# transaction_timeout.
SESSION_TIMEOUTS = "25P03", "25P04"

# Network, rollback, resources, shutdown or cancel, and a lock timeout.
TRANSIENT = "08", "40", "53", "57", "55P03", *SESSION_TIMEOUTS


class StreamError(Exception):
    """Something could not be done to a stream or a group, and will not be retried.

    stream:          the name of the stream or group
    code:            the SQLSTATE, if there is one
    outcome_unknown: whether a write may have been stored all the same
    last_seq:        with ST002, the seq that the stream was at
    end_status:      from text(), "failed" or "abandoned"
    partial:         with end_status, the text up to that end
    """

    last_seq: int | None = None
    end_status: str | None = None
    partial: str | None = None

    def __init__(
        self,
        stream: str,
        code: str | None,
        reason: object,
        action: str = FOLLOW,
        outcome_unknown: bool = False,
    ) -> None:
        doubt = " (the outcome is unknown)" if outcome_unknown else ""
        super().__init__(f"cannot {action} {stream!r}: {reason}{doubt}")
        self.stream = stream
        self.code = code
        self.outcome_unknown = outcome_unknown
        self._arguments = (stream, code, str(reason), action, outcome_unknown)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments, self.__dict__


class Refusal(Exception):
    """An error that no retry will cure, and for which psycopg has no SQLSTATE."""

    def __init__(self, sqlstate: str | None, reason: object) -> None:
        super().__init__(str(reason))
        self.sqlstate = sqlstate


def driver_error(error: BaseException) -> BaseException:
    """Unwrap the driver's own error from that of SQLAlchemy or Django."""
    while error.__cause__ and type(error).__module__.startswith(
        ("sqlalchemy.", "django.")
    ):
        error = error.__cause__
    return error


def sqlstate(error: BaseException) -> str | None:
    error = driver_error(error)
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def is_from_standby(error: BaseException) -> bool:
    """Whether it is a standby's refusal of a write, or of a SERIALIZABLE snapshot."""
    if isinstance(error, psycopg.errors.FeatureNotSupported):
        return error.diag.source_function == "GetSerializableTransactionSnapshot"
    return sqlstate(error) == "25006"


def is_transient(error: BaseException) -> bool:
    """Whether another try may succeed, on a new connection if need be."""
    if isinstance(error, (Refusal, PoolClosed)):
        return False
    if code := sqlstate(error):
        return code.startswith(TRANSIENT) or is_from_standby(error)
    return isinstance(error, (psycopg.OperationalError, TimeoutError))


def stream_error(
    stream: str, action: str, error: BaseException, outcome_unknown: bool = False
) -> StreamError:
    """Wrap any error for the caller."""
    code = sqlstate(error)
    if outcome_unknown and isinstance(error, TimeoutError):
        code = IN_DOUBT
    reason = str(driver_error(error)) or "timed out"
    wrapped = StreamError(stream, code, reason, action, outcome_unknown)
    wrapped.__cause__ = error
    return wrapped


@contextmanager
def as_stream_error(stream: str, action: str, writing: bool = True) -> Iterator[None]:
    """Wrap the block's errors.  A write that ends in a transient one is in doubt."""
    try:
        yield
    except Exception as error:
        in_doubt = writing and is_transient(error)
        raise stream_error(stream, action, error, in_doubt) from error


def backoff(failures: int, longest: float = 3.2) -> float:
    """Return the seconds to pause.  Jitter keeps processes from returning together."""
    return min(0.05 * 2.0 ** min(failures, 10), longest) * random.uniform(0.5, 1)


async def retry(work: Callable[[], Awaitable[T]], longest_pause: float = 1) -> T:
    """Call work until it succeeds, or raises an error that is not transient."""
    failures = 0
    while True:
        try:
            return await work()
        except Exception as error:
            if not is_transient(error):
                raise
            log.warning("will try again: %r", error)
        await asyncio.sleep(backoff(failures, longest_pause))
        failures += 1
