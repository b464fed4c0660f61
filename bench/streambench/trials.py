"""What a scenario is made of, and the ways to measure one of its cases."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from . import loadgen
from .contenders import Contender, Store
from .loadgen import Load, Metrics, Window
from .processes import BenchError, cpu_seconds
from .results import FAST, Disk
from .servers import Database, Postgres, flush_delay, fresh_redis

PAYLOAD_SQL = "repeat('x', 64)"


@dataclass(frozen=True)
class Trial:
    """One case in one round, with its database made ready."""

    server: Postgres
    database: Database
    contender: Contender
    load: Load
    disk: Disk
    window: Window


def under_load(trial: Trial, watch: Callable[[], Metrics] = dict) -> Metrics:
    what = (trial.contender, trial.load, trial.window)
    if trial.contender.store is Store.REDIS:
        with fresh_redis() as redis, flush_delay(trial.disk.delay_us):
            return loadgen.run(loadgen.arguments(redis, *what), redis.pid, watch)
    with flush_delay(trial.disk.delay_us):
        return loadgen.run(loadgen.arguments(trial.database, *what), trial.server.pid, watch)


@dataclass(frozen=True)
class Case:
    contender: Contender
    load: Load
    x: int = 0
    # SQL that fills a database of the case's own, once for all rounds.  Without it the
    # case starts each round in an empty database.
    fixture: str = ""


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    cases: tuple[Case, ...]
    # Metrics to tabulate.  Ratios and plots are of the first.
    columns: tuple[str, ...]
    disks: tuple[Disk, ...] = (FAST,)
    x_label: str = ""
    measure: Callable[[Trial], Metrics] = under_load
    # Multiplies --seconds, where one second holds too few events.
    stretch: int = 1
    rounds: int = 3


def with_wait_events(trial: Trial) -> Metrics:
    def sample() -> Metrics:
        rows = trial.database.run_file("sample_waits.sql", seconds=trial.window.seconds * 0.9)
        total = sum(int(count) for _, count in rows)
        shares = {f"wait:{event}": int(count) / total for event, count in rows}
        # The only object that these writers ever lock is the NOTIFY lock.
        return shares | {"notify_lock_percent": shares.get("wait:Lock/object", 0) * 100,
                         "spin_delay_per_mille": shares.get("wait:Timeout/SpinDelay", 0) * 1000,
                         "wait_samples": total}

    return under_load(trial, sample)


def bytes_on_disk(trial: Trial) -> Metrics:
    """Append singly to streams picked at random, as that decides how full the index gets."""
    entries = 400_000
    stream = f"floor(random() * {trial.load.streams})::bigint"
    if trial.contender.store is Store.EXTENSION:
        append = f"SELECT count(stream_append('stream:' || {stream}, {PAYLOAD_SQL}))"
        table, catalog = "stream_entries", "pg_total_relation_size('stream_catalog')"
    else:
        append = f"INSERT INTO entries (stream_id, data) SELECT {stream}, {PAYLOAD_SQL}"
        table, catalog = "entries", "0"
    trial.database.run(f"SELECT setseed(0); {append} FROM generate_series(1, {entries});")
    count, total, index = map(int, trial.database.run(
        f"SELECT count(*), pg_total_relation_size('{table}') + {catalog}, "
        f"pg_indexes_size('{table}') FROM {table}")[0])
    if count != entries:
        raise BenchError(f"check failed: {count} of {entries} entries were stored")
    return {"overhead_bytes": total / count - trial.load.payload, "index_bytes": index / count}


def expiring_streams(trial: Trial) -> Metrics:
    """Let load.streams new streams fall due at once, and time the worker's sweep."""
    database, pid = trial.database, trial.server.pid
    last_idle = database.value("SELECT coalesce(max(id), 0) FROM stream_catalog")
    each = f"FROM generate_series(1, {trial.load.streams}) i"
    database.run(f"SELECT count(stream_append_batch('due:' || i, "
                 f"array_fill({PAYLOAD_SQL}, ARRAY[{trial.load.batch}]))) {each}")
    database.run_file("settle.sql")
    database.run(f"SELECT count(stream_configure('due:' || i, ttl => '1 ms')) {each}")

    started, cpu_before = time.monotonic(), cpu_seconds(pid) if pid else 0
    database.run(f"""
        SET statement_timeout = '2 min';
        DO $$ BEGIN
            WHILE (SELECT max(id) FROM stream_catalog) > {last_idle} LOOP
                COMMIT;
                PERFORM pg_sleep(0.1);
            END LOOP;
        END $$""")
    metrics = {"sweep_s": time.monotonic() - started}
    if pid:
        metrics["sweep_cpu_us"] = (cpu_seconds(pid) - cpu_before) / trial.load.streams * 1e6
    left = database.value(f"SELECT count(*) FROM stream_entries WHERE stream_id > {last_idle}")
    if left != "0":
        raise BenchError(f"check failed: {left} entries outlived their streams")
    return metrics


def with_trimming_delay(trial: Trial) -> Metrics:
    interval = float(trial.database.value(
        "SELECT extract(epoch FROM current_setting('streams.maintenance_interval')::interval)"))

    def sample() -> Metrics:
        until = time.monotonic() + trial.window.seconds - 0.3
        overdue = 0.0
        while time.monotonic() < until:
            time.sleep(0.2)
            overdue = max(overdue, float(trial.database.run_file("overdue.sql")[0][0]))
        return {"overdue_s": overdue, "overdue_intervals": overdue / interval}

    metrics = under_load(trial, sample)
    kept = int(trial.database.value("SELECT count(*) FROM stream_entries"))
    return metrics | {"trimmed_percent": 100 - kept / metrics["checked"] * 100}
