"""Loads under which a cost could follow something other than its own work."""

from dataclasses import replace

from .. import contenders as c
from ..loadgen import Load
from ..measures import calls, notifying, retention, writing
from ..targets import Target, growth, highest, median, ratio
from ..trials import Case, Scenario
from .common import MILLION, NO_LOAD, QUIET_RATE, RATE, WRITING, cases, filled

BULK = 200_000
WATCHED = 33_000
SHORT, LONG = 1000, 10 * MILLION

_BESIDE_READS = replace(c.STREAMS, name="streams, beside waiting reads",
                        wait_sql="SELECT FROM stream_read_many($1, wait => '1 h')")
_BESIDE_CALLS = replace(c.STREAMS, name="streams, beside CALL stream_wait", needs="stream_wait",
                        wait_sql="CALL stream_wait($1, timeout => '1 h')")
_OPEN = replace(c.STREAMS, name="streams, open", append_sql="")
_ROLLED_BACK = replace(c.STREAMS, name="streams, rolled back", append_sql="ROLLBACK")
_TOUCH_ONE = replace(c.STREAMS, name="streams, one stream",
                     append_sql="PERFORM stream_touch('stream:0')")
_TOUCH_EACH = replace(c.STREAMS, name="streams, a stream each",
                      append_sql="PERFORM stream_touch('stream:' || i - 1)")
_POSITIONS = replace(c.STREAMS, needs="stream_head")

# A thousand appends to each stream, so that both have many values of created_at.
_SHORT_AND_LONG = f"""
    DO $$ BEGIN
        FOR i IN 1..1000 LOOP
            PERFORM stream_append_batch('length:' || n, array_fill('x'::text, ARRAY[n / 1000]))
            FROM unnest(ARRAY[{SHORT}, {LONG}]) n;
            COMMIT;
        END LOOP;
    END $$"""

SCENARIOS = (
    Scenario(
        "crowd", "256 writers on one stream",
        cases(Load(streams=1, writers=256), c.STREAMS, c.INSERT), WRITING, interleaved=True),
    Scenario(
        "crowd-new", "256 writers, a new stream per append",
        cases(Load(writers=256, create_first=False), c.STREAMS, c.INSERT), WRITING,
        measure=writing.on_new_streams, rounds=7, interleaved=True),
    Scenario(
        "stall", "250 writers on one stream at half its capacity, for 7 s after a large batch",
        (Case(c.STREAMS, Load(streams=1, writers=250), BULK),),
        ("behind_ms", "stall_ms", "written_per_s", "commit_p50_ms", "commit_p99_ms"),
        x_label="in the batch", measure=writing.after_a_stall, stretch=7, rounds=1),
    Scenario(
        "idle-readers", "64 writers on 512 streams, beside idle readers of other streams",
        (Case(c.STREAMS, Load()), Case(_BESIDE_READS, Load(), WATCHED),
         Case(_BESIDE_CALLS, Load(), WATCHED)),
        WRITING, x_label="watched", measure=writing.beside_idle_readers),
    Scenario(
        "open-bulk", "Looking at a stream behind entries that have not committed",
        tuple(Case(contender, NO_LOAD, entries)
              for contender in (_OPEN, _ROLLED_BACK) for entries in (100, BULK)),
        ("read_us", "info_us", "consumers_us", "blockers_us"), x_label="entries",
        measure=calls.behind_a_bulk, rounds=2),
    Scenario(
        "wide-commit", "One commit to 10,000 streams",
        (Case(c.STREAMS, NO_LOAD, 150_000, filled(c.STREAMS, 150_000, 1)),),
        ("other_ms", "names_per_stream"), x_label="streams", measure=notifying.wide_commit),
    Scenario(
        "idle-timeout", "An idle_timeout of 1 s behind streams that are due to expire",
        (Case(c.STREAMS, NO_LOAD, BULK),), ("closed_s", "sweep_s"), x_label="due",
        measure=retention.idle_timeout_behind_expiries, rounds=1),
    Scenario(
        "grants", "Adding grants", (Case(c.STREAMS, NO_LOAD, 5000),),
        ("last_us", "first_us", "last_to_first"), x_label="grants", measure=calls.grants, rounds=2),
    Scenario(
        "touches", "Many touches in one transaction",
        tuple(Case(contender, Load(streams=5000), touches)
              for contender in (_TOUCH_ONE, _TOUCH_EACH) for touches in (500, 5000)),
        ("call_us",), x_label="touches", measure=calls.in_one_transaction, rounds=2),
    Scenario(
        "trim-touched", "max_entries of 100 beside a writer that touches in every transaction",
        cases(NO_LOAD, c.STREAMS), ("overdue_s", "kept"),
        measure=retention.trimming_beside_touches, stretch=5, rounds=1),
    Scenario(
        "batch-memory", "One batch of small jsonb values", (Case(c.STREAMS, NO_LOAD, 500_000),),
        ("peak_mb",), x_label="entries", measure=writing.batch_memory, rounds=1,
        needs_own_server=True),
    Scenario(
        "call-wait", "From append to wake-up, and to data: one reader, 200 appends/s",
        cases(Load(streams=1, writers=1, readers=1, rate=QUIET_RATE),
              c.STREAMS_CALL, c.STREAMS_WAITING),
        ("wake_p50_ms", "wake_p99_ms", "p50_ms", "p99_ms", "cpu_us")),
    Scenario(
        "databases", "100 appends/s and a listener in each database, with 8 worker slots",
        tuple(Case(c.STREAMS, Load(streams=64, writers=1, readers=1, wakeups_only=True, rate=100,
                                   create_first=False), databases) for databases in (4, 8)),
        ("server_cores", "p50_ms", "p99_ms"), x_label="databases",
        measure=notifying.busy_databases, stretch=3, rounds=1, needs_own_server=True),
    Scenario(
        "positions", "Positions in a short stream and in a long one (slow to fill)",
        tuple(Case(_POSITIONS, NO_LOAD, length, _SHORT_AND_LONG) for length in (SHORT, LONG)),
        ("head_us", "cursor_at_us", "read_last_us"), x_label="entries", measure=calls.positions),
)

