"""Runs pooling/pgbouncer.ini, moved to a Unix socket, and pooling/worker.py."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest
from support import AS_SERVER_USER, EXAMPLES, WORK, eventually, query, running

PORT = 6432
APP = f"host={WORK} port={PORT} dbname=app user=postgres password=example"
APP_WAITS = APP.replace("dbname=app", "dbname=app_waits")
WAITING_READ = "SELECT data FROM stream_read(%s, wait => '30 s')"


@pytest.fixture(scope="module", autouse=True)
def pgbouncer(server):
    config = (EXAMPLES / "pooling/pgbouncer.ini").read_text()
    target = f"host={WORK} port={server.port} dbname=postgres"
    config = config.replace("host=127.0.0.1 port=5432 dbname=app", target)
    config = config.replace("listen_addr = 127.0.0.1", f"unix_socket_dir = {WORK}")
    assert "127.0.0.1" not in config
    (WORK / "pgbouncer.ini").write_text(config)
    (WORK / "userlist.txt").write_text('"postgres" "example"\n')
    with running(*AS_SERVER_USER, "pgbouncer", "-q", "pgbouncer.ini", cwd=WORK):
        eventually(lambda: psycopg.pq.PGconn.ping(APP.encode()) == psycopg.pq.Ping.OK)
        yield


def test_more_writers_than_server_connections(stream):
    def write(writer):
        with psycopg.connect(APP, autocommit=True, prepare_threshold=None) as conn:
            sql = "SELECT stream_append(%s, %s), pg_backend_pid()"
            return [conn.execute(sql, [stream, writer]).fetchone() for _ in range(20)]

    writers = list("abcdefghijkl")
    with ThreadPoolExecutor(len(writers)) as pool:
        results = dict(zip(writers, pool.map(write, writers)))
    written = sorted((seq, w) for w in writers for seq, _ in results[w])
    assert query(APP, "SELECT seq, data FROM stream_read(%s)", stream) == written
    assert len({pid for w in writers for _, pid in results[w]}) <= 5


def test_waiting_reads_are_woken_and_do_not_starve_writers(server, stream):
    with ThreadPoolExecutor(8) as pool:
        reads = [pool.submit(query, APP_WAITS, WAITING_READ, stream) for _ in range(8)]
        eventually(lambda: len(server.waiting_in("stream_read")) == 8)
        query(APP, "SELECT stream_append(%s, 'wake up')", stream)
        assert [read.result() for read in reads] == [[("wake up",)]] * 8


def test_workers_handle_each_entry_once_though_one_dies(server):
    server.rows("CREATE TABLE shipments (seq bigint, item text)")
    items = [f"item {n}" for n in range(1, 301)]
    command = [sys.executable, EXAMPLES / "pooling/worker.py", APP_WAITS]
    inserting = "SELECT 1 FROM pg_locks WHERE relation = 'shipments'::regclass"
    with ExitStack() as stack:
        with psycopg.connect(server.conninfo) as blocker, running(*command):
            blocker.execute("LOCK shipments")
            query(APP, "SELECT stream_append_batch('orders', %s)", items[:50])
            eventually(lambda: server.rows(f"{inserting} AND NOT granted"))
        # That worker was killed holding a batch.
        for _ in range(2):
            stack.enter_context(running(*command))
        for item in items[50:]:
            query(APP, "SELECT stream_append('orders', %s)", item)
        lag = "SELECT lag FROM stream_consumers WHERE consumer = 'shipping'"
        eventually(lambda: server.rows(lag) == [(0,)])
    shipped = server.rows("SELECT seq, item FROM shipments ORDER BY seq")
    assert shipped == list(enumerate(items, 1))
