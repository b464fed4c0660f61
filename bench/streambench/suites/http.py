"""pg_streams serve, with tokens checked."""

from .. import contenders as c
from ..loadgen import Load
from ..measures import http
from ..measures.http import NODE_SSE, POSTS, PRODUCER_POSTS, REDIS_OVER_TCP, REFERENCE
from ..results import FAST
from ..targets import Target, median, ratio
from ..trials import Case, Scenario
from .common import BOTH_DISKS, NO_LOAD, RATE, cases

_POSTING = (RATE, "commit_p50_ms", "commit_p99_ms", "per_commit", "cpu_us", "gateway_cpu_us",
            "client_cores")
_ANSWERS = 1000
_READERS = 10_000

SCENARIOS = (
    Scenario(
        "http-512", "POSTs to 512 streams from 512 connections",
        cases(Load(writers=512), POSTS, PRODUCER_POSTS, REDIS_OVER_TCP), _POSTING, BOTH_DISKS,
        measure=http.posts, needs_own_server=True, rounds=7, interleaved=True),
    Scenario(
        "http-64", "POSTs to 512 streams from 64 connections",
        cases(Load(), POSTS, PRODUCER_POSTS, c.INSERT), _POSTING,
        measure=http.posts, needs_own_server=True, interleaved=True),
    Scenario(
        "http-reference", "The same beside the protocol's reference server, on its file store",
        cases(Load(), POSTS, REFERENCE), _POSTING, BOTH_DISKS,
        measure=http.posts, rounds=1, needs_own_server=True),
    Scenario(
        "http-lone", "One POST at a time; the baseline is stream_append over a Unix socket",
        cases(Load(streams=1, writers=1), POSTS, c.STREAMS), ("commit_p50_ms", "commit_p99_ms"),
        BOTH_DISKS, measure=http.posts, needs_own_server=True),
    Scenario(
        "http-answers", "From token to SSE reader, at 30 tokens/s an answer",
        tuple(Case(each, NO_LOAD, _ANSWERS) for each in (POSTS, NODE_SSE)),
        ("p99_ms", "p50_ms", "read_per_s", "to_offered"), BOTH_DISKS, "answers",
        http.answers, stretch=3, rounds=2, needs_own_server=True),
    Scenario(
        "http-fan-out", "One stream to many live readers", (Case(POSTS, NO_LOAD, _READERS),),
        ("all_served_ms", "reads_per_wake_up", "reader_kb", "connections"), x_label="readers",
        measure=http.fan_out, rounds=1, needs_own_server=True),
)

TARGETS = (
    Target("http-512", "POSTs, to Redis XADD over TCP",
           ratio(RATE, REDIS_OVER_TCP, ours=POSTS.name), 0.8),
    Target("http-64", "POSTs, to a plain INSERT each",
           ratio(RATE, c.INSERT, ours=POSTS.name), 2, disk=FAST),
    *(Target(scenario, "POSTs with producer headers, to without",
             ratio(RATE, POSTS, ours=PRODUCER_POSTS.name), 0.7)
      for scenario in ("http-512", "http-64")),
    Target("http-lone", "A lone POST's p50, to a bare stream_append",
           ratio("commit_p50_ms", c.STREAMS, ours=POSTS.name), at_most=1.5),
    Target("http-answers", "Tokens read, to those due",
           median("to_offered", POSTS, _ANSWERS), 0.95),
    Target("http-answers", "p99, to the Node package's sse",
           ratio("p99_ms", NODE_SSE, ours=POSTS.name, x=_ANSWERS), at_most=1),
    Target("http-fan-out", "Database reads per wake-up",
           median("reads_per_wake_up", POSTS, _READERS), at_most=1, unit=""),
    Target("http-fan-out", "Memory per idle reader",
           median("reader_kb", POSTS, _READERS), at_most=20, unit=" kB"),
    Target("http-fan-out", "Database connections",
           median("connections", POSTS, _READERS), at_most=8, unit=""),
)

SOAK_SCENARIOS = (
    Scenario(
        "http-memory", "The server's memory, with readers and streams coming and going",
        cases(NO_LOAD, POSTS), ("last_mb", "first_mb", "delivered"),
        measure=http.soak, stretch=600, rounds=1, needs_own_server=True),
)

SOAK_TARGETS = (
    Target("http-memory", "Peak memory in the last third, to the middle third",
           median("memory_growth", POSTS), at_most=1.1),
)
