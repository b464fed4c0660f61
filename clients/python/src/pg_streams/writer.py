"""Appends from many callers, sent together and stored once.

Each stream has a queue, where an entry stays until its fate is known.  A sender
task takes the fronts of all queues that are ready and sends them in one call.  A
stream is in one call at a time, which keeps its order, and every entry has a
key, which makes it safe to send again.

When the server refuses an entry, it also refuses those behind it in the same
stream.  They stay queued and go again, unless they are of the same Chain.
"""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import psycopg

from .commands import APPEND, Conditions, append_batch, size_of
from .connection import MAX_IDLE, Byteas, Connection, Texts
from .connection import columns, names_array, numbers_array
from .database import Database
from .errors import CLOSED, IN_DOUBT, REASONS, Refusal, StreamError
from .errors import backoff, is_transient, log, stream_error
from .payloads import Payload

APPEND_MANY = """
    SELECT seq, error
    FROM {s}.stream_append_many($1::text[], $2::text[], $3::bytea[], $4::text[],
                                $5::bigint[], $6::bigint[], false, nowait => true)
"""
ARRAYS: Any = names_array, Texts, Byteas, names_array, numbers_array, numbers_array

# A lone entry's arrays cost less to make on the server.
APPEND_ONE = re.sub(r"(\$\d::\w+)\[\]", r"ARRAY[\1]", APPEND_MANY)

# With two senders, one call is prepared while the other waits for the disk.
SENDERS = 2
ENTRIES_PER_CALL = 500

# The bytes that a queued entry counts for beside its payload.
ENTRY_OVERHEAD = 512

# The longest pause, in seconds, for a stream that another transaction holds.
HELD_PAUSE = 0.25


class Chain:
    """Appends that must leave no gap: after one has failed, all later ones do."""

    error: StreamError | None = None


@dataclass(eq=False, slots=True)
class Append:
    """An entry in a queue.  Without an element, it is the place of a Writer.turn()."""

    stream: str
    element: tuple[Any, ...]  # its value in each array of APPEND_MANY
    chain: Chain | None
    size: int
    deadline: float
    result: asyncio.Future[int]
    sent: bool = False
    in_doubt: bool = False


