"""Runs a round's trials side by side, but only one at any moment.

A virtual machine's speed changes from one second to the next.  Contenders that take turns
several times a second meet the same changes, which then cancel out of their ratio.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

TURN_SECONDS = 0.1

# The threads of the trials.  The first has the turn.
_queue: deque[int] = deque()
_moved = threading.Condition()


def _await_turn() -> None:
    _moved.notify_all()
    _moved.wait_for(lambda: _queue[0] == threading.get_ident())


def give_way() -> None:
    """Let each other trial of the round have a turn, if there are any."""
    with _moved:
        if _queue:
            _queue.rotate(-1)
            _await_turn()


def take_turns(trials: Sequence[Callable[[], None]]) -> None:
    """Run each until it calls give_way(), and then the next, until all have ended."""
    started = threading.Barrier(len(trials))

    def run(trial: Callable[[], None]) -> None:
        with _moved:
            _queue.append(threading.get_ident())
        started.wait()
        with _moved:
            _await_turn()
        try:
            trial()
        finally:
            with _moved:
                _queue.popleft()
                _moved.notify_all()

    with ThreadPoolExecutor(len(trials)) as pool:
        list(pool.map(run, trials))
