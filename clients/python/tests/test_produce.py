"""What produce() does beyond clients/scenarios/produce.json: mostly, cancellation."""

import asyncio
from contextlib import aclosing

import psycopg
import pytest
from helpers import error_of, outcomes, no_server_errors, start, stored, until
from support import DEADLINE

from pg_streams import StreamError

FOREVER = 3600


async def test_creates_writes_and_closes(server, streams, name):
    async with streams.produce(name, ttl="1 day", metadata={"user": 7}) as out:
        await out.write("a")
        assert stored(server, name) == ["a"]
        start(out.write("not awaited"))
    assert out.status == "done"
    assert stored(server, name) == ["a", "not awaited", "done"]
    info = "SELECT stream_id, ttl::text, metadata FROM stream_info(%s)"
    assert server.rows(info, name) == [(out.stream_id, "1 day", {"user": 7})]


async def test_is_skipped_if_the_stream_exists(server, connect, name):
    ran = []

    async def answer(streams):
        async with streams.produce(name) as out:
            await asyncio.sleep(0.05)
            ran.append(out)
            await out.write("once")
        return out.skipped

    skipped = await asyncio.gather(*(answer(connect()) for _ in range(4)))
    assert sorted(skipped) == [False, True, True, True] and len(ran) == 1
    async with connect().produce(name) as out:
        await out.write("at once")
    async with connect().produce(name):
        pass
    await asyncio.sleep(0.01)  # no cancellation is left over
    assert stored(server, name) == ["once", "done"]


@pytest.mark.parametrize("error", [KeyError, TimeoutError, asyncio.CancelledError])
async def test_an_error_closes_it_as_failed(server, streams, name, error):
    with pytest.raises(error):
        async with streams.produce(name) as out:
            await out.write("a")
            raise error
    assert stored(server, name) == ["a", "failed"]


@pytest.mark.parametrize("way", ["direct", "pooler"])
@pytest.mark.parametrize("pause", [0, FOREVER], ids=["talking", "silent"])
async def test_a_stop_ends_the_block_quietly(server, pooler, connect, name, pause, way):
    streams = connect(pooler) if way == "pooler" else connect()
    cleaned_up = []

    async def answer():
        async with streams.produce(name, idle_timeout=30) as out:
            try:
                while True:
                    await out.write("x")
                    await asyncio.sleep(pause)
            finally:
                await asyncio.sleep(0.01)
                cleaned_up.append(out.signal.is_set())
        return out.status

    with no_server_errors(server):
        answering = start(answer())
        await until(lambda: stored(server, name))
        await connect().cancel(name)
        assert await answering == "cancelled"
        await streams.cancel(name)
    assert cleaned_up == [True]


async def test_a_name_held_open_delays_no_other(server, streams, name):
    with psycopg.connect(server.conninfo) as holder:
        for n in range(5):
            holder.execute("SELECT stream_create(%s)", [f"{name}{n}"])
        held = [start(streams.cancel(f"{name}{n}")) for n in range(5)]
        await asyncio.sleep(0)
        async with streams.produce(name) as out:
            await out.write("free")
        assert not any(cancel.done() for cancel in held)
    await asyncio.gather(*held)
    assert stored(server, f"{name}4") == ["cancelled"]


async def test_is_closed_however_often_it_is_cancelled(server, relay, connect, name):
    """A cancel scope of anyio, as in Starlette, cancels at every await."""

    async def answer():
        async with connect(relay.conninfo).produce(name) as out:
            await out.write("a")
            written.set()
            await asyncio.sleep(FOREVER)

    written, answering = asyncio.Event(), start(answer())
    await written.wait()
    relay.cut()
    while answering.cancel():
        await asyncio.sleep(0)
    await until(lambda: stored(server, name) == ["a", "failed"])


async def test_a_cancel_after_the_block_leaves_it_done(server, streams, name, caplog):
    async def answer():
        async with streams.produce(name) as out:
            await out.write("a")
            holder.execute("LOCK stream_entries")

    with psycopg.connect(server.conninfo) as holder:
        answering = start(answer())
        await until(lambda: "LockNotAvailable" in caplog.text)
        answering.cancel()
        await asyncio.wait([answering])
    await until(lambda: stored(server, name) == ["a", "done"])


async def test_a_cancel_during_the_creation_closes_it(server, relay, connect, name):
    relay.freeze_at = b"COMMIT\0"
    entering = start(connect(relay.conninfo, timeout=3600).produce(name).__aenter__())
    await until(lambda: server.rows("SELECT FROM stream_info(%s)", name))
    entering.cancel()
    await until(lambda: stored(server, name) == ["failed"])


async def test_a_generator_that_is_left_closes_it(server, streams, name):
    async def tokens():
        async with streams.produce(name) as out:
            await out.write("a")
            yield "a"

    async with aclosing(tokens()) as generator:
        await anext(generator)
    await streams.close()
    assert stored(server, name) == ["a", "failed"]


async def test_a_stuck_append_keeps_no_answer_open_at_the_close(server, streams, name):
    async def answer():
        async with streams.produce(name) as out:
            await out.write("a")
            await asyncio.sleep(FOREVER)

    with psycopg.connect(server.conninfo) as holder:
        holder.execute("SELECT stream_create(%s)", [f"{name}-held"])
        stuck, answering = start(streams.append(f"{name}-held", "x")), start(answer())
        await until(lambda: stored(server, name))
        closing = start(streams.close(FOREVER))
        assert "closed" in str(await error_of(answering))
        assert stored(server, name) == ["a", "failed"]
        assert "closed" in str(await error_of(streams.produce("late").__aenter__()))
        with pytest.raises(StreamError, match="closed"):
            streams.work(name, print, prefix=name)
    assert await stuck == 1
    await closing


async def test_a_refused_token_takes_those_behind_it(server, connect, name):
    streams = connect(f"{server.conninfo} options='-c streams.max_entry_size=1kB'")
    with pytest.raises(StreamError, match="max_entry_size"):
        async with streams.produce(name) as out:
            writes = [start(out.write(token)) for token in ("a", "x" * 2000, "gap")]
            await asyncio.sleep(FOREVER)
    assert await outcomes(*writes) == [None, "54000", "54000"]
    assert stored(server, name) == ["a", "failed"]


async def test_a_write_ends_the_watch_and_a_silence_resumes_it(server, streams, name):
    reader = streams._state("", "").reader
    async with asyncio.timeout(DEADLINE), streams.produce(name) as out:
        await until(lambda: reader._waiting)
        with psycopg.connect(server.conninfo) as holder:
            holder.execute("SELECT stream_append(%s, 'never committed')", [name])
            writing = start(out.write("a"))
            await until(lambda: not reader._waiting)
            holder.rollback()
        await writing
        await until(lambda: reader._waiting)
        server.close(name, "cancelled")
        await asyncio.Event().wait()
    assert out.status == "cancelled"
