"""Drives the Python reader for test_readers.py, which describes the messages."""

import asyncio
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "python"))
from stream_reader import StreamError, StreamReader  # noqa: E402


def report(follower, **event):
    print(json.dumps({"follower": follower, **event}), flush=True)


async def follow(reader, resumed, follower, stream, after, stream_id, stall):
    try:
        async for entry in reader.follow(stream, after, stream_id):
            report(
                follower,
                seq=entry.seq,
                data=entry.data,
                hex=entry.bytes and entry.bytes.hex(),
                end=entry.end_status,
                stream_id=entry.stream_id,
            )
            if stall:
                await resumed.wait()
        report(follower, outcome="ended")
    except StreamError as error:
        report(follower, outcome=error.code or str(error))
    except asyncio.CancelledError:
        report(follower, outcome="cancelled")


async def main(options):
    tasks, resumed = {}, asyncio.Event()
    async with StreamReader(**options) as reader:
        while line := await asyncio.to_thread(sys.stdin.readline):
            match json.loads(line):
                case ["follow", name, *how]:
                    following = follow(reader, resumed, name, *how)
                    tasks[name] = asyncio.create_task(following)
                case ["cancel", name]:
                    tasks[name].cancel()
                case ["resume"]:
                    resumed.set()
    await asyncio.gather(*tasks.values())


asyncio.run(main(json.loads(sys.argv[1])))
