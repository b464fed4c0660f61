"""The client for the PostgreSQL extension streams."""

from .blocking import BlockingEvents, BlockingFollower, BlockingProducer
from .blocking import Streams, Worker
from .client import AsyncStreams
from .errors import StreamError
from .follower import Follower
from .handlers import AsyncContext, Context, GiveUp, PauseGroup, RetryLater
from .producer import Producer
from .rows import ClaimedEntry, Entry, FeedEntry, StreamInfo
from .sse import Events
from .stream_reader import StreamReader
from .worker import AsyncWorker

__all__ = [
    "AsyncContext",
    "AsyncStreams",
    "AsyncWorker",
    "BlockingEvents",
    "BlockingFollower",
    "BlockingProducer",
    "ClaimedEntry",
    "Context",
    "Entry",
    "Events",
    "FeedEntry",
    "Follower",
    "GiveUp",
    "PauseGroup",
    "Producer",
    "RetryLater",
    "StreamError",
    "StreamInfo",
    "StreamReader",
    "Streams",
    "Worker",
]
