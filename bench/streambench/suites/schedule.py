"""Appending later, and stream_usage."""

from dataclasses import replace
from functools import partial

from .. import contenders as c
from ..loadgen import Load
from ..measures import schedule
from ..targets import Target, growth, highest, median, ratio
from ..trials import PAYLOAD_SQL, Case, Scenario
from .common import MILLION, NO_LOAD, RATE, cases, filled

_ENTRY = f"'stream:' || :n, {PAYLOAD_SQL}"
_APPEND = replace(c.STREAMS, name="stream_append", needs="stream_schedule",
                  append_sql=f"SELECT stream_append({_ENTRY})")
_SCHEDULE = replace(_APPEND, name="stream_schedule",
                    append_sql=f"SELECT stream_schedule({_ENTRY}, now() + '1 hour')")
_KEYED = replace(_SCHEDULE, name="stream_schedule, keys",
                 append_sql=f"SELECT stream_schedule({_ENTRY}, now() + '1 hour', :key)")


def _due_in(milliseconds: int) -> str:
    return ("SELECT stream_schedule('prompt', due_at::text, due_at) FROM (SELECT clock_timestamp() "
            f"+ ({milliseconds} + random()) * interval '1 ms') AS due (due_at)")


_WAKE_UP = replace(_APPEND, append_sql="SELECT stream_append('prompt', clock_timestamp()::text)")
_DUE = replace(_SCHEDULE, append_sql=_due_in(5))
_DUE_COLD = replace(
    _SCHEDULE, name="stream_schedule, no writer running",
    append_sql="SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = "
               f"current_database() AND backend_type = 'streams writer'; {_due_in(150)}")
_NOT_DUE = f"""
    SELECT count(stream_schedule('later:' || i % 1000, {PAYLOAD_SQL}, now() + '1 day'))
    FROM generate_series(1, {MILLION}) i"""

_MANY = replace(c.STREAMS_MANY, shares_commit=False)
_BURST_STREAMS = (1000, schedule.BURST)

_USAGE = replace(c.STREAMS, name="stream_usage", needs="stream_usage")
_PAGE = f"""
    SELECT stream_create(name, ttl => '1 day'), stream_seek('slow', name, 0),
        stream_append_batch(name, array_fill({PAYLOAD_SQL}, ARRAY[5]))
    FROM generate_series(1, 1000) i, concat('page/', i) name;"""

SCENARIOS = (
    Scenario(
        "scheduling", "64 writers on 512 streams, one entry per call",
        cases(Load(), _SCHEDULE, _KEYED, _APPEND), (RATE,), measure=schedule.calls, stretch=2),
    Scenario(
        "due", "From due_at, or an append, to a waiting reader, beside 1,000,000 entries not due",
        tuple(Case(contender, NO_LOAD, fixture=_NOT_DUE)
              for contender in (_DUE, _DUE_COLD, _WAKE_UP)),
        ("p50_ms", "max_ms", "server_percent", "wal_bytes"),
        measure=partial(schedule.promptness, also_at_rest=_DUE.name), needs_own_server=True),
    Scenario(
        "due-burst", "100,000 entries fall due at once",
        tuple(Case(contender, Load(streams=streams, writers=1), streams)
              for streams in _BURST_STREAMS for contender in (_SCHEDULE, _MANY)),
        (RATE, "other_ms", "closed_s"), x_label="streams", measure=schedule.burst),
    Scenario(
        "usage", "A page of 1,000 streams, beside other streams",
        tuple(Case(_USAGE, NO_LOAD, others, _PAGE + filled(_USAGE, others, 1))
              for others in (0, MILLION)),
        ("call_us",), x_label="other streams", measure=schedule.usage_page),
)

TARGETS = (
    Target("scheduling", "stream_schedule, to stream_append",
           ratio(RATE, _APPEND, ours=_SCHEDULE.name), 0.7),
    Target("scheduling", "the same with a key", ratio(RATE, _APPEND, ours=_KEYED.name), 0.7),
    Target("due", "p50 from due_at, to that from an append",
           ratio("p50_ms", _WAKE_UP, ours=_DUE.name), at_most=10),
    Target("due", "the same with no writer running",
           ratio("p50_ms", _WAKE_UP, ours=_DUE_COLD.name), at_most=10),
    Target("due", "the whole server's CPU with nothing due", median("server_percent", _DUE),
           at_most=0.5, unit="%"),
    Target("due", "its WAL", median("wal_bytes", _DUE), at_most=0, unit=" bytes"),
    *(Target("due-burst", f"on {streams:,} streams, to one stream_append_many",
             ratio(RATE, _MANY, ours=_SCHEDULE.name, x=streams), 0.3)
      for streams in _BURST_STREAMS),
    # The notifier's tick stretches to 50 ms under load.
    Target("due-burst", "another stream's longest wait for its notification",
           highest("other_ms", _SCHEDULE.name), at_most=100, unit=" ms"),
    # The benchmark's maintenance interval is 1 s.
    Target("due-burst", "an idle_timeout of 50 ms meanwhile",
           highest("closed_s", _SCHEDULE.name), at_most=1.05, unit=" s"),
    Target("usage", "a page of stream_usage, 1,000,000 other streams to none",
           growth("call_us", _USAGE, 0, MILLION), at_most=2),
)
