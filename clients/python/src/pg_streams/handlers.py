"""What a handler is given and may raise, and the options of work()."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Required, TypedDict, TypeVar

from .arguments import check_flag, check_text, count, optional_count, wrong_type
from .durations import Duration, limit_seconds, seconds
from .errors import log

Signal = TypeVar("Signal")

WORK = "work on group"
PROJECT = "run projection"


@dataclass(frozen=True, slots=True)
class HandlerContext(Generic[Signal]):
    """A handler's second argument.

    tx:     commits with the acknowledgement.  It is a psycopg connection, or what
            the transaction function has opened, or None with transaction=False.
    signal: set at the time limit, at a lost lease, and when a stop's grace ends
    """

    tx: Any
    signal: Signal


AsyncContext = HandlerContext[asyncio.Event]
Context = HandlerContext[threading.Event]


class GiveUp(Exception):
    """Raised by a handler, makes this the entry's last attempt."""


class RetryLater(Exception):
    """Raised by a handler, puts the entry off without counting a failure."""

    def __init__(self, delay: Duration) -> None:
        super().__init__(delay)
        self.delay = seconds("RetryLater's delay", delay, allow_zero=True)


class PauseGroup(Exception):
    """Raised by a handler, pauses its whole group without counting a failure."""

    def __init__(self, duration: Duration) -> None:
        super().__init__(duration)
        self.duration = seconds("PauseGroup's duration", duration, allow_zero=True)


class WorkOptions(TypedDict, total=False):
    """The keyword arguments of work().  new_job() has their defaults."""

    prefix: str | None
    from_start: bool
    max_attempts: int | None
    dead_letters: str | None
    concurrency: int
    transaction: bool | Callable[[], Any]
    batch: int | None
    lease: Duration
    time_limit: Duration
    retry_in: Duration | Callable[[int], Duration] | None


class ProjectOptions(TypedDict, total=False):
    """The keyword arguments of project().  new_projection_job() has their defaults."""

    prefix: Required[str]
    transaction: bool | Callable[[], Any]
    batch: int | None
    time_limit: Duration
    retry_in: Duration | Callable[[int], Duration] | None


@dataclass(frozen=True)
class Job:
    """The arguments of work() or project(), checked, with times in seconds."""

    group: str  # or the projection's name
    handler: Callable[..., Any]
    prefix: str | None
    from_start: bool
    max_attempts: int | None
    dead_letters: str | None
    concurrency: int
    transaction: bool | Callable[[], Any]
    batch: int | None
    lease: float
    time_limit: float
    retry_in: float | Callable[[int], Duration] | None

    def pause_after(self, attempt: int) -> float | None:
        """Return the seconds until the next attempt, or None for the default."""
        retry_in = self.retry_in
        try:
            pause = retry_in(attempt) if callable(retry_in) else retry_in
            return None if pause is None else seconds("retry_in", pause, True)
        except Exception:
            log.exception("retry_in of %r failed", self.group)
            return None


def new_job(
    group: str,
    handler: Callable[..., Any],
    is_async: bool,
    /,
    *,
    prefix: str | None = None,
    from_start: bool = True,
    max_attempts: int | None = None,
    dead_letters: str | None = None,
    concurrency: int = 1,
    transaction: bool | Callable[[], Any] = True,
    batch: int | None = None,
    lease: Duration = 30,
    time_limit: Duration = 60,
    retry_in: Duration | Callable[[int], Duration] | None = None,
) -> Job:
    check_text("group name", group, group, WORK)
    for name, text in ("prefix", prefix), ("dead_letters", dead_letters):
        if text is not None:
            check_text(name, text, group, WORK)
    _check_handler(handler, is_async)
    check_flag("from_start", from_start)
    if not isinstance(transaction, bool) and not callable(transaction):
        raise wrong_type("transaction", "True, False or a function", transaction)
    return Job(
        group=group,
        handler=handler,
        prefix=prefix,
        from_start=from_start,
        max_attempts=optional_count("max_attempts", max_attempts, 0),
        dead_letters=dead_letters,
        concurrency=count("concurrency", concurrency),
        transaction=transaction,
        batch=optional_count("batch", batch),
        lease=seconds("lease", lease),
        time_limit=limit_seconds("time_limit", time_limit),
        retry_in=(
            retry_in
            if retry_in is None or callable(retry_in)
            else seconds("retry_in", retry_in, allow_zero=True)
        ),
    )


def new_projection_job(
    name: str,
    handler: Callable[..., Any],
    is_async: bool,
    /,
    *,
    prefix: str,
    transaction: bool | Callable[[], Any] = True,
    batch: int | None = None,
    time_limit: Duration = 60,
    retry_in: Duration | Callable[[int], Duration] | None = None,
) -> Job:
    check_text("projection's name", name, name, PROJECT)
    check_text("prefix", prefix, name, PROJECT)
    return new_job(
        name,
        handler,
        is_async,
        prefix=prefix,
        transaction=transaction,
        batch=1000 if batch is None else batch,
        time_limit=time_limit,
        retry_in=retry_in,
    )


def _check_handler(handler: Any, is_async: bool) -> None:
    """Refuse a handler that calling would not run, or that cannot be called so."""
    if not callable(handler):
        raise wrong_type("handler", "a function", handler)
    for function in handler, type(handler).__call__:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(
            function
        ):
            raise TypeError("handler is a generator, so calling it would run nothing")
        if not is_async and inspect.iscoroutinefunction(function):
            raise TypeError("an async handler needs AsyncStreams")
    try:
        signature = inspect.signature(handler, follow_wrapped=False)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind("entry", "context")
    except TypeError as error:
        raise TypeError(f"handler must take (entry, context): {error}") from None


def check_result(result: object) -> None:
    """Refuse the generator that a wrapper around a generator function returns."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError("the handler returned a generator, so its work has not run")
