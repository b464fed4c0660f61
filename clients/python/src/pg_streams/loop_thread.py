"""The event loop behind the blocking client, in a thread of each process."""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from .errors import CLOSED, StreamError

T = TypeVar("T")


@contextmanager
def _hidden_from_greenlets(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Under gevent, make the loop look as if it ran in a thread of its own.

    gevent's threads are greenlets of one real thread, and asyncio records the
    running loop by real thread.  Every greenlet would find our loop running, and
    Django would then refuse to use its database.
    """
    monkey = sys.modules.get("gevent.monkey")
    if not monkey or not monkey.is_module_patched("threading"):
        yield
        return
    greenlet = sys.modules["greenlet"]
    ours: Any = greenlet.getcurrent()

    def on_switch(event: str, origin_and_target: tuple[Any, Any]) -> None:
        origin, target = origin_and_target
        if origin is ours:
            asyncio._set_running_loop(None)
        if previous:
            previous(event, origin_and_target)
        if target is ours:
            asyncio._set_running_loop(loop)

    previous = greenlet.settrace(on_switch)
    try:
        yield
    finally:
        ours = None
        if greenlet.gettrace() is on_switch:
            greenlet.settrace(previous)


class _Thread:
    """An event loop in a daemon thread.

    The thread's stack refers to the client, and the interpreter frees no such
    stack, neither at exit nor in the child of a fork.  Otherwise the client's
    suspended tasks would be finalized outside their loop, and in a child would
    take the parent's sockets out of the parent's epoll.
    """

    def __init__(self, client: object) -> None:
        self._started: Future[asyncio.AbstractEventLoop] = Future()
        self._done = asyncio.Event()
        self._thread = threading.Thread(
            target=self._run, args=[client], name="pg_streams", daemon=True
        )
        self._thread.start()
        self.loop = self._started.result()

    def stop(self, timeout: float) -> None:
        self.loop.call_soon_threadsafe(self._done.set)
        self._thread.join(timeout)

    def _run(self, client: object) -> None:
        runner = asyncio.Runner(loop_factory=asyncio.SelectorEventLoop)
        loop = runner.get_loop()
        loop.call_soon(self._started.set_result, loop)
        with _hidden_from_greenlets(loop), runner:
            runner.run(self._done.wait())


class LoopThread:
    """Runs coroutines for any thread.  It starts when first used in a process."""

    def __init__(self, client: object) -> None:
        self._client = client
        # By process id.  A child keeps what it inherits, and never touches it.
        self._locks: dict[int, threading.RLock] = {}
        self._threads: dict[int, _Thread] = {}
        self._stopped = False

    @property
    def running(self) -> bool:
        return os.getpid() in self._threads

    def run(self, name: str, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the result.  The name is the stream's, for an error."""
        with self._lock():
            if self._stopped:
                work.close()
                raise StreamError(name, None, CLOSED, "use")
            if not (thread := self._threads.get(os.getpid())):
                thread = self._threads[os.getpid()] = _Thread(self._client)
            try:
                future = asyncio.run_coroutine_threadsafe(work, thread.loop)
            except RuntimeError:  # a signal handler has closed the loop meanwhile
                work.close()
                raise StreamError(name, None, CLOSED, "use") from None
        try:
            return future.result()
        except CancelledError:
            raise StreamError(name, None, CLOSED, "use") from None
        finally:
            future.cancel()  # after a KeyboardInterrupt

    def stop(self, timeout: float) -> None:
        with self._lock():
            self._stopped = True
            thread = self._threads.pop(os.getpid(), None)
        if thread:
            thread.stop(timeout)

    def _lock(self) -> "threading.RLock":
        """It is reentrant, as a signal handler that closes may interrupt its holder."""
        return self._locks.setdefault(os.getpid(), threading.RLock())
