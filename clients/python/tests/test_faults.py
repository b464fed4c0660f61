"""Writers, followers and workers run through each fault: all happens once."""

import asyncio

import pytest
from helpers import start, terminate, until
from relay import Relay
from support import Server, conninfo_at, pgbouncer

STREAMS = [f"s{n}" for n in range(4)]


class Cluster:
    def __init__(self, stack):
        self.stack = stack
        self.server = stack.enter_context(Server("template").copy())
        self.server.rows("CREATE EXTENSION streams")
        self.server.rows("CREATE TABLE effects (n serial, stream text, data text)")
        self.server.rows("CREATE TABLE model (n serial, feed_seq bigint)")
        self.server.rows("SELECT stream_create_feed('s')")


def terminated_backends(cluster):
    return cluster.server.conninfo, [lambda: terminate(cluster.server, "client")] * 3


def restart(cluster):
    def fault():
        cluster.server.crash()
        cluster.server.start()

    return cluster.server.conninfo, [fault]


def failover(cluster):
    primary = cluster.server
    standby = cluster.stack.enter_context(primary.standby())
    primary.rows("ALTER SYSTEM SET synchronous_standby_names = '*'")
    primary.rows("SELECT pg_reload_conf()")

    def fault():
        primary.crash()
        standby.rows("SELECT pg_sleep(0.3)")  # for the client to meet it in recovery
        assert standby.value("SELECT pg_promote()")
        cluster.server = standby

    return conninfo_at(primary.port, standby.port), [fault]


def silent_connections(cluster):
    relay = cluster.stack.enter_context(Relay(cluster.server))
    return relay.conninfo, [relay.freeze]


def transaction_pooler(cluster):
    conninfo = cluster.stack.enter_context(pgbouncer(cluster.server))
    faults = [lambda: None, lambda: terminate(cluster.server, "client")]
    return f"{conninfo} dbname=app_waits", faults


@pytest.mark.parametrize(
    "scenario",
    [terminated_backends, restart, failover, silent_connections, transaction_pooler],
)
async def test_everything_happens_once_and_in_order(connect, stack, scenario):
    async def write(stream):
        async with streams.produce(stream) as out:
            while not over.is_set():
                await out.write(token := str(len(written[stream])))
                written[stream].append(token)
                await asyncio.sleep(0.02)

    async def read(stream):
        async for entry in streams.follow(stream):
            received[stream].append(entry.data)

    async def handler(entry, context):
        insert = "INSERT INTO effects (stream, data) VALUES (%s, %s)"
        await context.tx.execute(insert, [entry.stream, entry.data])
        handled.append(entry)

    async def read_all():
        async for entry in streams.follow(prefix="s"):
            in_feed.append(entry.feed_seq)

    async def apply(entries, context):
        insert = "INSERT INTO model (feed_seq) SELECT unnest(%s::bigint[])"
        await context.tx.execute(insert, [[entry.feed_seq for entry in entries]])
        applied.extend(entries)

    async def progress():
        lists = [handled, in_feed, applied, *received.values()]
        targets = [len(items) + 5 for items in lists]
        await until(lambda: all(len(a) >= b for a, b in zip(lists, targets)))

    cluster = Cluster(stack)
    conninfo, faults = scenario(cluster)
    streams = connect(f"{conninfo} application_name=client", timeout=1, poll=0.5)
    written, received = ({stream: [] for stream in STREAMS} for _ in range(2))
    handled, in_feed, applied, over = [], [], [], asyncio.Event()
    streams.work("g", handler, prefix="s", concurrency=2, lease=2, time_limit=2)
    projection = streams.project("p", apply, prefix="s", time_limit=2)
    reading_all = start(read_all())
    tasks = [start(job(stream)) for job in (write, read) for stream in STREAMS]
    for fault in faults:
        await progress()
        await asyncio.to_thread(fault)
    await progress()
    over.set()
    await asyncio.gather(*tasks)

    server = cluster.server
    await until(lambda: server.value("SELECT lag FROM stream_groups") == 0)
    for stream in STREAMS:
        expected = [*written[stream], None]
        assert received[stream] == expected
        for source in (
            "stream_read(%s, NULL, 100000)",
            "effects WHERE stream = %s ORDER BY n",
        ):
            rows = server.rows(f"SELECT data FROM {source}", stream)
            assert [data for (data,) in rows] == expected
    feed = server.rows("SELECT feed_seq FROM stream_read_feed('s', NULL, 100000)")
    await projection.drain()
    assert server.rows("SELECT feed_seq FROM model ORDER BY n") == feed
    await until(lambda: len(in_feed) >= len(feed))
    assert in_feed == [feed_seq for (feed_seq,) in feed]
    reading_all.cancel()
    await streams.close(1)
