"""Running a group: resets, redrives, pauses and stream_group_status."""

from dataclasses import replace

from .. import contenders as c
from ..measures import operations
from ..targets import Target, growth, highest, median
from ..trials import PAYLOAD_SQL, Case, Scenario
from .common import MILLION, NO_LOAD, filled

FEW_LETTERS = 10_000
MANY_LETTERS = 100_000
WAITERS = 32

_GROUP = replace(c.GROUP, needs="stream_reset_group")

# A group whose streams are all ready, and one with a page of streams beside them.
_PAGE = f"""
    SELECT stream_create_group('page', 'page/');
    SELECT count(stream_append('page/' || i, {PAYLOAD_SQL})) FROM generate_series(1, 1000) i;"""
_CROWD = _GROUP.setup_sql + filled(_GROUP, MILLION, 1) + _PAGE
_SMALL = _GROUP.setup_sql + filled(_GROUP, 1000, 1) + _PAGE

SCENARIOS = (
    Scenario(
        "group-crowd", "A page of status, and a reset, beside a million streams (slow to fill)",
        (Case(_GROUP, NO_LOAD, 1000, _SMALL), Case(_GROUP, NO_LOAD, MILLION, _CROWD)),
        ("page_us", "backlog_page_us", "reset_ms", "first_work_ms", "recent_work_ms",
         "skipped_work_ms", "backfill_ms"),
        x_label="ready streams", measure=operations.status_and_reset, rounds=1),
    Scenario(
        "redrive", "Redriving the letters of 1,000 streams, while another stream is worked on",
        tuple(Case(_GROUP, NO_LOAD, letters) for letters in (FEW_LETTERS, MANY_LETTERS)),
        ("call_us", "claim_us", "memory_mb", "other_ms", "other_share"), x_label="letters",
        measure=operations.redriving, needs_own_server=True),
    Scenario(
        "paused", f"{WAITERS} workers wait, while a paused group gets 200 appends/s",
        (Case(_GROUP, NO_LOAD, WAITERS),), ("idle_percent", "wal_bytes"), x_label="workers",
        measure=operations.paused_waiters, stretch=2, rounds=1, needs_own_server=True),
)

TARGETS = (
    Target("group-crowd", "a page of status beside another group's 1,000,000 streams, to 1,000",
           growth("page_us", _GROUP, 1000, MILLION), at_most=2),
    Target("group-crowd", "the same where the streams are its own backlog",
           growth("backlog_page_us", _GROUP, 1000, MILLION), at_most=2),
    *(Target("group-crowd", work, highest(metric, _GROUP.name), at_most=1000, unit=" ms")
      for metric, work in (("reset_ms", "until a reset returns"),
                           ("first_work_ms", "until work starts after a replay"),
                           ("recent_work_ms", "the same where one stream has work"),
                           ("skipped_work_ms", "until a new entry is claimed after a skip"))),
    *(Target("redrive", f"{work}, 100,000 to 10,000",
             growth(metric, _GROUP, FEW_LETTERS, MANY_LETTERS), at_most=1.5)
      for metric, work in (("call_us", "time per letter"), ("claim_us", "a redrive's claim"),
                           ("memory_mb", "the backend's memory"))),
    Target("redrive", "another stream's slowest claim during the call",
           highest("other_ms", _GROUP.name), at_most=100, unit=" ms"),
    Target("redrive", "the other stream's share of the claims afterwards",
           median("other_share", _GROUP, MANY_LETTERS), 0.45),
    Target("paused", "a waiter's share of a core", highest("idle_percent", _GROUP.name),
           at_most=0.1, unit="%"),
    Target("paused", "their WAL, and that of claims", highest("wal_bytes", _GROUP.name),
           at_most=0, unit=" bytes"),
)
