"""Print a stream's text as it arrives: tail.py STREAM.  Connects by PG* variables."""

import asyncio
import sys

from stream_reader import StreamReader


async def tail(stream: str) -> None:
    async with StreamReader() as reader:
        async for entry in reader.follow(stream):
            if entry.end_status is None:
                print(entry.data or "", end="", flush=True)
            else:
                print(f" [{entry.end_status}]")


asyncio.run(tail(sys.argv[1]))
