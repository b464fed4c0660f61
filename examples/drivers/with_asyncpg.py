"""with_asyncpg.py STREAM: listen, append each type, wake up, read."""

import asyncio
import json
import sys

import asyncpg


async def main(stream: str) -> None:
    conn = await asyncpg.connect()
    payloads: asyncio.Queue[str] = asyncio.Queue()

    # asyncpg finds the callback by the channel that the server reports.
    channel = await conn.fetchval("SELECT stream_channel($1)", stream)
    await conn.add_listener(channel, lambda *args: payloads.put_nowait(args[-1]))

    one, two = json.dumps({"n": 1}), json.dumps({"n": 2})
    async with conn.transaction():
        run = conn.execute
        await run("SELECT stream_append($1, $2)", stream, "héllo")
        await run("SELECT stream_append($1, $2::jsonb)", stream, one)
        await run("SELECT stream_append($1, $2::bytea)", stream, b"\x00\xff")
        await run("SELECT stream_append_batch($1, $2)", stream, ["a", "b"])
        await run("SELECT stream_append_batch($1, $2::jsonb[])", stream, [two])
        await run("SELECT stream_append_batch($1, $2::bytea[])", stream, [b"\1", b"\2"])

    print("woken for", await payloads.get())
    read = "SELECT seq, data, bytes FROM stream_read($1, after => $2)"
    for seq, data, binary in await conn.fetch(read, stream, 0):
        print(seq, f"text {data}" if binary is None else f"bytes {binary.hex()}")
    await conn.close()


asyncio.run(main(sys.argv[1]))
