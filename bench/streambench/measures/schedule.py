"""Measures of scheduled entries, and of stream_usage."""

import re
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from ..loadgen import Metrics
from ..processes import cpu_seconds
from ..servers import Database
from ..trials import PAYLOAD_SQL, Trial
from .calls import time_query
from .sessions import Session, await_true, check, connect, scalar

BURST = 100_000


def calls(trial: Trial) -> Metrics:
    """pgbench runs contender.append_sql, since no reader could check entries that are not due."""
    done = subprocess.run(
        ["pgbench", "--no-vacuum", "--protocol=prepared", "--file=-",
         f"--client={trial.load.writers}", f"--time={max(round(trial.window.seconds), 1)}",
         trial.database.conninfo],
        input=f"\\set n random(0, {trial.load.streams - 1})\n"
              f"\\set key random(1, {2 ** 62})\n{trial.contender.append_sql}\n",
        text=True, capture_output=True)
    found = re.search(r"actually processed: (\d+).*^tps = ([\d.]+)", done.stdout, re.M | re.S)
    check(done.returncode == 0 and found, f"pgbench failed: {done.stderr}")
    assert found is not None
    stored = trial.database.value("SELECT (SELECT count(*) FROM stream_scheduled) + sum(last_seq) "
                                  "FROM stream_list()")
    check(stored == found[1], f"{found[1]} calls stored {stored} entries")
    return {"written_per_s": float(found[2])}


def _at_rest(trial: Trial, session: Session) -> Metrics:
    """What the whole server spends while nothing is due, once the last trial's workers are gone."""
    assert trial.server.pid is not None
    await_true(session, "count(*) = 1 FROM pg_stat_activity WHERE backend_type LIKE 'streams %'",
               "the workers to exit", pause=0.1)
    time.sleep(0.1)
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    wal, cpu = scalar(session, position), cpu_seconds(trial.server.pid)
    time.sleep(trial.window.seconds)
    return {"server_percent": (cpu_seconds(trial.server.pid) - cpu) / trial.window.seconds * 100,
            "wal_bytes": float(scalar(session, position) - wal)}


def promptness(trial: Trial, also_at_rest: str) -> Metrics:
    """contender.append_sql writes one entry to "prompt", whose payload is when it is due.

    The cost of rest is measured once a round, before the contender of that name.
    """
    delays: list[float] = []
    with connect(trial.database) as writer, connect(trial.database) as reader:
        metrics = _at_rest(trial, reader) if trial.contender.name == also_at_rest else {}
        writer.execute("SELECT stream_delete('prompt'), stream_create('prompt')")
        until = time.monotonic() + trial.window.seconds
        while time.monotonic() < until:
            # The writer pauses first, so that the reader is asleep by then.
            writer.pgconn.send_query(
                f"SELECT pg_sleep(0.003); {trial.contender.append_sql}".encode())
            (delay,), = reader.execute(
                "SELECT extract(epoch FROM clock_timestamp() - data::timestamptz)::float8 * 1000 "
                "FROM stream_read('prompt', %s, wait => '10 s')", [len(delays)]).fetchall()
            while writer.pgconn.get_result() is not None:
                pass
            check(delay >= 0, f"an entry came {-delay} ms early")
            delays.append(delay)
    return metrics | {"p50_ms": statistics.median(delays), "max_ms": max(delays)}


def _longest_notification(database: Database, listening: Event, over: Event) -> float:
    """Milliseconds from an append to another stream to its notification, at worst."""
    longest = 0.0
    with connect(database) as listener, connect(database) as writer:
        listener.execute("LISTEN other")
        notifications = listener.notifies()
        while not over.wait(0.02):
            started = time.monotonic()
            writer.execute("SELECT stream_append('other', '')")
            next(notifications)
            if listening.is_set():
                longest = max(longest, time.monotonic() - started)
            listening.set()
        notifications.close()
    return longest * 1000


def burst(trial: Trial) -> Metrics:
    """BURST entries for trial.x streams: one stream_append_many, or else all due at one commit."""
    names = f"ARRAY(SELECT 'stream:' || i % {trial.x} FROM generate_series(1, {BURST}) i)"
    is_scheduled = trial.contender.needs == "stream_schedule"
    listening, over = Event(), Event()
    with connect(trial.database) as session, ThreadPoolExecutor() as pool:
        session.execute(f"CREATE TEMP TABLE burst AS SELECT {names} AS names")
        session.execute("BEGIN")
        if is_scheduled:
            session.execute(f"SELECT count(stream_schedule(name, {PAYLOAD_SQL}, now())) "
                            "FROM burst, unnest(names) name")
            session.execute("SELECT stream_schedule('last', '', clock_timestamp())")
        else:
            session.execute("SELECT stream_append('last', '')")
        notified = pool.submit(_longest_notification, trial.database, listening, over)
        try:
            check(listening.wait(10), "no notification came")
            trial.database.run("SELECT stream_create('quiet', idle_timeout => '50 ms')")
            started = time.monotonic()
            if not is_scheduled:
                session.execute("SELECT count(*) FROM burst, stream_append_many(names, "
                                f"array_fill({PAYLOAD_SQL}, ARRAY[{BURST}]))")
            session.execute("COMMIT")
            session.execute("CALL stream_wait('{last}', timeout => '2 min')")
            seconds = time.monotonic() - started
        finally:
            over.set()

        total = scalar(session, "SELECT sum(last_seq) FROM stream_list('stream:')")
        check(total == BURST, f"{total} entries were appended")
        await_true(session, "end_status IS NOT NULL FROM stream_info('quiet')", "retention")
        closed = scalar(session, "SELECT extract(epoch FROM r.created_at - i.created_at)::float8 "
                                 "FROM stream_read('quiet') r, stream_info('quiet') i")
        return {"written_per_s": BURST / seconds, "other_ms": notified.result(), "closed_s": closed}


def usage_page(trial: Trial) -> Metrics:
    """The streams under "page/" have 5 entries each, and a consumer that is behind."""
    with connect(trial.database) as session:
        return {"call_us": time_query(
            session, trial.window.seconds / 2,
            "SELECT sum(entries) n, count(*) FILTER (WHERE held_by = '{slow}') held "
            "FROM stream_usage('page/')", "result.n = 5000 AND result.held = 1000")}
