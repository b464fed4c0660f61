"""Measures of pg_streams serve."""

import random
import selectors
import socket
import statistics
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace

from .. import loadgen
from ..contenders import Contender, Store
from ..gateways import Gateway, pg_streams, reference_server
from ..loadgen import Metrics
from ..processes import MB, cpu_seconds, private_memory
from ..servers import flush_delay, fresh_redis
from ..trials import Trial, under_load
from . import clients
from .sessions import check, connect, scalar

POSTS = Contender("pg_streams", Store.EXTENSION, shares_commit=True, needs="stream_write")
PRODUCER_POSTS = replace(POSTS, name="pg_streams, producer headers", keys="counted")
REDIS_OVER_TCP = Contender("Redis Streams over TCP", Store.REDIS, shares_commit=True)
REFERENCE = Contender("reference server", Store.TABLE)
NODE_SSE = Contender("Node package's sse", Store.EXTENSION)

WAKE_UPS = 10
CONNECTIONS_SQL = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_streams'"

SOAK_STREAMS = 50
SOAK_READERS = 400
SOAK_STEP_SECONDS = 0.025


def _to_gateway(trial: Trial, gateway: Gateway) -> list[str]:
    return [*loadgen.arguments(trial.database, trial.contender, trial.load, trial.window),
            f"--http={gateway.port}", f"--token={gateway.token}"]


def _post_to_reference(trial: Trial) -> Metrics:
    """Its entries are not in the database, so they are only counted."""
    paths = [f"/v1/stream/{trial.contender.prefix}{i}" for i in range(trial.load.streams)]
    with reference_server() as gateway:
        with closing(gateway.connect()) as connection:
            for path in paths:
                gateway.request(connection, "PUT", path)
        with flush_delay(trial.disk.delay_us):
            metrics = loadgen.run([*_to_gateway(trial, gateway), "--no-read-back"],
                                  gateway.pid, dict)
        with closing(gateway.connect()) as connection:
            stored = sum(len(gateway.request(connection, "GET", path)) for path in paths)
    check(stored == metrics["checked"] * trial.load.payload, "the reference server lost entries")
    return metrics


def posts(trial: Trial) -> Metrics:
    """For pg_streams, cpu_us is the database's, and gateway_cpu_us its own, with the warm-up."""
    if trial.contender == REFERENCE:
        return _post_to_reference(trial)
    if trial.contender == REDIS_OVER_TCP:
        with fresh_redis(over_tcp=True) as redis, flush_delay(trial.disk.delay_us):
            return loadgen.run(loadgen.arguments(redis, trial.contender, trial.load, trial.window),
                               redis.pid, dict)
    if trial.contender.append_sql:
        return under_load(trial)
    with pg_streams(trial.database) as gateway, flush_delay(trial.disk.delay_us):
        before = cpu_seconds(gateway.pid)
        metrics = loadgen.run(_to_gateway(trial, gateway), trial.server.pid, dict)
        return metrics | {
            "gateway_cpu_us": (cpu_seconds(gateway.pid) - before) / metrics["checked"] * 1e6,
            "per_commit": metrics["checked"] / gateway.metric("database_writes_total")}


def answers(trial: Trial) -> Metrics:
    """The Node package produces for both contenders, and the same program reads."""
    if trial.contender.name.startswith(clients.NODE):
        return clients.answers(trial)
    with pg_streams(trial.database) as gateway:
        return clients.answers(replace(trial, contender=NODE_SSE),
                               f"--port={gateway.port}", f"--token={gateway.token}")


def _open_reader(gateway: Gateway, path: str) -> socket.socket:
    reader = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    reader.sendall(f"GET {path}&token={gateway.token} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return reader


def _await_all(selector: selectors.BaseSelector, count: int, mark: bytes) -> None:
    while count > 0:
        ready = selector.select(60)
        check(ready, f"{count} readers never got {mark.decode()}")
        for key, _ in ready:
            received = key.data.recv(4096)
            check(received, "a reader was cut off")
            count -= received.count(mark)


def fan_out(trial: Trial) -> Metrics:
    """trial.x readers follow one stream.  The time includes this process's own reading."""
    with ExitStack() as stack:
        gateway = stack.enter_context(pg_streams(trial.database))
        session = stack.enter_context(connect(trial.database))
        selector = stack.enter_context(selectors.DefaultSelector())
        session.execute("SELECT stream_create('news')")
        memory = private_memory(gateway.pid)
        for _ in range(trial.x):
            reader = stack.enter_context(_open_reader(gateway, "/v1/events?stream=news"))
            selector.register(reader, selectors.EVENT_READ, reader)
        _await_all(selector, trial.x, b"event: start")

        times, reads = [], 0
        for wake_up in range(WAKE_UPS + 1):
            started = time.monotonic()
            session.execute("SELECT stream_append('news', %s)", [f"<{wake_up}>".ljust(64)])
            _await_all(selector, trial.x, f"<{wake_up}>".encode())
            times.append((time.monotonic() - started) * 1000)
            reads = reads or gateway.metric("database_reads_total")
        metrics = {"all_served_ms": statistics.median(times[1:]),
                   "reads_per_wake_up": (gateway.metric("database_reads_total") - reads) / WAKE_UPS,
                   "reader_kb": (private_memory(gateway.pid) - memory) / trial.x / 1000,
                   "connections": scalar(session, CONNECTIONS_SQL)}
    return metrics


def soak(trial: Trial) -> Metrics:
    """Streams come and go, and so do readers of every kind, of which most never read."""
    trial.database.run("SELECT stream_create_feed('soak/', keep => '10 s')")
    choose = random.Random(trial.window.seed).choice
    peaks, steps = [0] * 3, round(trial.window.seconds / SOAK_STEP_SECONDS)
    readers: deque[socket.socket] = deque()
    with pg_streams(trial.database, "--long-poll-timeout=2 s") as gateway, \
            closing(gateway.connect()) as writer:
        started = time.monotonic()
        for step in range(steps):
            # Each second one stream is new, and one is left to expire.
            number = step // 40 + step % SOAK_STREAMS
            name, prefix = f"soak/{number}/s", f"soak/{number}/"
            path = f"/v1/stream/{name}"
            gateway.request(writer, "PUT", path, headers={"Stream-TTL": "5"})
            gateway.request(writer, "POST", path, "x" * choose((64, 64, 5000)), {
                "Producer-Id": "soak", "Producer-Epoch": str(step), "Producer-Seq": "0"})
            gateway.request(writer, "GET", f"{path}?offset=bad", expected=[400])
            for _ in range(2):
                readers.append(_open_reader(gateway, choose((
                    f"{path}?offset=-1", f"{path}?offset=now&live=long-poll",
                    f"{path}?offset=-1&live=sse", f"/v1/events?stream={name}",
                    f"/v1/events?prefix={prefix}", f"/v1/events?stream={name}/missing"))))
            while len(readers) > SOAK_READERS:
                readers.popleft().close()
            third = step * 3 // steps
            peaks[third] = max(peaks[third], private_memory(gateway.pid))
            time.sleep(max(0, started + step * SOAK_STEP_SECONDS - time.monotonic()))
        for reader in readers:
            reader.close()
        time.sleep(1)
        check(gateway.metric("readers") == 0, "readers were left over")
    return {"memory_growth": peaks[2] / peaks[1], "first_mb": peaks[1] / MB,
            "last_mb": peaks[2] / MB, "delivered": 2 * steps}
