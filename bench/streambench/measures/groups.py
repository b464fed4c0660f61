"""Measures of groups, and of the queue that they are compared with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ..contenders import GROUP_NAME, Store
from ..loadgen import Metrics
from ..processes import MB, cpu_seconds, private_memory, sleeps
from ..trials import PAYLOAD_SQL, Trial, under_load
from .calls import time_query
from .sessions import PATIENCE_SECONDS, Session, check, connect, scalar, waiting
from .writing import NEW_STREAMS_PER_SECOND

SIZES_SQL = """
    SELECT sum(pg_table_size(oid))::float8, sum(pg_indexes_size(oid))::float8 FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"""


def worked_off(trial: Trial, watch: Callable[[], Metrics] = dict) -> Metrics:
    """The load generator sees each entry claimed and acknowledged once; the server must agree."""
    metrics = under_load(trial, watch)
    if trial.load.workers:
        left = trial.database.value(
            "SELECT count(*) FROM queue" if trial.contender.store is Store.TABLE
            else f"SELECT lag + missed FROM stream_groups WHERE group_name = '{GROUP_NAME}'")
        check(left == "0", f"{left} entries are unfinished or were missed")
    return metrics


def _worker_pids(session: Session) -> list[int]:
    return [pid for pid, in session.execute(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() "
        "AND application_name = 'loadgen worker'")]


def with_wakeups(trial: Trial) -> Metrics:
    """Count how often the workers' backends sleep, for whatever reason."""
    def count() -> Metrics:
        if not trial.server.is_own or not trial.load.workers:
            return {}
        with connect(trial.database) as session:
            pids = _worker_pids(session)
        before, started = sum(map(sleeps, pids)), time.monotonic()
        time.sleep(trial.window.seconds * 0.8)
        return {"sleeps_per_s": (sum(map(sleeps, pids)) - before) / (time.monotonic() - started)}

    metrics = worked_off(trial, count)
    if "sleeps_per_s" in metrics:
        metrics["sleeps_per_entry"] = metrics["sleeps_per_s"] / metrics["written_per_s"]
    return metrics


def idle_workers(trial: Trial) -> Metrics:
    with waiting(trial.database, [trial.contender.wait_sql] * trial.x) as pids:
        before = sum(map(cpu_seconds, pids))
        time.sleep(trial.window.seconds)
        used = sum(map(cpu_seconds, pids)) - before
    return {"idle_percent": used / trial.window.seconds / trial.x * 100}


def single_claims(trial: Trial) -> Metrics:
    """Append an entry, claim one and acknowledge it, each in a transaction; time the claim."""
    append = f"stream_append('{trial.contender.prefix}hot', {PAYLOAD_SQL})"
    with connect(trial.database) as session:
        view_us = time_query(session, trial.window.seconds / 10,
                             "SELECT * FROM stream_groups", "result.lag >= 0")
        session.execute("CREATE TEMP TABLE seen (stream text, seq bigint, UNIQUE (stream, seq))")
        session.execute(f"SELECT {append}")
        claim_us = time_query(
            session, trial.window.seconds / 2,
            f"SELECT stream, seq, claim, attempt FROM stream_claim('{GROUP_NAME}', 1)",
            "result.attempt = 1",
            "COMMIT; ASSERT stream_ack(result.claim) = 1, 'check failed: not acknowledged once'; "
            f"INSERT INTO seen VALUES (result.stream, result.seq); COMMIT; PERFORM {append}")
    return {"claim_us": claim_us, "view_us": view_us}


def under_an_old_snapshot(trial: Trial) -> Metrics:
    free = worked_off(replace(trial, window=trial.window.prelude(trial.window.seconds / 40)))
    held = worked_off(replace(trial, load=replace(trial.load, hold_snapshot=True)))
    check(held["late_read_per_s"], "no entry was claimed in the last tenth of the time")
    return held | {"free_read_per_s": free["read_per_s"],
                   "slowdown": free["read_per_s"] / held["late_read_per_s"]}


def creating_a_group(trial: Trial) -> Metrics:
    """Work has started with a claim on a stream that the writers beside it leave alone."""
    prefix = trial.contender.prefix

    def create() -> Metrics:
        seen: set[tuple[str, int]] = set()
        with connect(trial.database) as session:
            started = time.monotonic()
            session.execute(f"SELECT stream_create_group('{GROUP_NAME}', '{prefix}')")
            metrics = {"created_ms": (time.monotonic() - started) * 1000}
            while "first_work_ms" not in metrics:
                check(time.monotonic() < started + PATIENCE_SECONDS, "work did not start")
                rows = session.execute(
                    f"SELECT stream, seq, claim FROM stream_claim('{GROUP_NAME}')").fetchall()
                if any(int(row[0].removeprefix(prefix)) >= trial.load.streams for row in rows):
                    metrics["first_work_ms"] = (time.monotonic() - started) * 1000
                if rows:
                    count = len(seen) + scalar(session, f"SELECT stream_ack('{rows[0][2]}')")
                    seen.update((stream, seq) for stream, seq, _ in rows)
                    check(len(seen) == count, "an entry was not acknowledged once")
        return metrics

    try:
        return under_load(trial, create)
    finally:
        trial.database.run(f"SELECT stream_drop_group('{GROUP_NAME}')")


@contextmanager
def frequent_autovacuum(trial: Trial) -> Iterator[None]:
    """At its default of a minute, sizes would take five to level off."""
    trial.server.admin.run("ALTER SYSTEM SET autovacuum_naptime = '1s'; SELECT pg_reload_conf();")
    try:
        yield
    finally:
        trial.server.admin.run("ALTER SYSTEM RESET autovacuum_naptime; SELECT pg_reload_conf();")


def steady_sizes(trial: Trial) -> Metrics:
    """A new stream for each entry.  Compares the peaks of the middle and the last third."""
    def sample() -> Metrics:
        peaks: list[Metrics] = [{}, {}, {}]
        started = time.monotonic()
        with connect(trial.database) as session:
            pids = _worker_pids(session)
            while (third := int((time.monotonic() - started) / trial.window.seconds * 3.1)) < 3:
                tables, indexes = session.execute(SIZES_SQL).fetchall()[0]
                for name, size in (("tables", tables), ("indexes", indexes),
                                   ("memory", max(map(private_memory, pids)))):
                    peaks[third][name] = max(peaks[third].get(name, 0), size)
                time.sleep(trial.window.seconds / 100)
        _, middle, last = peaks
        return ({f"{name}_mb": size / MB for name, size in last.items()}
                | {f"{name}_growth": size / middle[name] for name, size in last.items()})

    streams = max(NEW_STREAMS_PER_SECOND, round(2 * trial.load.rate * trial.window.seconds))
    with frequent_autovacuum(trial):
        return worked_off(replace(trial, load=replace(trial.load, streams=streams)), sample)
