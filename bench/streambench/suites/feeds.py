"""What a feed costs its writers, and how fast it is read."""

from dataclasses import replace

from .. import contenders as c
from ..loadgen import Load
from ..measures import feeds
from ..results import FAST, SLOW
from ..targets import Target, growth, highest, ratio
from ..trials import PAYLOAD_SQL, Case, Scenario
from .common import LATENCY, MILLION, NO_LOAD, QUIET_RATE, RATE, WRITING, cases, filled

CATCH_UP = 102_400
HISTORY = 10 * MILLION

_CREATE = f"SELECT stream_create_feed('{c.STREAMS.prefix}');"

# The slash makes each stream a part, so that its links go into both indexes.
_NONE = replace(c.STREAMS, name="streams, no feed", suffix="/a")
_FED = replace(_NONE, name="streams, under a feed", setup_sql=_CREATE, needs="stream_create_feed")
_NO_PARTS = replace(_FED, name="streams, under a feed without parts", suffix="")
_LOCKED = replace(
    c.INSERT, name="a lock per category",
    append_sql="INSERT INTO entries (stream_id, data) "
               "SELECT $1::bigint, $2 FROM pg_advisory_xact_lock(1)")
_MANY = [replace(each, name=each.name.replace("streams", "stream_append_many"),
                 append_sql=c.STREAMS_MANY.append_sql, shares_commit=True)
         for each in (_FED, _NO_PARTS, _NONE)]
_WAIT = replace(c.STREAMS_CALL, suffix="/a")
_WAIT_FEED = replace(_FED, name="streams, CALL stream_wait_feed", follow="call", reads_feed=True,
                     wait_sql="CALL stream_wait_feed($1, $2)")
_EXPIRING = replace(_FED, setup_sql=f"""
    SELECT stream_set_defaults('{c.STREAMS.prefix}', ttl => '5 s'),
           stream_create_feed('{c.STREAMS.prefix}', keep => '2 s');""")

# A reader of a feed also needs each entry's stream.
_READ_FEED = replace(
    _FED, name="stream_read_feed, 512 streams", setup_sql="",
    append_sql="SELECT feed_seq, stream, data FROM stream_read_feed('stream:', $1)")
_READ = replace(c.STREAMS, name="stream_read, one stream",
                append_sql="SELECT seq, data FROM stream_read('long', $1)")
_INTERLEAVED = f"""{_CREATE}
    SELECT count(stream_append('stream:' || i % 512 || '/a', {PAYLOAD_SQL}))
    FROM generate_series(1, {CATCH_UP}) i;
    SELECT stream_append_batch('long', array_fill({PAYLOAD_SQL}, ARRAY[{CATCH_UP}]));"""


def _part_among(others: int) -> str:
    """SQL for a part whose entries are spread evenly among those of other parts."""
    return f"""{_CREATE}
        DO $$ BEGIN
            FOR i IN 1..{feeds.PART_ENTRIES} LOOP
                PERFORM stream_append('stream:mine/' || i % 10, {PAYLOAD_SQL}),
                        stream_append_batch('stream:' || i || '/a', array_fill(
                            {PAYLOAD_SQL}, ARRAY[{others // feeds.PART_ENTRIES}]));
                COMMIT;
            END LOOP;
        END $$;"""


SCENARIOS = (
    Scenario(
        "feed", "Single appends on 512 streams",
        tuple(Case(contender, Load(writers=writers), writers)
              for writers in (64, 256) for contender in (_FED, _NONE)),
        WRITING, x_label="writers", rounds=7, interleaved=True),
    Scenario(
        "feed-lock", "64 writers on 512 streams, in one order",
        cases(Load(), _FED, _LOCKED), WRITING, (SLOW,)),
    Scenario(
        "feed-many", "4 writers, one entry for each of 250 streams in a call",
        cases(Load(streams=1000, writers=4, batch=c.SPREAD, spread=True), *_MANY), WRITING,
        rounds=7, interleaved=True),
    Scenario(
        "feed-part", "Reading one part's 100 entries",
        tuple(Case(_FED, NO_LOAD, others, _part_among(others)) for others in (0, MILLION)),
        ("feed_read_us", "feed_head_us"), x_label="in other parts", measure=feeds.reading_a_part),
    Scenario(
        "feed-catch-up", "Catching up, 1,000 entries a call",
        tuple(Case(contender, NO_LOAD, CATCH_UP, _INTERLEAVED)
              for contender in (_READ_FEED, _READ)),
        ("read_per_s",), x_label="entries", measure=feeds.catching_up),
    Scenario(
        "feed-wait", "From append to data: one writer, one reader of a part, 200 appends/s",
        cases(Load(streams=1, writers=1, readers=1, rate=QUIET_RATE), _WAIT_FEED, _WAIT),
        ("wake_p50_ms", *LATENCY)),
    Scenario(
        "feed-create", "stream_create_feed beside 2,000 appends/s",
        (Case(replace(_NO_PARTS, name="streams"), Load(streams=1000, rate=2000), HISTORY,
              filled(c.STREAMS, 1000, HISTORY // 1000)),),
        ("followed_ms", "commit_max_ms", "commit_p99_ms", "numbered_per_s"), x_label="entries",
        measure=feeds.creating, stretch=3, rounds=1),
    Scenario(
        "feed-disk", "What a feed adds to an entry, after 200,000 appends on 512 streams",
        cases(Load(), _FED, _NO_PARTS), ("feed_bytes", "index_bytes"),
        measure=feeds.bytes_added, rounds=1),
    Scenario(
        "feed-level", "A feed's sizes under 1,000 new streams a second, with a ttl of 5 s",
        cases(replace(NO_LOAD, rate=1000), _EXPIRING),
        ("tables_mb", "indexes_mb", "written_per_s"),
        measure=feeds.steady_sizes, stretch=45, rounds=1, needs_own_server=True),
)

TARGETS = (
    *(Target("feed", f"appends under a feed, to none, with {writers} writers",
             ratio(RATE, _NONE, ours=_FED.name, x=writers), 0.85, disk=FAST)
      for writers in (64, 256)),
    Target("feed-lock", "appends under a feed, to a lock per category",
           ratio(RATE, _LOCKED, ours=_FED.name), 10, disk=SLOW),
    Target("feed-many", "stream_append_many under a feed, to none",
           ratio(RATE, _MANY[2], ours=_MANY[0].name), 0.5),
    Target("feed-part", "a part's read beside a million entries, to none",
           growth("feed_read_us", _FED, 0, MILLION), at_most=1.5),
    Target("feed-catch-up", "a whole feed, to stream_read on one stream",
           ratio("read_per_s", _READ, ours=_READ_FEED.name, x=CATCH_UP), 0.5),
    Target("feed-wait", "until a part's reader wakes, p50, to stream_wait",
           ratio("wake_p50_ms", _WAIT, ours=_WAIT_FEED.name), at_most=1.5),
    Target("feed-wait", "until it has the data, p50, to stream_wait",
           ratio("p50_ms", _WAIT, ours=_WAIT_FEED.name), at_most=1.5),
    Target("feed-create", "until a new entry is read", highest("followed_ms", "streams"),
           at_most=1000, unit=" ms"),
    Target("feed-create", "the longest append", highest("commit_max_ms", "streams"),
           at_most=100, unit=" ms"),
    *(Target("feed-level", f"{name}: the last third's peak, to the middle third's",
             highest(f"{name}_growth", _EXPIRING.name), at_most=1.1)
      for name in ("tables", "indexes")),
)
