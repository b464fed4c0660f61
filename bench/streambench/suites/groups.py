"""Groups, against a queue with a visibility timeout."""

from dataclasses import replace

from .. import contenders as c
from ..contenders import GROUP_NAME, Contender
from ..loadgen import Load
from ..measures import groups
from ..targets import Target, highest, ratio
from ..trials import Case, Scenario
from .common import LATENCY, MILLION, NO_LOAD, QUIET_RATE, RATE, WRITING, cases, filled

BACKLOG = 200_000
IDLE_WORKERS = 32

_QUEUES = (c.QUEUE_BY_ID, c.QUEUE_BY_TIME)
_SINGLY = replace(c.GROUP, append_sql=c.STREAMS.append_sql)
_WAITING = replace(_SINGLY, wait_sql=f"CALL stream_wait_group('{GROUP_NAME}')")
_WAITING_ALONE = replace(_WAITING, name="streams, one worker")
_COVERED = replace(_SINGLY, name="streams, covered")
_WORKED_ON = replace(_WAITING, name="streams, covered, with a worker")
_UNCOVERED = replace(c.STREAMS, name="streams, a group elsewhere", needs=c.GROUP.needs,
                     setup_sql="SELECT stream_create_group('other', 'other:')")
_EXPIRING = replace(_WAITING, setup_sql=c.GROUP.setup_sql
                    + "SELECT stream_set_defaults('stream:', ttl => '5 s');")


def _beside(name: str, streams: int, entries_each: int, settle: str = "") -> Case:
    """A group with streams whose claims all went through the statement `settle`."""
    fixture = c.GROUP.setup_sql + filled(c.GROUP, streams, entries_each)
    if settle:
        fixture += f"""
            DO $$ DECLARE
                entry record;
                done bigint := 0;
            BEGIN
                WHILE done < {streams * entries_each} LOOP
                    FOR entry IN SELECT *, row_number() OVER () place
                                 FROM stream_claim('{GROUP_NAME}', 1000) LOOP
                        {settle};
                        done := done + 1;
                    END LOOP;
                    COMMIT;
                END LOOP;
            END $$;"""
    return Case(replace(c.GROUP, name=f"streams, {name}"), NO_LOAD, fixture=fixture)


_FAIL = "PERFORM stream_fail(entry.claim, entry.stream, entry.seq, {})"
_ALONE = _beside("alone", 0, 1)
_IDLE = _beside("beside 200,000 idle", 200_000, 1,
                "PERFORM stream_ack(entry.claim) WHERE entry.place = 1")
_OBSTACLES = (
    _IDLE,
    _beside("beside 10,000 retrying", 10_000, 1, _FAIL.format("retry_in => '1 day'")),
    _beside("beside 10,000 parked", 10_000, 1, _FAIL.format("give_up => true")),
    _beside("beside one a million deep", 1, MILLION),
)


def _backlog(contender: Contender, entries_each: int) -> Case:
    return Case(contender, Load(streams=BACKLOG // entries_each, writers=4, batch=c.SPREAD,
                                spread=True, entries=BACKLOG, backlog=True, workers=4,
                                create_first=False), entries_each)


