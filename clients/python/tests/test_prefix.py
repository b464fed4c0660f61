"""Followers of a prefix and projections, where the shared scenarios cannot look."""

import asyncio
import random
import threading
import tracemalloc
from contextlib import ExitStack
from datetime import date, datetime

import pytest
from helpers import backends, code_of, program, start, until
from support import eventually, query

from pg_streams.feed_reads import FeedReads


@pytest.fixture
def feed(server, name):
    server.rows("SELECT stream_create_feed(%s)", f"{name}/")
    return f"{name}/"


@pytest.fixture
def reads(monkeypatch):
    """The prefixes of each read of a feed."""

    def take_due(self):
        groups, *rest = original(self)
        if groups:
            reads.append([group.prefix for group in groups])
        return groups, *rest

    reads, original = [], FeedReads._take_due
    monkeypatch.setattr(FeedReads, "_take_due", take_due)
    return reads


async def take(follower, count):
    return [await anext(follower) for _ in range(count)]


def feed_seqs(server, prefix):
    sql = "SELECT feed_seq FROM stream_read_feed(%s, NULL, 1000000)"
    return [feed_seq for (feed_seq,) in server.rows(sql, prefix)]


async def test_what_could_be_misread_is_refused(streams):
    for call in (
        lambda: streams.follow(),
        lambda: streams.follow("now", prefix="a/"),
        lambda: streams.follow(prefix="a/", last=0),
        lambda: streams.sse(None, prefix="a/"),  # a header that is missing today
        lambda: streams.sse(prefix=["a/"]),
    ):
        with pytest.raises(TypeError, match="prefix"):
            call()
    with pytest.raises(ValueError, match="time zone"):
        await streams.schedule("a", "x", at=datetime.now())
    with pytest.raises(TypeError, match="datetime"):
        await streams.schedule("a", "x", at=date.today())


async def test_followers_at_many_places_share_their_reads(server, streams, feed, reads):
    server.append(f"{feed}a", *"x" * 60)
    places = feed_seqs(server, feed)
    starts = random.Random(1).sample(range(59), 40)
    followers = [streams.follow(prefix=feed, after=places[n]) for n in starts]
    results = await asyncio.gather(*map(take, followers, [59 - n for n in starts]))
    for n, entries in zip(starts, results):
        assert [entry.feed_seq for entry in entries] == places[n + 1 :]
    assert len(reads) <= 8


async def test_a_slow_follower_loses_nothing_to_the_bound(
    server, streams, feed, monkeypatch
):
    monkeypatch.setattr("pg_streams.cursor.READ_AHEAD_BYTES", 1)
    server.append(f"{feed}a", "trimmed", *"ab")
    server.rows("SELECT stream_trim(%s, 2)", f"{feed}a")
    follower, received = streams.follow(prefix=feed), []
    await follower.peek()
    server.append(f"{feed}b", *"cde")
    for _ in range(5):
        await asyncio.sleep(0.005)
        assert not follower._cursor.entries
        received.append((await anext(follower)).data)
    assert received == [*"abcde"]


async def test_a_head_that_no_feed_gave_out_is_refused(server, streams, feed):
    server.append(f"{feed}a", "x")
    [first] = feed_seqs(server, feed)
    events = await streams.sse(prefix=feed, last_event_id=f"{first}:{2**53 - 1}")
    assert events.status == 204


@pytest.mark.slow
@pytest.mark.parametrize("pooled", [False, True])
async def test_thousands_of_idle_followers_share_a_few_connections(
    server, request, connect, name, feed, reads, pooled
):
    conninfo = request.getfixturevalue("pooler") if pooled else server.conninfo
    streams = connect(f"{conninfo} application_name={name}")
    followers = [streams.follow(prefix=f"{feed}{n}/") for n in range(5000)]
    await asyncio.gather(*(follower.peek() for follower in followers))
    waits = [start(anext(follower)) for follower in followers]
    reader = streams._state("", "").feed_reader
    await asyncio.sleep(0)
    await until(lambda: not reader._due)
    await until(lambda: not pooled or len(reader._sql_wait.positions) == 5000)
    reads.clear()
    for n in 0, 77, 4999:
        server.append(f"{feed}{n}/chat", "x")
        assert (await waits[n]).stream == f"{feed}{n}/chat"
    assert sum(map(len, reads)) <= 3
    assert sum(wait.done() for wait in waits) == 3
    assert len(backends(server, name)) <= (3 if pooled else 1)
    for wait in waits:
        wait.cancel()


