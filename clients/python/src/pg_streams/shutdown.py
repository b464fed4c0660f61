"""Notices that the web server has been told to stop.

uvicorn and gunicorn wait for open responses to end before they tell the
application of a shutdown, and a stream's response may never end.  The package
installs no signal handler, so it asks the object whose method handles SIGTERM.
"""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

POLL_SECONDS = 0.25


def server_is_stopping() -> bool:
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    uvicorn_stops = getattr(server, "should_exit", None) is True
    gunicorn_stops = hasattr(server, "cfg") and getattr(server, "alive", None) is False
    return uvicorn_stops or gunicorn_stops


class ShutdownWatch:
    """Has one timer for all responses of an event loop, while there are any."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._callbacks: set[Callable[[], None]] = set()
        self._timer: asyncio.TimerHandle | None = None

    @contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call back if the server is told to stop while the block runs."""
        self._callbacks.add(callback)
        self._timer = self._timer or self._loop.call_later(POLL_SECONDS, self._look)
        try:
            yield
        finally:
            self._callbacks.discard(callback)

    def _look(self) -> None:
        if server_is_stopping():
            for callback in list(self._callbacks):
                callback()
        self._timer = None
        if self._callbacks:
            self._timer = self._loop.call_later(POLL_SECONDS, self._look)
