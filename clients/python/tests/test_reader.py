"""What followers do beyond clients/scenarios/follow.json."""

import asyncio
import pickle
import tracemalloc
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from datetime import datetime, timezone

import psycopg
import pytest
from helpers import backends, code_of, data_of, error_of, no_server_errors, outcomes
from helpers import output_of_program, start, until
from relay import Relay
from support import DEADLINE, conninfo_at, query

from pg_streams import StreamError, StreamReader
from pg_streams.stream_reads import SERVED_PER_TURN


def test_errors_are_as_released_and_cross_processes():
    error = StreamError("s", "ST002", "why")
    error.last_seq = 7
    error = pickle.loads(pickle.dumps(error))
    assert (error.stream, error.code, error.last_seq) == ("s", "ST002", 7)
    assert str(error) == "cannot follow stream 's': why"


def test_one_reader_serves_one_loop_after_another(server, name):
    reader = StreamReader(f"{server.conninfo} application_name={name}")
    server.append(name, "a", "b", "c")

    async def next_after(seq):
        return (await anext(reader.follow(name, seq))).data

    assert [asyncio.run(next_after(seq)) for seq in range(3)] == ["a", "b", "c"]
    asyncio.run(until(lambda: not backends(server, name)))
    asyncio.run(reader.close())


async def test_one_reader_serves_loops_side_by_side(server, name):
    reader = StreamReader(f"{server.conninfo} application_name={name}", poll=3600)
    with ThreadPoolExecutor() as pool:
        texts = [pool.submit(asyncio.run, data_of(reader.follow(name))) for _ in "ab"]
        idle = pool.submit(asyncio.run, data_of(reader.follow(f"{name}-idle")))
        try:
            await until(lambda: len(backends(server, name)) == 3)
            server.append(name, "a")
            server.close(name)
            assert [await asyncio.wrap_future(text) for text in texts] == [["a"]] * 2
        finally:
            await reader.close()
        assert "closed" in str(await error_of(asyncio.wrap_future(idle)))


async def test_a_crowd_of_followers_leaves_turns_to_others(server, streams, name):
    async def follow(stream):
        follower = streams.follow(stream)
        for _ in range(2):
            served.append(await anext(follower))

    served, per_turn = [], []
    names = [f"{name}/{n}" for n in range(3 * SERVED_PER_TURN)]
    append = "SELECT count(stream_append(unnest, 'a')) FROM unnest(%s::text[])"
    server.rows(append, names)
    followers = asyncio.gather(*map(follow, names))
    await until(lambda: len(served) == len(names))
    server.rows(append, names)
    async with asyncio.timeout(DEADLINE):
        while (before := len(served)) < 2 * len(names):
            await asyncio.sleep(0)
            per_turn.append(len(served) - before)
    await followers
    assert max(per_turn) <= SERVED_PER_TURN


async def test_a_heartbeat_loses_nothing(server, streams, name):
    def produce():
        for n in range(50):
            server.append(name, str(n))
        server.close(name)

    follower, received, beats = streams.follow(name), [], 0
    producing = None
    while len(received) < 51:
        try:
            received.append((await asyncio.wait_for(anext(follower), 0.001)).data)
        except TimeoutError:
            beats += 1
            producing = producing or start(asyncio.to_thread(produce))
    assert beats and received == [*map(str, range(50)), None]
    await producing


async def test_aclose_from_outside_ends_an_idle_loop(streams, name):
    async with aclosing(streams.follow(name)) as follower:
        assert isinstance(follower, AsyncGenerator)
        await follower.peek()
        loop = start(data_of(follower))
        await asyncio.sleep(0.01)
        with pytest.raises(RuntimeError, match="already waiting"):
            await anext(follower)
    assert await loop == []


@pytest.mark.parametrize("when", ["connecting", "reading"])
async def test_close_does_not_wait_for_a_silent_server(relay, name, when):
    reader = StreamReader(relay.conninfo, timeout=3600)
    if when == "reading":
        await reader.follow(name).peek()
    relay.silent = True
    relay.freeze()
    before = len(relay.sent)
    waiting = start(anext(reader.follow(name)))
    await until(lambda: len(relay.sent) > before)
    await reader.close()
    assert "closed" in str(await error_of(waiting))


async def test_a_reconnect_may_land_on_a_server_in_recovery(
    server, standby, relay, connect, name
):
    follower = connect(conninfo_at(relay.port, standby.port)).follow(name)
    server.append(name, "primary")
    assert (await anext(follower)).data == "primary"
    relay.__exit__()
    waiting = start(anext(follower))
    await until(lambda: standby.waiting_in("stream_wait"))
    server.append(name, "standby")
    assert (await waiting).data == "standby"


