"""Loads for the Python client, each beside its baseline.  Prints "name value" lines.

The database needs the extension.  A load fails if an entry is lost or doubled.
"""

import argparse
import asyncio
import json
import random
import resource
import time
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import uuid4

import psycopg

from pg_streams import AsyncStreams

PAYLOAD = "x" * 64
WARM_UP = 0.3
clock = time.perf_counter


def percentile_ms(times: list[float], share: float) -> float:
    return sorted(times)[int(len(times) * share)] * 1000


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"{what}: found {found}, expected {expected}")


async def value(conninfo: str, query: str, *params: object) -> Any:
    async with await psycopg.AsyncConnection.connect(conninfo) as conn:
        [(result,)] = await (await conn.execute(query, params)).fetchall()
        return result


async def closed_loop(
    names: list[str], append: Callable[[str], Awaitable[object]], seconds: float
) -> tuple[list[float], int]:
    """Return the latencies within the measured time, and the count of all appends."""
    times: list[float] = []
    total = 0

    async def produce(name: str) -> None:
        nonlocal total
        while (began := clock()) < end:
            await append(name)
            total += 1
            if end - seconds <= (now := clock()) < end:
                times.append(now - began)

    await asyncio.gather(*map(append, names))  # connections and streams
    end = clock() + WARM_UP + seconds
    await asyncio.gather(*map(produce, names))
    return times, total + len(names)


async def append_load(options: argparse.Namespace, prefix: str) -> dict[str, float]:
    """Producers that each await their append, on a stream of their own."""
    names = [f"{prefix}{n}" for n in range(options.producers)]
    if options.contender == "redis":
        from redis.asyncio import from_url

        async with from_url(options.target, max_connections=len(names)) as redis:
            entry = {"data": PAYLOAD}
            times, total = await closed_loop(
                names, lambda name: redis.xadd(name, entry), options.seconds
            )
            stored = sum([await redis.xlen(name) for name in names])
            await redis.delete(*names)
    else:
        connecting = psycopg.AsyncConnection.connect(options.target, autocommit=True)
        async with AsyncStreams(options.target) as streams, await connecting as conn:

            async def bare(name: str) -> object:
                query = "SELECT stream_append(%s, %s)"
                return await (await conn.execute(query, (name, PAYLOAD))).fetchone()

            def client(name: str) -> Awaitable[int]:
                return streams.append(name, PAYLOAD)

            append = bare if options.contender == "bare" else client
            times, total = await closed_loop(names, append, options.seconds)
        query = "SELECT sum(last_seq) FROM stream_list(%s)"
        stored = await value(options.target, query, prefix)
    check("entries", stored, total)
    return {
        "rate": len(times) / options.seconds,
        "p50_ms": percentile_ms(times, 0.5),
        "p99_ms": percentile_ms(times, 0.99),
    }


async def answers_load(options: argparse.Namespace, prefix: str) -> dict[str, float]:
    """Answers at 30 tokens/s, each read through sse().  Times run from the schedule.

    The first second warms up, as in node_load.mjs.
    """
    tokens = round((1 + options.seconds) * 30)
    times: list[float] = []
    warming_up: list[float] = []
    ready = asyncio.Barrier(options.producers * 2 + 1)

    async def produce(name: str) -> None:
        async with streams.produce(name, idle_timeout=30) as out:
            await ready.wait()
            offset = random.random() / 30
            await go.wait()
            for n in range(tokens):
                due = began + offset + n / 30
                if due > clock():
                    await asyncio.sleep(due - clock())
                await out.write(f"{due:<64}")
            await ready.wait()  # closing is not part of the measure

    async def read(name: str) -> None:
        events, left = await streams.sse(name), tokens
        await ready.wait()
        async for chunk in events:
            for line in chunk.splitlines():
                if line.startswith(b'data: "') and left:
                    delay = clock() - float(json.loads(line[6:]))
                    (times if left <= tokens - 30 else warming_up).append(delay)
                    if not (left := left - 1):
                        await ready.wait()

    names, go = [f"{prefix}{n}" for n in range(options.producers)], asyncio.Event()
    target = psycopg.conninfo.make_conninfo(options.target, application_name=prefix)
    async with AsyncStreams(target) as streams, asyncio.TaskGroup() as tasks:
        for name in names:
            tasks.create_task(produce(name))
            tasks.create_task(read(name))
        await ready.wait()
        began = clock() + WARM_UP
        go.set()
        await ready.wait()
        elapsed = clock() - began
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
        connections = await value(options.target, query, prefix)
    check("tokens", len(warming_up) + len(times), tokens * len(names))
    return {
        "rate": tokens * len(names) / elapsed,
        "p50_ms": percentile_ms(times, 0.5),
        "p99_ms": percentile_ms(times, 0.99),
        "connections": connections,
    }


