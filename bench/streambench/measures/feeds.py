"""Measures of feeds."""

import time
from concurrent.futures import ThreadPoolExecutor

from ..loadgen import Metrics
from ..processes import MB
from ..trials import PAYLOAD_SQL, Trial, under_load
from .calls import time_query
from .groups import frequent_autovacuum
from .sessions import check, connect, scalar

PART_ENTRIES = 100

_SIZES_SQL = """SELECT sum(pg_table_size(name))::bigint, sum(pg_indexes_size(name))::bigint
    FROM unnest('{stream_feed_catalog, stream_feed_links}'::regclass[]) name"""


def reading_a_part(trial: Trial) -> Metrics:
    """The part "stream:mine/" has PART_ENTRIES entries."""
    seconds = trial.window.seconds / 5
    with connect(trial.database) as session:
        head = scalar(session, "SELECT max(feed_seq) FROM stream_feed_links")
        return {
            "feed_read_us": time_query(
                session, seconds, "SELECT count(*) n FROM stream_read_feed('stream:mine/')",
                f"result.n = {PART_ENTRIES}"),
            "feed_head_us": time_query(
                session, seconds, "SELECT stream_feed_head('stream:mine/') n",
                f"result.n = {head}"),
        }


def catching_up(trial: Trial) -> Metrics:
    """Page through trial.x entries with contender.append_sql, which returns the cursor first."""
    with connect(trial.database) as session:
        session.pgconn.prepare(b"page", trial.contender.append_sql.encode())
        entries, started = 0, time.monotonic()
        while time.monotonic() - started < trial.window.seconds / 2:
            cursor, count = b"0", 0
            while rows := (page := session.pgconn.exec_prepared(b"page", [cursor])).ntuples:
                cursor, count = page.get_value(rows - 1, 0) or b"", count + rows
            check(count == trial.x, f"{count} of {trial.x} entries were read")
            entries += count
        return {"read_per_s": entries / (time.monotonic() - started)}


def creating(trial: Trial) -> Metrics:
    """Create a feed over the streams that are being written, and follow it from its head."""
    prefix = trial.contender.prefix

    def create() -> Metrics:
        with connect(trial.database) as session:
            started = time.monotonic()
            check(scalar(session, f"SELECT stream_create_feed('{prefix}')"), "there was a feed")
            head = scalar(session, f"SELECT stream_feed_head('{prefix}')")
            while not scalar(session, f"SELECT count(*) FROM stream_read_feed('{prefix}', {head})"):
                check(time.monotonic() - started < 60, "no new entry could be read")
            followed = time.monotonic() - started
            time.sleep(max(trial.window.seconds * 0.9 - followed, 0))
            numbered = scalar(session, """
                SELECT coalesce(max(feed_seq - start_seq), 0) FROM stream_feed_catalog,
                LATERAL (SELECT max(feed_seq) feed_seq FROM stream_feed_links
                         WHERE feed_id = id AND feed_seq <= history_end) l""")
            return {"followed_ms": followed * 1000,
                    "numbered_per_s": numbered / (time.monotonic() - started)}

    try:
        return under_load(trial, create)
    finally:
        trial.database.run(f"SELECT stream_drop_feed('{prefix}')")


def bytes_added(trial: Trial) -> Metrics:
    """Append singly to streams picked at random, as that decides how full an index gets."""
    entries = 200_000
    name = (f"'{trial.contender.prefix}' || floor(random() * {trial.load.streams}) "
            f"|| '{trial.contender.suffix}'")
    trial.database.run(f"SELECT setseed(0); SELECT count(stream_append({name}, {PAYLOAD_SQL})) "
                       f"FROM generate_series(1, {entries});")
    check(int(trial.database.value("SELECT count(*) FROM stream_feed_links")) == entries,
          "not every entry has one link")
    tables, indexes = map(int, trial.database.run(_SIZES_SQL)[0])
    return {"feed_bytes": (tables + indexes) / entries, "index_bytes": indexes / entries}


def steady_sizes(trial: Trial) -> Metrics:
    """A new stream for each entry.  Compares the peaks of the middle and the last third."""
    total = round(trial.load.rate * trial.window.seconds / 10) * 10
    name = f"'{trial.contender.prefix}' || n || '{trial.contender.suffix}'"
    peaks: list[Metrics] = [{}, {}, {}]
    with (frequent_autovacuum(trial), ThreadPoolExecutor() as pool,
          connect(trial.database) as session):
        started = time.monotonic()
        writer = pool.submit(trial.database.run, f"""
            DO $$ DECLARE
                began timestamptz := clock_timestamp();
            BEGIN
                FOR i IN 1..{total} BY 10 LOOP
                    PERFORM pg_sleep_until(began + i * interval '1 s' / {trial.load.rate});
                    PERFORM stream_append({name}, {PAYLOAD_SQL}) FROM generate_series(i, i + 9) n;
                    COMMIT;
                END LOOP;
            END $$""")
        while (third := int((time.monotonic() - started) / trial.window.seconds * 3)) < 3:
            for kind, size in zip(("tables", "indexes"), session.execute(_SIZES_SQL).fetchall()[0]):
                peaks[third][kind] = max(peaks[third].get(kind, 0), size)
            time.sleep(trial.window.seconds / 100)
        writer.result()
        rate = total / (time.monotonic() - started)
    _, middle, last = peaks
    return ({f"{kind}_mb": size / MB for kind, size in last.items()}
            | {f"{kind}_growth": size / middle[kind] for kind, size in last.items()}
            | {"written_per_s": rate})