@pytest.mark.parametrize("way", ["pooler", "standby"])
async def test_waits_in_sql_where_it_cannot_listen(
    server, standby, pooler, connect, name, way
):
    target = standby if way == "standby" else server
    streams = connect(standby.conninfo if way == "standby" else pooler)
    with no_server_errors(target):
        idle = start(data_of(streams.follow(f"{name}-idle")))
        snapshotless = """
            SELECT FROM pg_stat_activity
            WHERE query LIKE 'CALL%' AND state = 'active' AND backend_xmin IS NULL
        """
        await until(lambda: target.rows(snapshotless))
        followers = [streams.follow(name), streams.follow(name)]
        for n in range(20):
            waiting = [start(anext(follower)) for follower in followers]
            await asyncio.sleep(0.01)
            server.append(name, str(n))
            assert [(await entry).data for entry in waiting] == [str(n)] * 2
        server.close(f"{name}-idle")
        assert await idle == []


async def test_an_idle_wait_in_sql_does_not_poll(standby, connect, name):
    with Relay(standby) as relay:
        waiting = start(anext(connect(relay.conninfo).follow(name)))
        await until(lambda: b"CALL" in relay.sent)
        before = relay.replies
        await until(lambda: relay.sent.count(b"CALL") > 1)
        assert relay.replies - before <= 5
        waiting.cancel()


async def test_a_revoke_during_a_wait_fails_one_follower(
    server, standby, connect, name
):
    server.rows(f"CREATE ROLE {name} LOGIN")
    for stream in "ab":
        server.rows("SELECT stream_grant(%s, 'read', %s)", name, name + stream)
    server.append(name + "a", "replayed")
    await anext(connect(standby.conninfo).follow(name + "a"))
    streams = connect(f"{standby.conninfo} user={name}")
    kept, revoked = (start(data_of(streams.follow(name + s))) for s in "ab")
    await until(lambda: standby.waiting_in("stream_wait"))
    server.rows("SELECT stream_revoke(%s, 'read', %s)", name, name + "b")
    assert await code_of(revoked) == "42501"
    server.close(name + "a")
    assert await kept == ["replayed"]


async def test_retries_after_a_lock_timeout(server, connect, name, caplog):
    server.append(name, "a")
    streams = connect(f"{server.conninfo} options='-c lock_timeout=20'")
    with psycopg.connect(server.conninfo) as holder:
        holder.execute("LOCK stream_entries")
        waiting = start(anext(streams.follow(name)))
        await until(lambda: "LockNotAvailable" in caplog.text)
    assert (await waiting).data == "a"


async def test_starts_at_the_last_n(server, streams, name):
    early = streams.follow(name, last=2)
    await early.peek()
    server.append(name, *"abcde")
    followers = [streams.follow(name, last=n) for n in (0, 2, 9)]
    for follower in followers:
        await follower.peek()
    server.append(name, "f")
    server.close(name)
    texts = ["".join(await data_of(follower)) for follower in [early, *followers]]
    assert texts == ["abcdef", "f", "def", "abcdef"]
    with pytest.raises(ValueError):
        streams.follow(name, 1, last=1)


@pytest.mark.parametrize("way", ["listening", "standby"])
@pytest.mark.parametrize("level", [r"repeatable\\ read", "serializable"])
async def test_ignores_the_sessions_defaults(
    server, standby, database, connect, name, way, level
):
    conninfo = database()
    query(conninfo, 'CREATE SCHEMA "od%d ""s"')
    query(conninfo, 'CREATE EXTENSION streams SCHEMA "od%d ""s"')
    query(conninfo, """SELECT "od%d ""s".stream_append('s', 'first')""")
    lsn = server.value("SELECT pg_current_wal_flush_lsn()")
    await until(lambda: standby.value("SELECT pg_last_wal_replay_lsn() >= %s", lsn))
    target = standby if way == "standby" else server
    options = f"-c DateStyle=German -c default_transaction_isolation={level}"
    streams = connect(f"{target.conninfo} dbname={name} options='{options}'")
    follower = streams.follow("s")
    age = datetime.now(timezone.utc) - (await anext(follower)).created_at
    assert 0 <= age.total_seconds() < 60
    waiting = start(anext(follower))
    if way == "standby":
        wait = "stream_read_many" if level == "serializable" else "stream_wait"
        await until(lambda: standby.waiting_in(wait))
    query(conninfo, """SELECT "od%d ""s".stream_append('s', 'second')""")
    assert (await waiting).seq == 2


async def test_an_unreadable_entry_fails_its_follower_alone(database, connect):
    conninfo = database("ENCODING 'WIN1252' TEMPLATE template0")
    query(conninfo, "CREATE EXTENSION streams")
    query(conninfo, r"SELECT stream_append('b', E'\x81'), stream_close('a')")
    query(conninfo, "SELECT stream_append('c', 'fine'), stream_close('c')")
    streams = connect(conninfo)
    assert await outcomes(*map(streams.text, "abc")) == ["", "22P05", "fine"]


