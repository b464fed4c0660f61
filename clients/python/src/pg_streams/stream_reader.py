"""StreamReader, a client that can only follow."""

from typing import Self

from .client import AsyncStreams
from .durations import Duration


class StreamReader:
    """It has the follow() and close() of AsyncStreams, and these of its options."""

    def __init__(
        self,
        conninfo: str = "",
        poll: Duration = 5,
        timeout: Duration = 30,
        batch: int = 100,
        *,
        schema: str | None = None,
    ) -> None:
        client = AsyncStreams(
            conninfo, poll=poll, timeout=timeout, batch=batch, schema=schema
        )
        self.follow = client.follow
        self.close = client.close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
