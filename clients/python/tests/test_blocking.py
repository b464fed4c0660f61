import threading
from concurrent.futures import Future, ThreadPoolExecutor

import psycopg
import pytest
from helpers import output_of_program, stored
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from support import eventually

from pg_streams import StreamError, Streams


@pytest.fixture
def streams(server):
    with Streams(server.conninfo, poll=3600) as streams:
        yield streams


def test_threads_append_and_follow(streams, name):
    def write(letter):
        return [streams.append(name, f"{letter}{n}") for n in range(20)]

    with ThreadPoolExecutor(5) as pool:
        reading = pool.submit(list, streams.follow(name))
        seqs = dict(zip("abcd", pool.map(write, "abcd")))
        streams.cancel(name)
    *entries, end = reading.result()
    written = {seq: f"{c}{n}" for c in seqs for n, seq in enumerate(seqs[c])}
    assert [(entry.seq, entry.data) for entry in entries] == sorted(written.items())
    assert end.end_status == "cancelled" and len(streams.text(name)) == 200
    with pytest.raises(StreamError, match="closed"):
        streams.append(name, "late")


def test_append_with_tx(server, streams, name):
    with psycopg.connect(server.conninfo, row_factory=dict_row) as tx:
        assert streams.append(name, "rolled back", tx=tx) == 1
        tx.rollback()
        assert streams.append(name, b"kept", tx=tx) == 1
    assert stored(server, name) == [b"kept"]


def test_another_thread_ends_a_waiting_follower(streams, name):
    streams.append(name, "a")
    closed, left = streams.follow(name), streams.follow(name)
    assert next(closed).data == next(left).data == "a"
    with ThreadPoolExecutor() as pool:
        rests = [pool.submit(list, follower) for follower in (closed, left)]
        eventually(lambda: all(rest.running() for rest in rests))
        closed.close()
        assert rests[0].result() == []
        streams.close()
        assert "closed" in str(rests[1].exception())


@pytest.mark.parametrize("pool", ["own", "given"])
def test_handlers_block_side_by_side(server, name, pool, stack):
    def handler(entry, context):
        context.tx.execute(f"INSERT INTO {name} VALUES (%s)", [entry.data])
        if entry.seq == 1:
            together.wait(30)
        elif entry.attempt == 1:
            raise {"a": SystemExit, "b": StopIteration, "c": ValueError}[entry.data]

    together, target = threading.Barrier(3), server.conninfo
    if pool == "given":
        target = stack.enter_context(ConnectionPool(target, min_size=3, open=False))
    server.rows(f"CREATE TABLE {name} (data text)")
    for stream in "abc":
        server.append(name + stream, stream, stream)
    with Streams(target) as streams:
        streams.work(name, handler, prefix=name, concurrency=3, retry_in=0).drain()
    sql = f"SELECT string_agg(data, '' ORDER BY data) FROM {name}"
    assert server.value(sql) == "aabbcc"


def test_an_async_handler_is_never_taken_for_done(server, streams, name):
    async def handler(entry, context):
        pass

    with pytest.raises(TypeError):
        streams.work(name, handler, prefix=name)
    coroutine = handler(None, None)
    streams.append(name, "a")
    streams.work(name, lambda *_: coroutine, prefix=name, max_attempts=1).drain()
    coroutine.close()
    assert server.value("SELECT state FROM stream_lag(%s)", name) == "parked"


def test_a_handler_that_never_returns_blocks_no_other_nor_the_exit(server, name):
    source = """
        import logging, sys, threading
        from pg_streams import Streams

        def handler(entry, context):
            if entry.data == "stuck":
                print(context.signal.wait(30))
                threading.Event().wait()
            print(entry.data)

        logging.disable()
        name = sys.argv[2]
        with Streams(sys.argv[1]) as streams:
            limits = {"time_limit": 2, "max_attempts": 1}
            worker = streams.work(name, handler, prefix=name, **limits)
            for data in "stuck", "next":
                streams.append(name + data, data)
                worker.drain()
    """
    assert output_of_program(source, server.conninfo, name) == "True\nnext\n"
    assert server.value("SELECT state FROM stream_lag(%s)", name) == "parked"


def test_children_of_a_fork_disturb_nobody(server, name):
    source = """
        import gc, os, sys, warnings
        from pg_streams import Streams

        warnings.simplefilter("ignore", DeprecationWarning)  # fork() with threads
        streams, name = Streams(sys.argv[1], poll=3600), sys.argv[2]
        follower = streams.follow(name)
        streams.append(name, "same")
        next(follower)
        for ending in "close", "forget", "unused":
            if os.fork() == 0:
                if ending != "unused":
                    streams.append(name, "same")
                    next(streams.follow(name))
                if ending == "close":
                    streams.close()
                gc.collect()
                sys.exit()
            assert os.wait()[1] == 0
        print(streams.append(name, "same"), [next(follower).seq for _ in range(3)])
    """
    assert output_of_program(source, server.conninfo, name) == "4 [2, 3, 4]\n"


def test_a_signal_handler_may_close_it(server, name):
    source = """
        import signal, sys
        from pg_streams import StreamError, Streams

        def interrupt(frame, event, argument):
            if event == "call" and frame.f_code.co_name == "call_soon_threadsafe":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGTERM)

        streams = Streams(sys.argv[1])
        signal.signal(signal.SIGTERM, lambda *_: streams.close())
        streams.append(sys.argv[2], "a")
        sys.setprofile(interrupt)  # just as the next call goes to the client's thread
        try:
            streams.append(sys.argv[2], "b")
        except StreamError as error:
            print("closed" in str(error))
    """
    assert output_of_program(source, server.conninfo, name) == "True\n"


def test_an_interrupted_follower_loses_nothing(server, streams, name, monkeypatch):
    def interrupted(future, timeout=None):
        monkeypatch.undo()
        future.result()
        raise KeyboardInterrupt

    streams.append(name, "a")
    follower = streams.follow(name)
    monkeypatch.setattr(Future, "result", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(follower)
    server.close(name)
    assert [entry.data for entry in follower] == ["a", None]