class Writer:
    """Serves one event loop.

    Every entry has a caller who waits for it, and leaves with a caller who is
    cancelled.  max_bytes bounds the copies in calls, and max_backlog what is
    queued, for callers who start tasks without end.
    """

    def __init__(
        self, database: Database, deadline: float, max_bytes: int, max_backlog: int
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._database = database
        self._deadline = deadline
        self._bytes_per_call = max_bytes // SENDERS
        self._max_backlog = max_backlog
        self._backlog = 0  # the bytes of all queued entries, with their overhead
        # Keys of one length ascend, which makes them cheapest for the server's index.
        self._keys = map(f"{secrets.token_urlsafe(12)}{{:x}}".format, count(16**6))
        self._senders: set[asyncio.Task[None]] = set()
        self._idle_senders = SENDERS
        self._connections: list[Connection] = []  # those that no sender has
        # Dictionaries without values are sets that keep their order.
        # A stream that has a queue and is not ready is in a call, a pause or a turn.
        # Only then can its queue be empty.
        self._queues: dict[str, dict[Append, None]] = {}
        self._ready: dict[str, None] = {}  # streams that may go into the next call
        self._held: dict[str, int] = {}  # the tries that met another transaction
        self._shares: dict[str, int] = {}  # the most entries in a call, if lowered
        self._timer: asyncio.TimerHandle | None = None
        self._answered_at = self._loop.time()
        self._last_error: BaseException | None = None
        self._closed = False

    def new_key(self) -> str:
        return next(self._keys)

    def enqueue(
        self, stream: str, data: Payload, given: Conditions, chain: Chain | None = None
    ) -> Append:
        """The caller awaits the result, and calls remove() if it is cancelled."""
        if chain and chain.error:
            raise chain.error
        expected_seq, key, stream_id = given
        key = next(self._keys) if key is None else key
        text, binary = (data, None) if isinstance(data, str) else (None, data)
        element = stream, text, binary, key, expected_seq, stream_id
        return self._enqueue(stream, element, size_of(stream, data), chain)

    @asynccontextmanager
    async def turn(self, stream: str) -> AsyncIterator[None]:
        """Run the block behind the stream's queued appends, and before later ones."""
        place = self._enqueue(stream, (), 0, None)
        try:
            await place.result
            yield
        finally:
            self.remove(place)
            if place.sent:
                self._offer(stream)

    async def flush(self) -> None:
        """Take no more entries, and wait for those that are queued."""
        self._closed = True
        while self._backlog:
            await asyncio.sleep(0.002)

    async def close(self) -> None:
        self._closed = True
        for entry in [entry for queue in self._queues.values() for entry in queue]:
            self._give_up(entry, CLOSED)
        if self._timer:
            self._timer.cancel()
        for sender in self._senders:
            sender.cancel()
        await asyncio.gather(*self._senders, return_exceptions=True)
        self._disconnect()

    def _enqueue(
        self, stream: str, element: tuple[Any, ...], size: int, chain: Chain | None
    ) -> Append:
        if self._closed:
            raise StreamError(stream, None, CLOSED, APPEND)
        if self._backlog and self._backlog + size + ENTRY_OVERHEAD > self._max_backlog:
            reason = "more than max_backlog_bytes of appends are waiting; await them"
            raise StreamError(stream, "53400", reason, APPEND)
        self._backlog += size + ENTRY_OVERHEAD
        entry = Append(
            stream,
            element,
            chain,
            size,
            self._loop.time() + self._deadline,
            self._loop.create_future(),
        )
        if stream in self._queues:
            self._queues[stream][entry] = None
        else:
            self._queues[stream] = {entry: None}
            self._offer(stream)
        if not self._timer:
            self._timer = self._loop.call_later(0, self._expire)
        return entry

    def _offer(self, stream: str) -> None:
        """Let the stream go into the next call, if it has anything queued."""
        if not self._queues[stream]:
            del self._queues[stream]
            self._held.pop(stream, None)
            self._shares.pop(stream, None)
            return
        self._ready[stream] = None
        if self._idle_senders:
            self._idle_senders -= 1
            sender = self._loop.create_task(self._send_while_ready())
            self._senders.add(sender)
            sender.add_done_callback(self._senders.discard)

    async def _send_while_ready(self) -> None:
        failures = 0
        try:
            while self._ready:
                batch, stopped = self._take(), dict[str, bool]()
                try:
                    await self._send(batch, stopped)
                    failures, self._last_error = 0, None
                except Exception as error:
                    log.warning("appends will be sent again: %r", error)
                    failures, self._last_error = failures + 1, error
                for stream in {entry.stream: None for entry in batch}:
                    if stopped or self._held or self._shares or self._queues[stream]:
                        self._resume(stream, stopped.get(stream))
                    else:
                        del self._queues[stream]
                del batch  # a long pause may follow
                if failures:
                    await asyncio.sleep(backoff(failures - 1, 1))
        finally:
            self._idle_senders += 1

    def _resume(self, stream: str, held: bool | None) -> None:
        """Offer a stream after a call: held is False after a refusal.

        A refusal lowers the stream's share of a call to one entry, and each call
        without one doubles it.  So a long queue of entries that are all refused
        is not sent once for each of them.
        """
        if held:
            tries = self._held[stream] = self._held.get(stream, 0) + 1
            self._loop.call_later(backoff(tries - 5, HELD_PAUSE), self._offer, stream)
            return
        if held is False:
            self._shares[stream] = 1
        elif stream in self._shares:
            self._shares[stream] = min(2 * self._shares[stream], ENTRIES_PER_CALL)
        self._held.pop(stream, None)
        self._offer(stream)

    def _take(self) -> list[Append]:
        """Fill a call.  A stream with more than fits goes last, so none starves."""
        batch: list[Append] = []
        room = self._bytes_per_call
        earliest_deadline = self._answered_at + self._deadline
        for stream in list(self._ready):
            share = self._shares.get(stream, ENTRIES_PER_CALL)
            for taken, entry in enumerate(self._queues[stream]):
                if batch and (entry.size > room or len(batch) == ENTRIES_PER_CALL):
                    return batch
                if taken and (taken == share or not entry.element):
                    break
                if not taken:
                    del self._ready[stream]
                if not entry.sent and entry.deadline < earliest_deadline:
                    entry.deadline = earliest_deadline  # as _deadline_of() has it
                entry.sent = True
                if not entry.element:
                    if not entry.result.done():
                        entry.result.set_result(0)
                    break
                batch.append(entry)
                room -= entry.size
        return batch

    async def _send(self, batch: list[Append], stopped: dict[str, bool]) -> None:
        """Send the entries and settle them, or raise a transient error.

        A stream whose further entries must go again is added to stopped: as True
        if another transaction holds it, and as False after a refusal.
        """
        given = batch
        batch = [e for e in given if not e.result.done() and e.stream not in stopped]
        if len(batch) < len(given):
            for entry in given:
                if entry.result.cancelled():  # and its caller has yet to run
                    self.remove(entry)
        if not batch:
            return
        try:
            await self._send_once(batch, stopped)
        except Exception as error:
            if is_transient(error):
                raise
            if len(batch) == 1 or isinstance(error, Refusal):
                for entry in batch:
                    self._refuse(entry, error)
                return
            # One entry has failed the whole call, as by a character that the
            # database's encoding lacks.  Halving the call finds which.
            await self._send(batch[: len(batch) // 2], stopped)
            await self._send(batch[len(batch) // 2 :], stopped)

    async def _send_once(self, batch: list[Append], stopped: dict[str, bool]) -> None:
        spare = self._connections
        conn = spare.pop() if spare else await self._database.connect()
        try:
            await self._settle(conn, batch, await _call(conn, batch), stopped)
        finally:
            if not conn.closed:
                spare.append(conn)

    async def _settle(
        self,
        conn: Connection,
        batch: list[Append],
        rows: list[Any],
        stopped: dict[str, bool],
    ) -> None:
        self._answered_at = self._loop.time()
        refused = []
        for entry, (seq, code) in zip(batch, rows):
            if code is None:
                if not entry.result.done():
                    entry.result.set_result(seq)
                self.remove(entry)
            elif entry.stream not in stopped:
                stopped[entry.stream] = code == "55P03"
                if code != "55P03":
                    refused.append((entry, code))
        for entry, code in refused:
            last_seq = await _last_seq(conn, entry) if code == "ST002" else None
            self._refuse(entry, Refusal(code, REASONS.get(code, code)), last_seq)

    def _refuse(
        self, refused: Append, cause: Exception, last_seq: int | None = None
    ) -> None:
        """Fail an entry, and those of its chain, which would leave a gap."""
        entries = [refused]
        if refused.chain:
            queue = self._queues.get(refused.stream, ())
            entries += [entry for entry in queue if entry.chain is refused.chain]
        for entry in entries:
            error = stream_error(entry.stream, APPEND, cause, entry.in_doubt)
            error.last_seq = last_seq
            self._fail(entry, error)

    def _deadline_of(self, entry: Append) -> float:
        """The wait for a place in a call does not count while calls are answered."""
        if entry.sent:
            return entry.deadline
        return max(entry.deadline, self._answered_at + self._deadline)

    def _expire(self) -> None:
        """Give up on queues that are past their deadline, and disconnect if idle."""
        now, later = self._loop.time(), []
        for queue in [queue for queue in self._queues.values() if queue]:
            first = next(iter(queue))
            if not first.element and first.sent:
                continue  # a turn has a deadline of its own
            if (deadline := self._deadline_of(first)) > now:
                later.append(deadline)
                continue
            reason = f"no success in {self._deadline:g} s"
            if first.stream in self._held:
                reason += ", as another transaction holds it"
            elif self._last_error:
                reason += f", last {self._last_error!r}"
            for entry in list(queue):
                self._give_up(entry, reason)
        self._timer = None
        if self._queues or self._senders or now < self._answered_at + MAX_IDLE:
            soonest = min([*later, now + min(self._deadline, MAX_IDLE)])
            self._timer = self._loop.call_at(soonest, self._expire)
        else:
            self._disconnect()

    def _disconnect(self) -> None:
        while self._connections:
            self._connections.pop().drop()

    def _give_up(self, entry: Append, reason: str) -> None:
        self._fail(entry, StreamError(entry.stream, IN_DOUBT, reason, APPEND, True))

    def _fail(self, entry: Append, error: StreamError) -> None:
        if entry.chain and not entry.chain.error:
            entry.chain.error = error
        if not entry.result.done():
            entry.result.set_exception(error)
        self.remove(entry)

    def remove(self, entry: Append) -> None:
        if (queue := self._queues.get(entry.stream)) and entry in queue:
            del queue[entry]
            self._backlog -= entry.size + ENTRY_OVERHEAD
            if not queue and entry.stream in self._ready:
                del self._queues[entry.stream], self._ready[entry.stream]


async def _call(conn: Connection, batch: list[Append]) -> list[Any]:
    try:
        if len(batch) == 1:
            return await conn.query(APPEND_ONE, *batch[0].element)
        typed = zip(ARRAYS, columns([entry.element for entry in batch], len(ARRAYS)))
        # NULL means the same as an array of NULLs, and costs less.
        arrays = [None if c.count(None) == len(c) else kind(c) for kind, c in typed]
        return await conn.query(APPEND_MANY, *arrays)
    except Exception as error:
        if is_transient(error):
            for entry in batch:
                entry.in_doubt = True
        raise


async def _last_seq(conn: Connection, entry: Append) -> int | None:
    """An empty batch gives the stream's last seq, and needs no grant to read."""
    with suppress(psycopg.Error):
        seq: int = await append_batch(entry.stream, [], Conditions()).run(conn)
        return seq
    return None
