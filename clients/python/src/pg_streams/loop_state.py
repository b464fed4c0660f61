"""The connections and tasks that a client has on one event loop."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .commands import Command, RunOnce, add_last_seq
from .cursor import ReadAhead
from .database import Database
from .errors import StreamError, as_stream_error
from .feed_reads import FeedReads
from .pools import Statements
from .producer import Producer, SilenceTimer
from .shutdown import ShutdownWatch
from .stream_reads import StreamReads
from .worker import AsyncWorker
from .writer import Writer

# For all statements but appends, following and workers.
SHARED_CONNECTIONS = 3


@dataclass(frozen=True)
class Settings:
    """A client's options, checked, with times in seconds."""

    poll: float
    deadline: float
    batch: int
    listen: bool | None
    max_queue_bytes: int
    max_backlog_bytes: int


class LoopState:
    """It connects when first used, and goes when the event loop does."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.pid = os.getpid()
        self.deadline = settings.deadline
        self.writer = Writer(
            database,
            settings.deadline,
            settings.max_queue_bytes,
            settings.max_backlog_bytes,
        )
        reading = database, ReadAhead(), settings.poll, settings.batch, settings.listen
        self.reader = StreamReads(*reading)
        self.feed_reader = FeedReads(*reading)
        self.statements = Statements(database, SHARED_CONNECTIONS)
        self.workers: set[AsyncWorker] = set()
        self.producers: set[Producer] = set()
        self.silence_timer = SilenceTimer()
        self.shutdown_watch = ShutdownWatch()
        self.flushing = False  # then it takes no new writes
        self._disconnecting = asyncio.Event()
        self._disconnected = asyncio.create_task(self._disconnect_at_end())

    async def run(self, command: Command, patience: float | None) -> Any:
        """Run a command on a shared connection, retrying for so many seconds."""
        work = RunOnce(command) if command.run_once else command.run
        try:
            with as_stream_error(command.stream, command.action):
                return await self.statements.retry(work, patience)
        except StreamError as error:
            add_last_seq(error)
            raise

    async def finish(self, timeout: float) -> None:
        """Stop workers, end answers and flush appends, within the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self.workers:  # whose handlers may still use the client
                    stops = [worker.stop(timeout / 2) for worker in self.workers]
                    await asyncio.gather(*stops)
                self.flushing = True
                ends = [producer.abandon() for producer in self.producers]
                await asyncio.gather(self.writer.flush(), *ends)

    async def disconnect(self) -> None:
        self._disconnecting.set()
        await asyncio.wait([self._disconnected])

    async def _disconnect_at_end(self) -> None:
        """asyncio.run() cancels this at its end, if the client was not closed."""
        try:
            await self._disconnecting.wait()
        finally:
            parts = self.statements, self.writer, self.reader, self.feed_reader
            await asyncio.gather(*(p.close() for p in parts), return_exceptions=True)