@pytest.mark.slow
async def test_memory_is_bounded_for_large_entries(server, streams, feed):
    async def follow(n):
        follower = streams.follow(prefix=f"{feed}{n}/")
        followers.append(follower)
        return len((await anext(follower)).data)

    fill = "SELECT count(stream_append(%s || n / 2 || '/a', repeat('x', 1000000)))"
    server.rows(f"{fill} FROM generate_series(0, 399) n", feed)
    followers = []
    tracemalloc.start()
    try:
        assert await asyncio.gather(*map(follow, range(200))) == [1_000_000] * 200
        assert tracemalloc.get_traced_memory()[1] < 100_000_000  # of 400 MB
    finally:
        tracemalloc.stop()
    for follower in followers:
        assert (await anext(follower)).seq == 2


@pytest.mark.slow
async def test_a_follower_waits_for_history_that_is_being_numbered(database, connect):
    conninfo = database()
    query(conninfo, "CREATE EXTENSION streams")
    fill = "SELECT count(stream_append_batch('f/' || n || '/a', %s::text[]))"
    query(conninfo, f"{fill} FROM generate_series(1, 2000) n", ["x"] * 200)
    streams = connect(conninfo)
    await streams.create_feed("f/")
    follower = streams.follow(prefix="f/7/")
    assert await follower.peek() is None
    assert query(conninfo, "SELECT building FROM stream_feeds") == [(True,)]
    await streams.append("f/7/a", "new")
    assert [entry.seq for entry in await take(follower, 201)] == [*range(1, 202)]


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["read\\\\ committed", "serializable"])
async def test_a_standby_serves_a_prefix(server, standby, connect, feed, isolation):
    options = f"options='-c default_transaction_isolation={isolation}'"
    server.append(f"{feed}a", "kept")
    covered = "SELECT FROM stream_feeds WHERE prefix = %s"
    await until(lambda: standby.rows(covered, feed))
    follower = connect(f"{standby.conninfo} {options}").follow(prefix=feed)
    assert (await anext(follower)).data == "kept"
    waiting = start(anext(follower))
    await asyncio.sleep(0.1)
    server.append(f"{feed}b", "new")
    assert (await waiting).data == "new"
    server.rows("SELECT stream_drop_feed(%s)", feed)
    assert await code_of(anext(follower)) == "42704"


PROJECTOR = """
    import os, sys, time
    from pg_streams import Streams

    conninfo, table, feed = sys.argv[1:]

    def apply(entries, context):
        context.tx.execute(
            f"INSERT INTO {table} (feed_seq, pid) SELECT unnest(%s::bigint[]), %s",
            [[entry.feed_seq for entry in entries], os.getpid()],
        )
        time.sleep(0.01)  # so that most kills come between the effects and the commit

    projection = Streams(conninfo).project(table, apply, prefix=feed, batch=20)
    projection.ready()
    print("ready")
    projection.wait()
"""


@pytest.mark.slow
def test_each_entry_is_applied_once_through_kills(server, name, feed):
    def write():
        while not over.wait(0.005):
            server.append(f"{feed}{random.randrange(9)}", *"xxx")

    def launch():
        process = stack.enter_context(program(PROJECTOR, server.conninfo, name, feed))
        assert process.stdout.readline() == "ready\n"
        processes[process.pid] = process

    def active():
        last = server.rows(f"SELECT pid FROM {name} ORDER BY n DESC LIMIT 1")
        return last and last[0][0] in processes and last[0][0]

    def applied():
        return [n for (n,) in server.rows(f"SELECT feed_seq FROM {name} ORDER BY n")]

    server.rows(f"CREATE TABLE {name} (n serial, feed_seq bigint, pid int)")
    over, processes, writer = threading.Event(), {}, threading.Thread(target=write)
    with ExitStack() as stack:
        writer.start()
        stack.callback(over.set)
        launch()
        for _ in range(8):
            launch()
            processes.pop(eventually(active)).kill()
            eventually(active)  # the one that stood by has taken over
        over.set()
        writer.join()
        expected = feed_seqs(server, feed)
        eventually(lambda: applied()[-1] == expected[-1])
        assert applied() == expected
