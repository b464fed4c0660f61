"""Loads sharding/router.sql in front of two servers."""

import hashlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import psycopg
import pytest
from psycopg.types.json import Json, Jsonb
from support import DEADLINE, EXAMPLES, Server, eventually, output_of, query, running

SIGNATURES = """
    SELECT proname, pg_get_function_arguments(oid) FROM pg_proc
    WHERE proname LIKE 'stream\\_%' AND proname <> 'stream_shard'
"""


@pytest.fixture(scope="module")
def shards(server):
    if not server.rows("SELECT 1 FROM pg_available_extensions WHERE name = 'plproxy'"):
        pytest.skip("PL/Proxy is not installed for this server")
    with Server("shard0") as first, Server("shard1") as second:
        for shard in (first, second):
            shard.rows("CREATE EXTENSION streams")
        yield [first, second]


@pytest.fixture(scope="module")
def router(server, shards):
    server.rows("CREATE DATABASE router")
    router = Server("main")
    router.conninfo = router.conninfo.replace("dbname=postgres", "dbname=router")
    variables = [f"-vshard{n}={shard.conninfo}" for n, shard in enumerate(shards)]
    script = EXAMPLES / "sharding/router.sql"
    output_of("psql", "-Xq", *variables, "-f", script, router.conninfo)
    return router


def shard_of(stream):
    return hashlib.sha256(stream.encode()).digest()[-1] % 2


def name_on(shard, prefix):
    names = (f"{prefix}:{n}" for n in itertools.count())
    return next(name for name in names if shard_of(name) == shard)


def test_router_functions_take_the_same_arguments(router, shards):
    routed = set(router.rows(SIGNATURES))
    assert routed and routed <= set(shards[0].rows(SIGNATURES))


def test_each_stream_lives_on_one_shard(router, shards, stream):
    names = [f"{stream}:é{n}" for n in range(40)]
    router.rows("SELECT stream_append(n, n) FROM unnest(%s::text[]) n", names)
    listing = "SELECT stream FROM stream_list(%s)"
    for number, shard in enumerate(shards):
        stored = {name for name, in shard.rows(listing, stream)}
        assert stored and stored == {n for n in names if shard_of(n) == number}
    assert sorted(router.rows(listing, stream)) == sorted((n,) for n in names)
    for name in names[:4]:
        assert router.value("SELECT data FROM stream_read(%s)", name) == name


def test_every_payload_type(router, stream):
    payloads = ["text", Json([1]), Jsonb([2]), b"\0\xff"]
    for data in payloads:
        router.rows("SELECT stream_append(%s, %s)", stream, data)
    for data in payloads:
        router.append(stream, data)
    expected = [("text", None), ("[1]", None), ("[2]", None), (None, b"\0\xff")]
    read = "SELECT data, bytes FROM stream_read(%s)"
    assert router.rows(read, stream) == expected * 2


def test_lifecycle_and_error_codes(router, stream):
    def call(sql):
        try:
            return router.value(f"SELECT {sql}", stream)
        except psycopg.Error as error:
            return error.sqlstate

    assert call("stream_create(%s, ttl => '1 day')") is True
    assert call("stream_configure(%s, metadata => '{\"a\": 1}')") == ""
    assert call("metadata FROM stream_info(%s)") == {"a": 1}
    assert call("stream_touch(%s)") == ""
    assert call("stream_channel(%s)") == stream
    assert [call("stream_append(%s, 'a', key => 'k')") for _ in range(2)] == [1, 1]
    assert call("stream_append(%s, 'b', expected_seq => 0)") == "ST002"
    assert call("stream_append(NULL, %s)") == "22004"
    assert call("stream_close(%s)") == 2
    assert call("stream_append(%s, 'c')") == "ST001"
    assert call("stream_trim(%s, 2)") == 1
    assert call("seq FROM stream_read(%s, after => 0)") == "ST003"
    assert call("stream_delete(%s)") is True


def test_waiting_read_through_the_router(router, shards, stream):
    with ThreadPoolExecutor() as pool:
        read = "SELECT data FROM stream_read(%s, wait => '30 s')"
        result = pool.submit(query, router.conninfo, read, stream)
        eventually(lambda: shards[shard_of(stream)].waiting_in("stream_read"))
        router.append(stream, "wake up")
        assert result.result() == [("wake up",)]


def test_listeners_go_to_the_shard(router, shards, stream, monkeypatch):
    monkeypatch.setenv("PGPORT", str(shards[shard_of(stream)].port))
    with psycopg.connect(autocommit=True) as listener:
        payloads = []
        listener.add_notify_handler(lambda notify: payloads.append(notify.payload))
        listener.execute(f'LISTEN "{stream}"')
        router.append(stream, "routed")
        eventually(lambda: listener.execute("SELECT") and payloads)
    assert payloads[0] == stream
    with running("node", EXAMPLES / "tail/tail.mjs", stream, stdout=PIPE) as tail:
        router.close(stream)
        assert tail.communicate(timeout=DEADLINE)[0] == "routed [done]\n"


def test_rollback_on_the_router_does_not_undo_an_append(router, stream):
    with psycopg.connect(router.conninfo) as conn:
        conn.execute("SELECT stream_append(%s, 'stays')", [stream])
        conn.rollback()
    assert router.value("SELECT data FROM stream_read(%s)", stream) == "stays"


def test_one_shard_serves_while_the_other_is_down(router, shards, stream):
    shards[0].crash()
    try:
        assert router.value("SELECT stream_append(%s, 'x')", name_on(1, stream)) == 1
        with pytest.raises(psycopg.Error, match="PQconnect"):
            router.append(name_on(0, stream), "x")
    finally:
        shards[0].start()
    assert router.value("SELECT stream_append(%s, 'x')", name_on(0, stream)) == 1
