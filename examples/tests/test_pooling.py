"""Runs pooling/pgbouncer.ini, moved to a Unix socket, and pooling/worker.py."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from support import EXAMPLES, eventually, query, running

WAIT = "CALL stream_wait(ARRAY[%s])"


@pytest.fixture
def app_waits(app):
    return app.replace("dbname=app", "dbname=app_waits")


def test_more_writers_than_server_connections(app, stream):
    def write(writer):
        with psycopg.connect(app, autocommit=True, prepare_threshold=None) as conn:
            sql = "SELECT stream_append(%s, %s), pg_backend_pid()"
            return [conn.execute(sql, [stream, writer]).fetchone() for _ in range(20)]

    writers = list("abcdefghijkl")
    with ThreadPoolExecutor(len(writers)) as pool:
        results = dict(zip(writers, pool.map(write, writers)))
    written = sorted((seq, w) for w in writers for seq, _ in results[w])
    assert query(app, "SELECT seq, data FROM stream_read(%s)", stream) == written
    assert len({pid for w in writers for _, pid in results[w]}) <= 5


def test_waits_hold_no_snapshot_and_starve_no_writer(server, app, app_waits, stream):
    with ThreadPoolExecutor(8) as pool:
        waits = [pool.submit(query, app_waits, WAIT, stream) for _ in range(8)]
        server.expect_waits_without_snapshot(8)
        query(app, "SELECT stream_append(%s, 'wake up')", stream)
        assert [wait.result() for wait in waits] == [[([stream],)]] * 8


def test_a_feed_is_followed_and_consumed_through_the_pool(server, app, app_waits):
    query(app, "SELECT stream_create_feed('pooled/')")
    wait = "CALL stream_wait_feed('{pooled/1/}', consumer => 'model')"
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(query, app_waits, wait) for _ in range(4)]
        server.expect_waits_without_snapshot(4)
        query(app, "SELECT stream_append('pooled/1/a', 'wake up')")
        assert [wait.result() for wait in waits] == [[(["pooled/1/"],)]] * 4

    claim = "stream_claim_feed('model', 'pooled/1/')"
    assert query(app, f"SELECT data FROM {claim}") == [("wake up",)]
    query(app, f"SELECT stream_seek_feed('model', 'pooled/1/', feed_seq) FROM {claim}")
    assert query(app, f"SELECT data FROM {claim}") == []


def test_workers_handle_each_entry_once_though_one_dies(server, app, app_waits):
    server.rows("CREATE TABLE shipments (seq bigint, item text)")
    items = [f"item {n}" for n in range(1, 301)]
    command = [sys.executable, EXAMPLES / "pooling/worker.py", app_waits]
    inserting = "SELECT 1 FROM pg_locks WHERE relation = 'shipments'::regclass"
    with ExitStack() as stack:
        with psycopg.connect(server.conninfo) as blocker, running(*command):
            blocker.execute("LOCK shipments")
            query(app, "SELECT stream_append_batch('orders', %s)", items[:50])
            eventually(lambda: server.rows(f"{inserting} AND NOT granted"))
        # That worker was killed holding a batch.
        for _ in range(2):
            stack.enter_context(running(*command))
        for item in items[50:]:
            query(app, "SELECT stream_append('orders', %s)", item)
        lag = "SELECT lag FROM stream_consumers WHERE consumer = 'shipping'"
        eventually(lambda: server.rows(lag) == [(0,)])
        server.expect_waits_without_snapshot(2)
    shipped = server.rows("SELECT seq, item FROM shipments ORDER BY seq")
    assert shipped == list(enumerate(items, 1))
