"""Measures of running a group."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..contenders import GROUP_NAME
from ..loadgen import Metrics
from ..processes import MB, cpu_seconds, private_memory
from ..trials import PAYLOAD_SQL, Trial
from .calls import time_query
from .sessions import Session, check, connect, scalar, waiting

GROUP = f"'{GROUP_NAME}'"
WORK = f"SELECT stream, stream_ack(claim) FROM stream_claim({GROUP}, 1)"


def _milliseconds(session: Session, statement: str) -> float:
    started = time.monotonic()
    session.execute(statement)
    return (time.monotonic() - started) * 1000


def _until_work(session: Session, first: str) -> float:
    """Milliseconds until a claim returns an entry, from the start of the statement before it."""
    started = time.monotonic()
    session.execute(first)
    check(session.execute(WORK).fetchall(), "a claim found no work")
    return (time.monotonic() - started) * 1000


def status_and_reset(trial: Trial) -> Metrics:
    """The group has trial.x ready streams, and the group "page" has 1,000.

    The last claim finds nothing, which it knows once the backfill has been through every stream.
    """
    prefix = trial.contender.prefix
    with connect(trial.database) as session:
        metrics = {
            metric: time_query(session, trial.window.seconds / 2,
                               f"SELECT count(*) n FROM stream_group_status({group})",
                               "result.n = 1000")
            for metric, group in (("page_us", "'page'"), ("backlog_page_us", GROUP))}

        replay = f"SELECT stream_reset_group({GROUP}, '-infinity')"
        metrics["first_work_ms"] = _until_work(session, replay)
        metrics["reset_ms"] = _milliseconds(session, replay)
        metrics["skipped_work_ms"] = _until_work(
            session, f"SELECT stream_reset_group({GROUP}, now()); COMMIT; "
                     f"SELECT stream_append('{prefix}{trial.x - 1}', {PAYLOAD_SQL})")
        moment = scalar(session, "SELECT clock_timestamp()")
        session.execute(f"SELECT stream_append('{prefix}{trial.x - 1}', {PAYLOAD_SQL})")
        metrics["recent_work_ms"] = _until_work(
            session, f"SELECT stream_reset_group({GROUP}, '{moment}')")
        metrics["backfill_ms"] = _milliseconds(session, WORK)
        session.execute(f"SELECT stream_drop_group({GROUP})")
    return metrics


def _bury(session: Session, prefix: str, letters: int) -> None:
    session.execute(f"SELECT stream_configure_group({GROUP}, 1, 'dead')")
    session.execute(
        f"SELECT count(stream_append_batch('{prefix}' || i, "
        f"array_fill({PAYLOAD_SQL}, ARRAY[{letters // 1000}]))) FROM generate_series(1, 1000) i")
    while scalar(session, f"SELECT count(stream_fail(claim, stream, seq, 'no')) "
                          f"FROM stream_claim({GROUP}, 1)"):
        session.execute(f"""
            DO $$ BEGIN
                FOR i IN 1 .. 100 LOOP
                    PERFORM stream_fail(claim, stream, seq, 'no') FROM stream_claim({GROUP}, 1);
                END LOOP;
            END $$""")


def redriving(trial: Trial) -> Metrics:
    """trial.x letters are redriven in one call.  The stream "other" always has work."""
    other = f"{trial.contender.prefix}other"
    with connect(trial.database) as worker, connect(trial.database) as operator, \
            ThreadPoolExecutor() as pool:
        worker.execute("SET synchronous_commit = off")
        _bury(worker, trial.contender.prefix, trial.x)
        worker.execute("RESET synchronous_commit")
        trial.database.run_file("vacuum.sql")
        pid = operator.info.backend_pid
        memory, slowest = 0, 0.0

        started = time.monotonic()
        redriven = pool.submit(lambda: (scalar(operator, f"SELECT stream_redrive({GROUP})"),
                                        time.monotonic() - started))
        while not redriven.done():
            memory = max(memory, private_memory(pid))
            worker.execute(f"SELECT stream_append('{other}', {PAYLOAD_SQL})")
            slowest = max(slowest, _milliseconds(worker, WORK))
            time.sleep(0.01)
        count, seconds = redriven.result()
        check(count == trial.x, f"{count} letters were redriven")

        worker.execute(f"SELECT stream_append_batch('{other}', array_fill(''::text, '{{100}}'))")
        streams = [scalar(worker, WORK) for _ in range(200)]
        worker.execute("SET synchronous_commit = off")
        claim_us = time_query(worker, min(trial.window.seconds, 0.5),
                              f"SELECT stream_ack(claim) n FROM stream_claim({GROUP}, 1)",
                              "result.n = 1")
    return {"call_us": seconds / trial.x * 1e6, "claim_us": claim_us, "memory_mb": memory / MB,
            "other_ms": slowest, "other_share": streams.count(other) / len(streams)}


def paused_waiters(trial: Trial) -> Metrics:
    """The waiters' CPU is measured beside appends, and the WAL beside claims."""
    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    seconds = trial.window.seconds
    with connect(trial.database) as session:
        session.execute(f"SELECT stream_pause_group({GROUP})")
        with waiting(trial.database, [f"CALL stream_wait_group({GROUP}, '1 h')"] * trial.x) as pids:
            before, started = sum(map(cpu_seconds, pids)), time.monotonic()
            while time.monotonic() < started + seconds:
                session.execute(f"SELECT stream_append('{trial.contender.prefix}0', '')")
                time.sleep(0.005)
            used = (sum(map(cpu_seconds, pids)) - before) / (time.monotonic() - started)

            # Of several turns, the quietest has none of the server's own periodic records.
            written = []
            for _ in range(4):
                wal = scalar(session, position)
                check(not session.execute(WORK).fetchall(), "a paused group handed out work")
                time.sleep(seconds / 3)
                written.append(float(scalar(session, position) - wal))
    return {"idle_percent": used / trial.x * 100, "wal_bytes": min(written)}