SCENARIOS = (
    Scenario(
        "drain", "4 workers drain 200,000 entries: claim 100, commit, acknowledge",
        tuple(_backlog(contender, entries_each)
              for entries_each in (1, 100) for contender in (c.GROUP, *_QUEUES)),
        ("read_per_s", "cpu_us", "client_cores"), x_label="entries a stream",
        measure=groups.worked_off, rounds=7),
    Scenario(
        "claim", "Claiming one entry, and reading stream_groups", (_ALONE, *_OBSTACLES),
        ("claim_us", "view_us"), measure=groups.single_claims),
    Scenario(
        "covered", "64 writers on 512 streams, with and without a group",
        cases(Load(workers=1), _COVERED) + cases(Load(workers=1, workers_follow=True), _WORKED_ON)
        + cases(Load(), _UNCOVERED, c.STREAMS), WRITING, measure=groups.worked_off),
    Scenario(
        "group-wakeup", "From append to claimed entry, with 32 idle workers, 200 appends/s",
        cases(Load(writers=1, rate=QUIET_RATE, workers=IDLE_WORKERS, workers_follow=True), _WAITING)
        + cases(Load(writers=1, rate=QUIET_RATE, workers=1, workers_follow=True), _WAITING_ALONE)
        + cases(Load(streams=1, writers=1, rate=QUIET_RATE, readers=1), c.STREAMS_WAITING),
        (*LATENCY, "sleeps_per_entry"), measure=groups.with_wakeups),
    Scenario(
        "group-idle", "Workers that wait while nothing happens",
        (Case(_WAITING, NO_LOAD, IDLE_WORKERS),), ("idle_percent",), x_label="workers",
        measure=groups.idle_workers, stretch=2, rounds=1, needs_own_server=True),
    Scenario(
        "group-level", "Sizes under 1,000 new streams a second, with a ttl of 5 s",
        cases(Load(writers=8, rate=1000, workers=2, workers_follow=True, create_first=False),
              _EXPIRING), ("tables_mb", "indexes_mb", "memory_mb", "read_per_s", "p99_ms"),
        measure=groups.steady_sizes, stretch=45, rounds=1, needs_own_server=True),
    Scenario(
        "group-create", "Creating a group over a million streams, beside appends (slow to fill)",
        (Case(_SINGLY, Load(writers=16, rate=1000), MILLION, filled(c.GROUP, MILLION, 1)),),
        ("first_work_ms", "created_ms", "commit_p99_ms", "commit_max_ms"), x_label="streams",
        measure=groups.creating_a_group, stretch=3, rounds=1),
    Scenario(
        "group-snapshot", "4 workers flat out on 10,000 streams, two minutes under an old snapshot",
        cases(Load(streams=10_000, writers=2, batch=c.SPREAD, spread=True, ahead=2000, workers=4,
                   workers_follow=True), c.GROUP, c.QUEUE_BY_TIME),
        ("slowdown", "free_read_per_s", "read_per_s", "late_read_per_s"),
        measure=groups.under_an_old_snapshot, stretch=120, rounds=1),
)

TARGETS = (
    Target("drain", "streams of one entry, to the faster queue",
           ratio("read_per_s", *_QUEUES, x=1), 1),
    Target("drain", "streams of 100 entries, to the faster queue",
           ratio("read_per_s", *_QUEUES, x=100), 3),
    *(Target("claim", f"a claim {case.contender.name.removeprefix('streams, ')}, to alone",
             ratio("claim_us", _ALONE.contender, ours=case.contender.name), at_most=1.5)
      for case in _OBSTACLES),
    Target("claim", "stream_groups beside 200,000 idle, to alone",
           ratio("view_us", _ALONE.contender, ours=_IDLE.contender.name), at_most=3),
    Target("covered", "an append that a group covers, to one that none covers",
           ratio(RATE, c.STREAMS, ours=_COVERED.name), 0.85),
    # Equal, within what rounds differ by.  --against compares both with an earlier version.
    Target("covered", "an append beside a group elsewhere, to one without groups",
           ratio(RATE, c.STREAMS, ours=_UNCOVERED.name), 0.9),
    Target("group-wakeup", "append to claimed entry p50, to the waiting read",
           ratio("p50_ms", c.STREAMS_WAITING), at_most=2),
    # One worker sleeps about five times for an entry; waking all would make that 36.
    Target("group-wakeup", "sleeps per entry of 32 workers, to those of one",
           ratio("sleeps_per_entry", _WAITING_ALONE), at_most=3),
    Target("group-idle", "an idle worker's share of a core",
           highest("idle_percent", _WAITING.name), at_most=0.1, unit="%"),
    *(Target("group-level", f"{name}: the last third's peak, to the middle third's",
             highest(f"{name}_growth", _EXPIRING.name), at_most=1.1)
      for name in ("tables", "indexes", "memory")),
    Target("group-create", "until work starts", highest("first_work_ms", _SINGLY.name),
           at_most=1000, unit=" ms"),
    Target("group-create", "the slowest append meanwhile", highest("commit_max_ms", _SINGLY.name),
           at_most=250, unit=" ms"),
    Target("group-snapshot", "slowdown under an old snapshot, to the queue's",
           ratio("slowdown", c.QUEUE_BY_TIME), at_most=1),
)