TARGETS = (
    Target("crowd", "256 writers on one stream, to plain INSERT", ratio(RATE, c.INSERT), 0.7),
    Target("crowd-new", "256 writers on new streams, to plain INSERT", ratio(RATE, c.INSERT), 0.8),
    Target("stall", "behind, 7 s after a batch of 200,000", highest("behind_ms", c.STREAMS.name),
           at_most=200, unit=" ms"),
    *(Target("idle-readers", f"{readers.name.removeprefix('streams, ')}, to alone",
             ratio(RATE, c.STREAMS, ours=readers.name, x=WATCHED, rival_x=0), 0.8)
      for readers in (_BESIDE_READS, _BESIDE_CALLS)),
    *(Target("open-bulk", f"stream_{call} behind 200,000 {state} entries, to 100",
             growth(f"{call}_us", contender, 100, BULK), at_most=3)
      for state, contender in (("open", _OPEN), ("rolled-back", _ROLLED_BACK))
      for call in ("read", "info", "consumers", "blockers")),
    Target("wide-commit", "names announced, to streams written",
           highest("names_per_stream", c.STREAMS.name), at_most=2),
    Target("wide-commit", "another stream's notification", highest("other_ms", c.STREAMS.name),
           at_most=250, unit=" ms"),
    Target("idle-timeout", "closed behind 200,000 expiries", highest("closed_s", c.STREAMS.name),
           at_most=3, unit=" s"),
    Target("grants", "the last 500 of 5,000 grants, to the first",
           median("last_to_first", c.STREAMS, 5000), at_most=3),
    Target("touches", "a touch among 5,000 of one stream, to one among 500",
           growth("call_us", _TOUCH_ONE, 500, 5000), at_most=3),
    Target("touches", "a touch among 5,000 of a stream each, to one among 500",
           growth("call_us", _TOUCH_EACH, 500, 5000), at_most=3),
    # One interval until the worker comes, and one for its work.
    Target("trim-touched", "longest overdue, to the interval",
           highest("overdue_intervals", c.STREAMS.name), at_most=2),
    Target("batch-memory", "peak memory for 500,000 entries", highest("peak_mb", c.STREAMS.name),
           at_most=250, unit=" MB"),
    # Equal, within what rounds differ by.
    Target("call-wait", "CALL stream_wait's wake-up p50, to the waiting read's",
           ratio("wake_p50_ms", c.STREAMS_WAITING, ours=c.STREAMS_CALL.name), at_most=1.1),
    # Twice the work, and some for sharing the slots.
    Target("databases", "CPU with 8 busy databases, to 4", growth("server_cores", c.STREAMS, 4, 8),
           at_most=3),
    Target("positions", "stream_head on 10,000,000 entries, to 1,000",
           growth("head_us", _POSITIONS, SHORT, LONG), at_most=3),
    Target("positions", "stream_read_last on 10,000,000 entries, to 1,000",
           growth("read_last_us", _POSITIONS, SHORT, LONG), at_most=3),
    # A bisection takes 24 steps for 10.
    Target("positions", "stream_cursor_at on 10,000,000 entries, to 1,000",
           growth("cursor_at_us", _POSITIONS, SHORT, LONG), at_most=5),
)
