"""What appends do beyond the scenarios."""

import asyncio
import json
import tracemalloc
from dataclasses import dataclass
from datetime import date, datetime, timezone
from decimal import Decimal
from enum import Enum
from uuid import UUID

import psycopg
import pytest
from helpers import backends, code_of, error_of, outcomes, output_of_program
from helpers import start, stored, until
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from support import conninfo_at, new_port, query

from pg_streams import AsyncStreams
from pg_streams.pools import POOL_OPTIONS


async def test_stores_text_bytes_and_json(server, streams, name):
    values = ['é "q" \\ {,}', "", "NULL", b"\0\xff", bytearray(b"a"), {"n": [1]}]
    seqs = await asyncio.gather(*(streams.append(name, value) for value in values))
    assert seqs == [1, 2, 3, 4, 5, 6]
    assert stored(server, name) == [*values[:5], '{"n":[1]}']


async def test_what_is_queued_shares_a_commit_and_keeps_order(server, streams, name):
    appends = [streams.append(f"{name}{n % 7}", str(n)) for n in range(1400)]
    assert await asyncio.gather(*appends) == [n // 7 + 1 for n in range(1400)]
    assert stored(server, f"{name}3") == [str(n) for n in range(3, 1400, 7)]
    commits = "SELECT count(DISTINCT xmin::text) FROM stream_entries WHERE stream_id IN"
    assert server.value(f"{commits} (SELECT stream_id FROM stream_list(%s))", name) < 9


async def test_with_tx_it_is_one_statement_there(server, relay, streams, name):
    connecting = psycopg.AsyncConnection.connect(relay.conninfo, row_factory=dict_row)
    async with await connecting as tx:
        await tx.execute("SELECT")
        relay.sent.clear()
        assert await streams.append(name, "rolled back", tx=tx) == 1
        assert await streams.append(name, b"\0", tx=tx) == 2
        assert relay.sent.count(b"S\0\0\0\4") == 2  # the protocol's Sync
        assert b"Q\0\0" not in relay.sent  # and its Query
        assert stored(server, name) == []
        await tx.rollback()
        await streams.append(name, "kept", tx=tx)
        await tx.commit()
        assert await code_of(streams.append("", "x", tx=tx)) == "22023"
        await tx.rollback()
        relay.lose_reply_to = b"not retried"
        await error_of(streams.append(name, "not retried", tx=tx))
    assert stored(server, name) == ["kept"]


async def test_a_lost_reply_stores_each_entry_once(server, relay, connect, name):
    streams = connect(relay.conninfo)
    relay.lose_reply_to = b"lost"
    appends = [streams.append(name, data) for data in ("same", "same", "lost")]
    assert await asyncio.gather(*appends) == [1, 2, 3]
    assert relay.sent.count(b"lost") == 2
    assert stored(server, name) == ["same", "same", "lost"]


async def test_clients_never_share_a_key(server, connect, name):
    assert [await connect().append(name, "same") for _ in range(3)] == [1, 2, 3]


async def test_the_deadline_says_that_the_outcome_is_unknown(relay, connect, name):
    streams = connect(relay.conninfo, deadline=0.5, timeout=3600)
    await connect().append(name, "a")
    relay.silent = True
    for client in streams, connect(conninfo_at(new_port()), deadline=0.2):
        for call in client.append(name, "b"), client.cancel(name):
            error = await error_of(call)
            assert (error.code, error.outcome_unknown) == ("08007", True)
            assert "outcome is unknown" in str(error)


async def test_a_bad_value_fails_its_caller_alone(server, streams, name):
    server.close(f"{name}-closed")
    results = await outcomes(
        streams.append(name, "a"),
        streams.append(name, "nul \0"),
        streams.append(name, "half \ud83d"),
        streams.append("nul \0", "x"),
        streams.append(f"{name}1", "x", key="\0"),
        streams.append("", "x"),
        streams.append(f"{name}2", "x", expected_seq=2**70),
        streams.append(f"{name}-closed", "x"),
        streams.append(name, "b"),
    )
    assert results == [1, *["22021"] * 4, "22023", "22023", "ST001", 2]
    for stream, data in (name, object()), (7, "x"):
        with pytest.raises(TypeError):
            await streams.append(stream, data)


async def test_what_fails_a_whole_call_fails_its_caller_alone(database, connect):
    conninfo = database("ENCODING 'LATIN1' TEMPLATE template0")
    query(conninfo, "CREATE EXTENSION streams")
    streams = connect(conninfo)
    entries = [("a", "é"), ("b", "1"), ("b", "€"), ("b", "2"), ("c", "3")]
    results = await outcomes(*(streams.append(*entry) for entry in entries))
    assert results == [1, 1, "22P05", 2, 1]


async def test_a_stale_writer_does_not_fail_its_successor(streams, name):
    stale = streams.append(name, "stale", stream_id=2**40)
    assert await outcomes(stale, streams.append(name, "new")) == ["ST004", 1]


async def test_a_stream_held_open_delays_no_other(server, connect, name):
    streams = connect(max_queue_bytes=1000)
    with psycopg.connect(server.conninfo) as holder:
        for n in range(5):
            holder.execute("SELECT stream_create(%s)", [f"{name}{n}"])
        held = [start(streams.append(f"{name}{n % 5}", "x" * 400)) for n in range(20)]
        for seq in range(1, 20):
            assert await streams.append(name, "free") == seq
        assert not any(append.done() for append in held)
    assert await asyncio.gather(*held) == [n // 5 + 1 for n in range(20)]


async def test_a_stalled_database_gets_a_bounded_amount(server, relay, connect, name):
    streams = connect(relay.conninfo, max_queue_bytes=100_000, timeout=3600)
    await asyncio.gather(*(streams.append(f"{name}{n}", "x") for n in range(2000)))
    relay.freeze()
    relay.sent.clear()
    payload = "x" * 10_000
    tracemalloc.start()
    try:
        waiting = [start(streams.append(f"{name}{n}", payload)) for n in range(1000)]
        await until(lambda: relay.sent)
        await asyncio.sleep(0.1)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000  # of 10 MB
    finally:
        tracemalloc.stop()
    assert len(relay.sent) < 110_000 and not any(append.done() for append in waiting)
    relay.cut()
    assert await asyncio.gather(*waiting) == [2] * 1000


async def test_a_stream_is_in_one_call_at_a_time(relay, connect, name):
    streams = connect(relay.conninfo, timeout=3600)
    relay.freeze_at = b"first"
    first = start(streams.append(name, "first"))
    await until(lambda: b"first" in relay.sent)
    second = start(streams.append(name, "second"))
    await asyncio.sleep(0)
    assert await streams.append(f"{name}2", "other") == 1
    assert b"second" not in relay.sent
    relay.freeze_at = None
    relay.cut()
    assert await asyncio.gather(first, second) == [1, 2]


async def test_retries_behind_a_lock_leave_no_backends(server, connect, name):
    streams = connect(f"{server.conninfo} application_name={name}", timeout=0.3)
    with psycopg.connect(server.conninfo) as holder:
        holder.execute("LOCK stream_entries")
        appending = start(streams.append(name, "a"))
        blocked = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
        blocked += " AND wait_event_type = 'Lock'"
        reading = start(anext(streams.follow(name)))
        [(pid,), *_] = await until(lambda: server.rows(blocked, name))
        await until(lambda: pid not in backends(server, name))
    assert await appending == (await reading).seq == 1


async def test_a_cancelled_append_leaves_the_queue(server, relay, connect, name):
    streams = connect(relay.conninfo, timeout=3600)
    relay.silent = True
    first, cancelled, last = (start(streams.append(name, data)) for data in "abc")
    await until(lambda: relay.connections)
    cancelled.cancel()
    relay.silent = False
    relay.cut()
    assert await asyncio.gather(first, last) == [1, 2]
    assert stored(server, name) == ["a", "c"]


async def test_finds_the_primary_among_several_hosts(server, standby, connect, name):
    streams = connect(conninfo_at(standby.port, server.port))
    assert await streams.append(name, "a") == 1


async def test_a_given_pool_lends_its_settings_and_stays_open(server, connect, name):
    settings = {"port": server.port, "row_factory": dict_row, "autocommit": False}
    async with AsyncConnectionPool(kwargs=settings, min_size=1, open=False) as pool:
        streams = connect(pool)
        async with pool.connection():  # its only one
            assert await streams.append(name, "a") == 1
            assert (await anext(streams.follow(name))).data == "a"
        await streams.close()
        async with pool.connection() as conn:
            await conn.execute("SELECT")


def test_a_cancel_at_any_moment_stalls_nothing(server, name):
    """In a process of its own, since a loop that spins cannot time itself out."""
    source = """
        import asyncio, sys
        from pg_streams import AsyncStreams

        async def main(name):
            async with AsyncStreams(sys.argv[1]) as streams:
                for turns in range(20):
                    cancelled = asyncio.create_task(streams.append(name, "maybe"))
                    for _ in range(turns):
                        await asyncio.sleep(0)
                    cancelled.cancel()
                    await asyncio.wait([cancelled])
                    await streams.append(name, str(turns))

        asyncio.run(main(sys.argv[2]))
    """
    output_of_program(source, server.conninfo, name)
    kept = [data for data in stored(server, name) if data != "maybe"]
    assert kept == [str(n) for n in range(20)]


def test_waiting_for_room_does_not_use_up_the_deadline(server, name):
    class Loop(asyncio.SelectorEventLoop):
        """Each append that is done puts its clock forward."""

        def time(self):
            return super().time() + 100 * sum(append.done() for append in appends)

    async def main():
        options = {"deadline": 250, "timeout": 3600, "max_queue_bytes": 2}
        async with AsyncStreams(server.conninfo, **options) as streams:
            appends.extend(start(streams.append(name, "x")) for _ in range(10))
            return await outcomes(*appends)

    appends = []
    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(main()) == list(range(1, 11))


async def test_any_text_passes_through_the_arrays(server, streams, name):
    texts = ["", "NULL", " ", '"', "\\", '\\"', '","', "{a,b}", "\n\t", "é😀\\"]
    for text in texts:
        await streams.append(name + '\\",}', text, key=f"k{text!r}")
    names = [name + text for text in texts[:8]]
    await asyncio.gather(*map(streams.append, names, texts))
    assert stored(server, name + '\\",}') == texts
    firsts = await asyncio.gather(*(anext(streams.follow(each)) for each in names))
    assert [(entry.stream, entry.data) for entry in firsts] == list(zip(names, texts))


async def test_encodes_the_values_of_python_that_lose_nothing(server, streams, name):
    @dataclass
    class Order:
        id: UUID
        price: Decimal
        size: Enum
        days: tuple

    price, size = Decimal("0.10000000000000000000000000001"), Enum("Size", {"S": "s"}).S
    days = date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5, 6, timezone.utc)
    await streams.append(name, [Order(UUID(int=1), price, size, days)])
    assert json.loads(*stored(server, name)) == [
        {
            "id": "00000000-0000-0000-0000-000000000001",
            "price": "0.10000000000000000000000000001",
            "size": "s",
            "days": ["2024-01-02", "2024-01-02T03:04:05.000006+00:00"],
        }
    ]
    for lossy in Order, iter("a"), {"b": b"bytes"}, Order({1}, 0, 0, 0):
        with pytest.raises(TypeError, match="JSON"):
            await streams.append(name, lossy)


async def test_many_refusals_cost_a_linear_amount(server, relay, connect, name):
    streams = connect(relay.conninfo)
    appends = (streams.append(name, "stale", expected_seq=9) for _ in range(50))
    assert await outcomes(*appends) == ["ST002"] * 50
    assert relay.sent.count(b"stale") < 2 * 50


async def test_a_client_that_is_left_gives_its_connections_up(
    server, connect, name, monkeypatch
):
    for module in "writer", "reader":
        monkeypatch.setattr(f"pg_streams.{module}.MAX_IDLE", 0.2)
    monkeypatch.setitem(POOL_OPTIONS, "max_idle", 0.2)
    streams = connect(f"{server.conninfo} application_name={name}")
    for seq in 1, 2:
        assert await streams.append(name, "a") == (await streams.info(name)).last_seq
        assert (await anext(streams.follow(name, seq - 1))).seq == seq
        await until(lambda: not backends(server, name))
