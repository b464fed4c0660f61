"""The client packages, each against a baseline in its own language."""

from dataclasses import replace

from ..contenders import STREAMS, Contender, Store
from ..loadgen import Load
from ..measures import clients
from ..results import FAST, SLOW
from ..targets import Target, growth, median, ratio
from ..trials import Case, Scenario
from .common import NO_LOAD, RATE, WRITING, cases

_NODE, _PYTHON = _BOTH = tuple(Contender(language, Store.EXTENSION, needs="stream_append_many")
                               for language in (clients.NODE, clients.PYTHON))
# The last gives Python's latency at a load that one process keeps up with.
_ANSWERS = (Case(_NODE, NO_LOAD, 1000), Case(_PYTHON, NO_LOAD, 1000), Case(_PYTHON, NO_LOAD, 500))
_FOLLOWERS = 2000
_IDLE = 10_000
_BATCHES = (100, 1000)
_PROJECT = replace(_NODE, needs="stream_create_feed")
_BESIDE_NODE = replace(STREAMS, name=clients.NODE, needs="stream_create_feed", suffix="/a",
                       setup_sql=f"SELECT stream_create_feed('{STREAMS.prefix}');")

SCENARIOS = (
    Scenario(
        "producers", "1,000 producers in one process await their appends; the baseline is Redis",
        cases(NO_LOAD, *_BOTH),
        ("written_per_s", "baseline_written_per_s", "to_baseline", "commit_p50_ms"), (SLOW,),
        measure=clients.producers, stretch=2, rounds=7, needs_own_server=True),
    Scenario(
        "producer", "One producer alone; the baseline is stream_append from the same driver",
        cases(NO_LOAD, *_BOTH), ("commit_p50_ms", "baseline_commit_p50_ms", "to_baseline"), (SLOW,),
        measure=clients.one_producer, needs_own_server=True),
    Scenario(
        "answers", "From token to SSE reader, at 30 tokens/s an answer", _ANSWERS,
        ("p50_ms", "p99_ms", "read_per_s", "to_offered", "connections"), (SLOW,), "answers",
        clients.answers, stretch=3, rounds=7, needs_own_server=True),
    Scenario(
        "work", "work in batches, with an empty handler; the baseline is the bare SQL loop",
        cases(NO_LOAD, *_BOTH), ("read_per_s", "baseline_read_per_s", "to_baseline"), (SLOW,),
        measure=clients.work, rounds=2, needs_own_server=True),
    Scenario(
        "pg-boss", "4 workers with an empty handler drain jobs; the baseline is pg-boss",
        tuple(Case(_NODE, NO_LOAD, batch) for batch in _BATCHES),
        ("read_per_s", "baseline_read_per_s", "to_baseline"), (SLOW,), "in a batch",
        clients.beside_pg_boss, needs_own_server=True),
    Scenario(
        "project", "project rebuilds a read model; the baseline is the bare SQL loop",
        cases(NO_LOAD, _PROJECT), ("read_per_s", "baseline_read_per_s", "to_baseline"), (SLOW,),
        measure=clients.project, rounds=2, needs_own_server=True),
    # The window is as long as the client's poll, so that each round pays for one.
    Scenario(
        "idle-prefixes", "64 writers under a feed, beside one process that follows other parts",
        tuple(Case(_BESIDE_NODE, Load(), count) for count in (0, _IDLE)), WRITING, (FAST,),
        "idle followers", clients.appends_beside_idle, stretch=5, needs_own_server=True),
    Scenario(
        "followers", "Followers in one process start together, each before an entry of 1 MB",
        tuple(Case(each, NO_LOAD, _FOLLOWERS) for each in _BOTH),
        ("delivered", "peak_mb", "seconds"), (FAST,), "followers",
        clients.followers, rounds=1, needs_own_server=True),
)

TARGETS = (
    *(Target("producers", f"{each.name}: 1,000 producers, to Redis XADD",
             median("to_baseline", each), least) for each, least in ((_NODE, 2), (_PYTHON, 1))),
    *(Target("producer", f"{each.name}: one producer's p50, to a bare stream_append",
             median("to_baseline", each), at_most=most)
      for each, most in ((_NODE, 1.25), (_PYTHON, 1.3))),
    *(Target("answers", f"{case.contender.name}: tokens read of {case.x:,} answers, to those due",
             median("to_offered", case.contender, case.x), 0.95) for case in _ANSWERS),
    Target("answers", "Python: p99 of 1,000 answers, to Node's",
           ratio("p99_ms", _NODE, ours=_PYTHON.name, x=1000), at_most=2),
    *(Target("work", f"{each.name}: work, to the bare SQL loop",
             median("to_baseline", each), 0.7) for each in _BOTH),
    Target("project", "Node: project, to the bare SQL loop", median("to_baseline", _PROJECT), 0.8),
    Target("idle-prefixes", f"Node: appends beside {_IDLE:,} idle followers, to none",
           growth(RATE, _BESIDE_NODE, 0, _IDLE), 0.9),
    *(Target("followers", f"{each.name}: followers of {_FOLLOWERS:,} that get their entry",
             median("delivered", each, _FOLLOWERS), _FOLLOWERS, unit="") for each in _BOTH),
    *(Target("followers", f"{each.name}: peak memory of those followers",
             median("peak_mb", each, _FOLLOWERS), at_most=300, unit=" MB") for each in _BOTH),
)
