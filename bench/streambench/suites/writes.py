"""Appends that share a commit, retry keys, and settings by prefix."""

from dataclasses import replace

from .. import contenders as c
from ..loadgen import Load
from ..measures import writing
from ..results import FAST, SLOW
from ..targets import Target, highest, ratio
from ..trials import Case, Scenario
from .common import BOTH_DISKS, FOLLOWING, LATENCY, RATE, WRITING, cases

# Each call has one entry for each of its writer's streams, like 1,000 producers that
# await their appends through 4 connections.
_SPREAD = Load(streams=1000, writers=4, batch=c.SPREAD, spread=True)

_APPEND = replace(c.STREAMS, name="stream_append")
_KEYED = replace(c.STREAMS, name="streams, keys", keys="counted",
                 append_sql="SELECT stream_append($1, $2, key => $3)")
_MANY_RANDOM_KEYS = replace(c.STREAMS_MANY_KEYED, name="stream_append_many, random keys",
                            keys="random")
_SHARED_TRIGGER = replace(c.TRIGGER, name="multi-row INSERT, trigger + pg_notify",
                          append_sql=c.SPREAD_UNNEST.append_sql, shares_commit=True)

_DEFAULTS = "SELECT count(stream_set_defaults({}, ttl => '1 day')) FROM generate_series(0, 999) i"
_MATCHED = replace(c.STREAMS, name="streams, one of 1,000 gives a ttl", needs="stream_set_defaults",
                   setup_sql=_DEFAULTS.format("'stream:' || i"))
_UNMATCHED = replace(_MATCHED, name="streams, 1,000 other prefixes",
                     setup_sql=_DEFAULTS.format("'stream:' || i || '/'"))

SCENARIOS = (
    Scenario(
        "thousand", "1,000 streams, with 2 readers that check every entry",
        cases(replace(_SPREAD, readers=2), c.STREAMS_MANY, c.STREAMS_MANY_KEYED, _SHARED_TRIGGER)
        + cases(Load(streams=1000, readers=2), c.AUTONOMOUS, _APPEND, c.TRIGGER),
        FOLLOWING, (SLOW,), rounds=7),
    Scenario(
        "thousand-paced", "The same at 50,000 entries a second",
        cases(replace(_SPREAD, readers=2, rate=50_000 // c.SPREAD),
              c.STREAMS_MANY, _SHARED_TRIGGER),
        LATENCY, (SLOW,), stretch=2, rounds=7),
    Scenario(
        "append-many", "4 writers, one entry for each of 250 streams in a call",
        cases(_SPREAD, c.STREAMS_MANY, c.STREAMS_MANY_KEYED, _MANY_RANDOM_KEYS, c.SPREAD_VALUES,
              c.SPREAD_UNNEST), WRITING, rounds=7, interleaved=True),
    Scenario(
        "append-many-crowd", "The same with 40 writers on 10,000 streams",
        cases(replace(_SPREAD, streams=10_000, writers=40), c.STREAMS_MANY, c.SPREAD_UNNEST),
        WRITING, interleaved=True),
    Scenario(
        "keys", "64 writers on 512 streams, with a new key for each append",
        cases(Load(), _KEYED, c.STREAMS), WRITING, interleaved=True),
    Scenario(
        "autonomous", "64 writers on 512 streams, one entry per call",
        cases(Load(), c.AUTONOMOUS, c.STREAMS, c.INSERT), WRITING, BOTH_DISKS, interleaved=True),
    Scenario(
        "autonomous-one", "One writer alone",
        cases(Load(streams=1, writers=1), c.AUTONOMOUS, c.STREAMS),
        ("commit_p50_ms", "commit_p99_ms", "written_per_s", "cpu_us")),
    Scenario(
        "autonomous-long", "The autonomous worker's memory over a million appends",
        (Case(c.AUTONOMOUS, Load()),), ("last_mb", "first_mb", "checked"),
        measure=writing.autonomous_worker_memory, rounds=1, needs_own_server=True),
    Scenario(
        "prefixes", "64 writers on 512 streams, with settings by prefix",
        cases(Load(create_first=False), _MATCHED, c.STREAMS), WRITING, interleaved=True),
    Scenario(
        "prefixes-new", "64 writers, a new stream per append, with settings by prefix",
        cases(Load(create_first=False), _MATCHED, _UNMATCHED, c.STREAMS), WRITING,
        measure=writing.on_new_streams, interleaved=True),
)

_AUTONOMOUS_TO_INSERT = ratio(RATE, c.INSERT, ours=c.AUTONOMOUS.name)

TARGETS = (
    Target("thousand", "stream_append_many to readers, to trigger + pg_notify",
           ratio("read_per_s", c.TRIGGER, ours=c.STREAMS_MANY.name), 60, disk=SLOW),
    Target("thousand", "the same, to a multi-row INSERT with that trigger",
           ratio("read_per_s", _SHARED_TRIGGER, ours=c.STREAMS_MANY.name), 1, disk=SLOW),
    Target("thousand-paced", "p99, to a multi-row INSERT with a trigger",
           ratio("p99_ms", _SHARED_TRIGGER, ours=c.STREAMS_MANY.name), at_most=1, disk=SLOW),
    Target("append-many", "stream_append_many, to the faster multi-row INSERT",
           ratio(RATE, c.SPREAD_VALUES, c.SPREAD_UNNEST, ours=c.STREAMS_MANY.name), 1),
    Target("append-many", "a key on every element, to no keys",
           ratio(RATE, c.STREAMS_MANY, ours=c.STREAMS_MANY_KEYED.name), 0.8),
    Target("keys", "a keyed append, to an unkeyed one",
           ratio(RATE, c.STREAMS, ours=_KEYED.name), 0.85),
    Target("autonomous", "autonomous appends, to plain INSERT", _AUTONOMOUS_TO_INSERT, 1.8,
           disk=FAST),
    Target("autonomous", "the same with slow flushes", _AUTONOMOUS_TO_INSERT, 1.1, disk=SLOW),
    Target("autonomous-one", "one autonomous writer's p50, to stream_append",
           ratio("commit_p50_ms", c.STREAMS, ours=c.AUTONOMOUS.name), at_most=2),
    Target("autonomous-long", "the worker's memory in the last tenth, to the second",
           highest("memory_growth", c.AUTONOMOUS.name), at_most=1.1),
    Target("prefixes", "appends with 1,000 prefixes, to none",
           ratio(RATE, c.STREAMS, ours=_MATCHED.name), 0.9),
    Target("prefixes-new", "creations under one of 1,000 prefixes, to none",
           ratio(RATE, c.STREAMS, ours=_MATCHED.name), 0.9),
    Target("prefixes-new", "creations beside 1,000 prefixes, to none",
           ratio(RATE, c.STREAMS, ours=_UNMATCHED.name), 0.9),
)