async def work_load(options: argparse.Namespace, group: str) -> dict[str, float]:
    """Four workers drain 1,000 streams, 100 entries a claim, with no handler to run."""
    target, handled = options.target, 0
    depth = max(1, round(options.seconds * 30))
    total = depth * 1000
    await value(target, "SELECT stream_create_group(%s, %s)", group, group)
    fill = "SELECT count(stream_append_batch(%s || n, %s::text[]))"
    await value(target, f"{fill} FROM generate_series(1, 1000) n", group, [PAYLOAD] * depth)

    async def handler(entries: list[Any], context: object) -> None:
        nonlocal handled
        handled += len(entries)

    async def bare() -> None:
        async with await psycopg.AsyncConnection.connect(target, autocommit=True) as conn:
            claim = "SELECT * FROM stream_claim(%s, 100)"
            while rows := await (await conn.execute(claim, [group])).fetchall():
                async with conn.transaction():
                    await handler(rows, conn)
                    await conn.execute("SELECT stream_ack(%s)", [rows[0][7]])

    async with AsyncStreams(target) as streams:
        began = clock()
        if options.contender == "bare":
            await asyncio.gather(*(bare() for _ in range(4)))
        else:
            await streams.work(group, handler, batch=100, concurrency=4).drain()
        elapsed = clock() - began
    await value(target, "SELECT stream_drop_group(%s)", group)
    check("entries", handled, total)
    return {"rate": total / elapsed}


async def followers_load(options: argparse.Namespace, prefix: str) -> dict[str, float]:
    """Followers that start at once, each before an entry of 1 MB in its own stream."""
    size, count = 1_000_000, options.producers
    fill = "SELECT count(stream_append(%s || n, repeat('x', %s)))"
    await value(options.target, f"{fill} FROM generate_series(1, %s::int) n", prefix, size, count)

    async def follow(name: str) -> bool:
        return len((await anext(streams.follow(name))).data or "") == size

    async with AsyncStreams(options.target) as streams:
        began = clock()
        delivered = sum(await asyncio.gather(*(follow(f"{prefix}{n + 1}") for n in range(count))))
        elapsed = clock() - began
    check("followers with their entry", delivered, count)
    peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"delivered": delivered, "peak_mb": peak_kb / 1024, "seconds": elapsed}


def main() -> None:
    loads = {"append": append_load, "answers": answers_load, "work": work_load,
             "followers": followers_load}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("load", choices=loads)
    parser.add_argument("contender", choices=["client", "bare", "redis"])
    parser.add_argument("target", help="a connection string, or for redis a URL")
    parser.add_argument("--producers", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    if options.contender == "redis" and options.load != "append":
        parser.error("redis is a baseline for append alone")
    if options.contender == "bare" and options.load in ("answers", "followers"):
        parser.error(f"{options.load} has no baseline")
    prefix = f"py{uuid4().hex[:8]}/"
    for name, figure in asyncio.run(loads[options.load](options, prefix)).items():
        print(name, round(figure, 3))


main()