async def test_a_bad_start_fails_its_follower_alone(server, streams, name):
    server.append(name, "a")
    bystander = start(data_of(streams.follow(name)))
    for stream in "nul \0", "half \ud83d":
        assert await code_of(anext(streams.follow(stream))) == "22021"
    for start_at in (-1, None), (2**70, None), (0, 0):
        assert await code_of(anext(streams.follow(name, *start_at))) == "22023"
    server.close(name)
    assert await bystander == ["a"]


async def test_one_notification_costs_one_read_for_all(server, relay, connect, name):
    streams = connect(relay.conninfo)
    followers = [streams.follow(f"{name}/{n}") for n in range(100)]
    await asyncio.gather(*(follower.peek() for follower in followers))
    firsts = asyncio.gather(*map(anext, followers))
    await streams.follow(name).peek()
    replies, notifications = relay.replies, relay.notifications
    server.append(f"{name}-other", "causes no read")
    await until(lambda: relay.notifications > notifications)
    server.rows(
        "SELECT stream_append(%s || n, 'x') FROM generate_series(0, 99) n", f"{name}/"
    )
    await firsts
    assert relay.replies - replies <= 2 and relay.connections == 1


async def test_the_poll_makes_up_for_a_lost_notification(server, relay, connect, name):
    relay.lose_notifications = True
    follower = connect(relay.conninfo, poll=0.1).follow(name)
    await follower.peek()
    waiting = start(anext(follower))
    await asyncio.sleep(0.02)
    server.append(name, "a")
    assert (await waiting).data == "a" and relay.connections == 1


async def test_memory_is_bounded_also_for_slow_followers(
    server, streams, name, monkeypatch
):
    monkeypatch.setattr("pg_streams.cursor.READ_AHEAD_BYTES", 1_000_000)
    fill = "SELECT stream_append_batch(%s, array_fill(repeat('x', 50000), '{8}'))"
    server.rows(fill, name)
    server.close(name)
    followers = [streams.follow(name) for _ in range(40)]
    tracemalloc.start()
    try:
        for follower in followers:
            assert (await anext(follower)).seq == 1
        assert tracemalloc.get_traced_memory()[1] < 4_000_000  # of 16 MB
    finally:
        tracemalloc.stop()
    for follower in followers:
        assert [entry.seq async for entry in follower] == [*range(2, 10)]


async def test_a_slow_follower_loses_nothing_to_the_bound(
    server, streams, name, monkeypatch
):
    monkeypatch.setattr("pg_streams.cursor.READ_AHEAD_BYTES", 1)
    server.append(name, *"abcdef")
    server.close(name)
    follower, received = streams.follow(name), []
    async for entry in follower:
        await asyncio.sleep(0.005)
        assert not follower._cursor.entries
        received.append(entry.data)
    assert received == [*"abcdef", None]


async def test_works_at_0_2_0_and_through_the_update(relay, database, connect, name):
    async def handler(entry, context):
        handled.append(entry.data)

    conninfo, handled = database(), []
    query(conninfo, "CREATE EXTENSION streams VERSION '0.2.0'")
    streams = connect(f"{conninfo} port={relay.port}", poll=0.2, batch=1)
    worker = streams.work("g", handler, prefix="s")
    await streams.append_batch("s", ["a", "b"])
    texts = asyncio.gather(*(data_of(streams.follow("s", seq)) for seq in (0, 1)))
    await until(lambda: handled == ["a", "b"] and b"stream_read_many" in relay.sent)
    assert [info.stream async for info in streams.list()] == ["s"]
    assert b"stream_read_bounded" not in relay.sent
    await asyncio.to_thread(query, conninfo, "ALTER EXTENSION streams UPDATE")
    await until(lambda: b"stream_read_bounded" in relay.sent)
    await streams.append("s", "c")
    await streams.end("s")
    assert await texts == [[*"abc"], [*"bc"]]
    await worker.drain()
    assert handled == [*"abc", None]


def test_replies_do_not_wait_for_the_garbage_collector(server, name):
    """They are in libpq's memory, which only the size of the process shows."""
    source = """
        import asyncio, gc, sys
        from pathlib import Path
        from pg_streams import AsyncStreams

        async def main():
            async with AsyncStreams(sys.argv[1]) as streams:
                gc.disable()
                for round in range(51):
                    await anext(streams.follow(sys.argv[2]))
                    if round % 50 == 0:
                        print(Path("/proc/self/statm").read_text().split()[1])

        asyncio.run(main())
    """
    server.rows("SELECT stream_append(%s, repeat('x', 1000000))", name)
    before, after = map(int, output_of_program(source, server.conninfo, name).split())
    assert (after - before) * 4096 < 20_000_000  # of 50 MB
