"""Writing, latency and space, against the alternatives."""

from .. import contenders as c
from ..loadgen import Load
from ..measures import writing
from ..results import SLOW, Disk, Results
from ..targets import Figure, Target, highest, ratio
from ..trials import Case, Scenario
from .common import BOTH_DISKS, FOLLOWING, LATENCY, QUIET_RATE, RATE, WRITING, cases

BUSY_RATE = 4000

_FOLLOWERS = (c.STREAMS, c.STREAMS_WAITING, c.APP_BATCHING, c.TRIGGER, c.POLLING, c.REDIS)

SCENARIOS = (
    Scenario(
        "many", "64 writers on 512 streams, one entry per commit",
        cases(Load(), c.STREAMS, c.INSERT, c.MAX_SEQ, c.TRIGGER, c.REDIS), WRITING, BOTH_DISKS,
        rounds=7, interleaved=True),
    Scenario(
        "one", "64 writers on one stream, one entry per commit",
        cases(Load(streams=1), c.STREAMS, c.INSERT, c.TRIGGER), WRITING, BOTH_DISKS,
        rounds=7, interleaved=True),
    Scenario(
        "batch", "4 writers on 512 streams, batches of 100",
        cases(Load(writers=4, batch=c.BATCH),
              c.STREAMS_BATCH, c.INSERT_VALUES, c.INSERT_UNNEST, c.REDIS), WRITING,
        interleaved=True),
    Scenario(
        "wakeup", "From append to notification",
        tuple(Case(contender, Load(writers=writers, readers=1, wakeups_only=True, rate=rate), rate)
              for rate, writers in ((QUIET_RATE, 4), (BUSY_RATE, 16))
              for contender in (c.STREAMS, c.PG_NOTIFY)),
        LATENCY, x_label="appends/s"),
    Scenario(
        "waiting", "From append to data: one writer, one reader, 200 appends/s",
        cases(Load(streams=1, writers=1, readers=1, rate=QUIET_RATE),
              c.STREAMS_WAITING, c.STREAMS, c.PG_NOTIFY), LATENCY),
    Scenario(
        "readers", "From append to data: 2 readers follow 512 streams, 2,000 appends/s",
        cases(Load(readers=2, rate=2000), *_FOLLOWERS), LATENCY),
    Scenario(
        "readers-max", "2 readers follow 512 streams, 64 writers flat out",
        cases(Load(readers=2), *_FOLLOWERS), FOLLOWING),
    Scenario(
        "notify", "A notification beside each INSERT, 64 writers",
        cases(Load(), c.STREAM_NOTIFY, c.INSERT, c.IDLE_CALL, c.PG_NOTIFY),
        WRITING, BOTH_DISKS, interleaved=True),
    Scenario(
        "catch-up", "Reading a stream of 100,000 entries, 1,000 a call",
        cases(Load(streams=1, writers=1, batch=c.BATCH, catch_up=100_000),
              c.STREAMS_BATCH, c.INDEX_SCAN), ("read_per_s", "cpu_us", "client_cores")),
    Scenario(
        "disk", "Space per entry, after 400,000 appends",
        tuple(Case(contender, Load(streams=streams), streams)
              for streams in (16, 512) for contender in (c.STREAMS, c.INSERT)),
        ("overhead_bytes", "index_bytes"), x_label="streams",
        measure=writing.bytes_on_disk, rounds=1),
    Scenario(
        "ramp", "From 5 to 115 writers on 512 streams",
        tuple(Case(contender, Load(writers=writers), writers)
              for writers in (5, 20, 50, 80, 115)
              for contender in (c.STREAMS, c.INSERT, c.TRIGGER)),
        ("written_per_s", "notify_lock_percent", "spin_delay_per_mille", "wait_samples"),
        (SLOW,), "writers", writing.with_wait_events, rounds=1),
)


def _excess_spin_delay(results: Results, scenario: str, disk: Disk) -> Figure | None:
    ours = highest("spin_delay_per_mille", c.STREAMS.name)(results, scenario, disk)
    theirs = highest("spin_delay_per_mille", c.INSERT.name)(results, scenario, disk)
    return Figure(ours.value - theirs.value) if ours and theirs else None


TARGETS = (
    Target("many", "512 streams, to plain INSERT", ratio(RATE, c.INSERT), 1),
    Target("many", "512 streams, to trigger + pg_notify", ratio(RATE, c.TRIGGER), 15, disk=SLOW),
    Target("many", "512 streams, to the max(seq)+1 INSERT", ratio(RATE, c.MAX_SEQ), 1.2, disk=SLOW),
    Target("one", "one stream, to plain INSERT", ratio(RATE, c.INSERT), 0.95),
    Target("one", "one stream, to trigger + pg_notify", ratio(RATE, c.TRIGGER), 15, disk=SLOW),
    Target("batch", "batches, to the faster multi-row INSERT",
           ratio(RATE, c.INSERT_VALUES, c.INSERT_UNNEST), 1.8),
    Target("batch", "batches, to pipelined Redis XADD", ratio(RATE, c.REDIS), 1),
    Target("wakeup", "notification p50 when quiet, to plain NOTIFY",
           ratio("p50_ms", c.PG_NOTIFY, x=QUIET_RATE), at_most=1.25),
    Target("wakeup", "notification p50 at 4,000/s, to plain NOTIFY",
           ratio("p50_ms", c.PG_NOTIFY, x=BUSY_RATE), at_most=2),
    Target("waiting", "waiting read p50, to NOTIFY and a SELECT",
           ratio("p50_ms", c.PG_NOTIFY, ours=c.STREAMS_WAITING.name), at_most=1),
    Target("readers", "data p50, to batching in the application",
           ratio("p50_ms", c.APP_BATCHING), at_most=1 / 3),
    Target("readers-max", "entries read/s, to batching in the application",
           ratio("read_per_s", c.APP_BATCHING), 1),
    Target("notify", "INSERT + stream_notify, to the INSERT alone",
           ratio(RATE, c.INSERT, ours=c.STREAM_NOTIFY.name), 0.9),
    Target("catch-up", "stream_read, to an index scan", ratio("read_per_s", c.INDEX_SCAN), 1),
    # Each stream leaves some index pages half empty, which weighs more in a short stream.
    Target("disk", "disk over the payload, 25,000 entries a stream",
           highest("overhead_bytes", c.STREAMS.name, x=16), at_most=100, unit=" B"),
    Target("disk", "disk over the payload, 780 entries a stream",
           highest("overhead_bytes", c.STREAMS.name, x=512), at_most=100, unit=" B"),
    Target("ramp", "trigger's writers on the NOTIFY lock, peak",
           highest("notify_lock_percent", c.TRIGGER.name), 50, unit="%"),
    Target("ramp", "our writers on the NOTIFY lock, peak",
           highest("notify_lock_percent", c.STREAMS.name), at_most=0, unit="%"),
    Target("ramp", "peak SpinDelay, over plain INSERT's", _excess_spin_delay,
           at_most=0, unit="‰"),
)
