"""What more streams, entries, listeners and bytes cost, and retention."""

from dataclasses import replace

from .. import contenders as c
from ..contenders import Contender
from ..loadgen import Load
from ..measures import retention
from ..targets import Target, highest, inverse, ratio
from ..trials import Case, Scenario
from .common import FOLLOWING, MILLION, RATE, WRITING, cases, filled

_OLD_SNAPSHOT = "streams, old snapshot"


def _trimmed(name: str, setting: str) -> Contender:
    return replace(c.STREAMS_BATCH, name=name,
                   setup_sql=f"SELECT stream_configure(stream, {setting}) FROM stream_list();")


SCENARIOS = (
    Scenario(
        "streams", "64 writers on ever more streams",
        tuple(Case(contender, Load(streams=streams), streams, filled(contender, streams, 1))
              for streams in (1, 512, MILLION) for contender in (c.STREAMS, c.INSERT)),
        WRITING, x_label="streams", rounds=7, interleaved=True),
    Scenario(
        "entries", "64 writers on 512 streams that hold ten times the entries",
        tuple(Case(contender, Load(), 512 * each, filled(contender, 512, each))
              for each in (250, 2500) for contender in (c.STREAMS, c.INSERT)),
        WRITING, x_label="entries", rounds=2, interleaved=True),
    Scenario(
        "listeners", "64 writers and a reader, beside idle listeners",
        tuple(Case(contender, Load(readers=1, listeners=listeners), listeners)
              for listeners in (0, 10, 100, 1000) for contender in (c.STREAMS, c.TRIGGER)),
        FOLLOWING, x_label="listeners", rounds=2),
    Scenario(
        "payloads", "8 writers with ever larger payloads",
        tuple(Case(contender, Load(writers=8, payload=size), size)
              for size in (64, 1024, 32768, 1048576) for contender in (c.STREAMS, c.INSERT)),
        WRITING, x_label="bytes", rounds=2),
    Scenario(
        "snapshot", "64 writers on 512 streams, with a snapshot held throughout",
        cases(Load(hold_snapshot=True), replace(c.STREAMS, name=_OLD_SNAPSHOT))
        + cases(Load(), c.STREAMS), WRITING, stretch=3),
    Scenario(
        "expiry", "10,000 streams of 5 entries expire among idle ones",
        tuple(Case(c.STREAMS, Load(streams=10_000, batch=5), idle,
                   filled(c.STREAMS, idle, 1, ttl="1 day")) for idle in (1000, MILLION)),
        ("sweep_cpu_us", "sweep_s"), x_label="idle streams",
        measure=retention.expiring_streams),
    Scenario(
        "trimming", "Trimming behind 4 writers of batches, flat out on 16 streams",
        cases(Load(streams=16, writers=4, readers=2, batch=c.BATCH),
              _trimmed("max_entries 25,000", "max_entries => 25000"),
              _trimmed("max_age 2 s", "max_age => '2 s'"),
              replace(c.STREAMS_BATCH, name="no trimming")),
        ("written_per_s", "overdue_s", "trimmed_percent", "cpu_us"),
        measure=retention.with_trimming_delay, stretch=12, rounds=1),
)

TARGETS = (
    Target("streams", "time per append, 1,000,000 streams to 512",
           inverse(ratio(RATE, c.STREAMS, x=MILLION, rival_x=512)), at_most=1.15),
    Target("streams", "CPU per append, 1,000,000 streams to 512",
           ratio("cpu_us", c.STREAMS, x=MILLION, rival_x=512), at_most=1.15),
    Target("snapshot", "time per append, old snapshot to none",
           inverse(ratio(RATE, c.STREAMS, ours=_OLD_SNAPSHOT)), at_most=1.3),
    Target("snapshot", "CPU per append, old snapshot to none",
           ratio("cpu_us", c.STREAMS, ours=_OLD_SNAPSHOT), at_most=1.3),
    # The indexes are a level deeper; a cost that followed the streams would be 1,000x.
    Target("expiry", "CPU per expiry, 1,000,000 idle streams to 1,000",
           ratio("sweep_cpu_us", c.STREAMS, x=MILLION, rival_x=1000), at_most=1.5),
    # One interval until the worker comes, and one for its work.
    Target("trimming", "max_entries: longest overdue, to the interval",
           highest("overdue_intervals", "max_entries 25,000"), at_most=2),
    Target("trimming", "max_age: longest overdue, to the interval",
           highest("overdue_intervals", "max_age 2 s"), at_most=2),
)
