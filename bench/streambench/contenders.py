"""The ways to append and to read that are compared.  Their tables are in sql/reset.sql."""

from dataclasses import dataclass, replace
from enum import Enum

BATCH = 100
SPREAD = 250
GROUP_NAME = "bench"
EARLIER = " (before)"
SHARES_COMMIT = "producers share a commit"


class Store(Enum):
    EXTENSION = "extension"
    TABLE = "table"
    REDIS = "redis"


@dataclass(frozen=True)
class Contender:
    name: str
    store: Store
    append_sql: str = ""
    setup_sql: str = ""
    # Entries of several producers go into one commit.
    shares_commit: bool = False
    # A function that it calls and that version 0.1.0 lacks.
    needs: str = ""
    # The rest are options of the load generator.
    keys: str = "none"
    suffix: str = ""
    claim_sql: str = ""
    ack_sql: str = ""
    # These apply only where readers or workers follow.
    wait_sql: str = ""
    reads_feed: bool = False
    follow: str = "listen"
    poll_ms: int = 0
    announce_ms: int = 0

    @property
    def prefix(self) -> str:
        """The table identifies streams by number, which is cheaper than by name."""
        return "" if self.store is Store.TABLE else "stream:"

    @property
    def uses_extension(self) -> bool:
        return self.store is Store.EXTENSION or "stream_notify" in self.append_sql

    def earlier(self) -> "Contender":
        """The same on the version given by --against."""
        return replace(self, name=self.name + EARLIER)

    def read_sql(self, waiting: bool) -> tuple[str, str]:
        """Statements for one stream and for many; each gives up to 1,000 entries a stream."""
        if self.reads_feed:
            return ("SELECT feed_seq, data FROM stream_read_feed($1, $2)",
                    "SELECT feed_seq, data, stream FROM stream_read_feeds($1, $2)")
        if self.store is Store.EXTENSION:
            wait = ", wait => '10 s'" if waiting else ""
            return (f"SELECT seq, data FROM stream_read($1, $2{wait})",
                    f"SELECT seq, data, stream FROM stream_read_many($1, $2{wait})")
        scan = ("SELECT seq, data FROM entries WHERE stream_id = {}::bigint AND seq > {}::bigint "
                "ORDER BY seq LIMIT 1000")
        return (scan.format("$1", "$2"),
                "SELECT seq, data, id FROM unnest($1::bigint[], $2::bigint[]) cursors (id, after), "
                f"LATERAL ({scan.format('id', 'after')}) news")


STREAMS = Contender("streams", Store.EXTENSION, "SELECT stream_append($1, $2)")
STREAMS_WAITING = replace(STREAMS, name="streams, waiting read", follow="wait")
STREAMS_CALL = replace(STREAMS, name="streams, CALL stream_wait", needs="stream_wait",
                       follow="call", wait_sql="CALL stream_wait($1, $2)")
STREAMS_BATCH = replace(STREAMS, append_sql="SELECT stream_append_batch($1, $2::text[])")
STREAMS_MANY = Contender(
    "stream_append_many", Store.EXTENSION, "SELECT seq FROM stream_append_many($1, $2)",
    shares_commit=True, needs="stream_append_many")
STREAMS_MANY_KEYED = replace(STREAMS_MANY, name="stream_append_many, keys", keys="counted",
                             append_sql="SELECT seq FROM stream_append_many($1, $2, keys => $3)")
AUTONOMOUS = Contender(
    "stream_append_autonomous", Store.EXTENSION, "SELECT stream_append_autonomous($1, $2)",
    shares_commit=True, needs="stream_append_autonomous")

_INSERT = "INSERT INTO entries (stream_id, data)"
INSERT = Contender("plain INSERT", Store.TABLE, f"{_INSERT} VALUES ($1, $2)")
INSERT_VALUES = replace(
    INSERT, name="multi-row INSERT",
    append_sql=f"{_INSERT} VALUES " + ", ".join(f"($1, ${i + 2})" for i in range(BATCH)))
INSERT_UNNEST = replace(INSERT, name="INSERT from unnest",
                        append_sql=f"{_INSERT} SELECT $1, unnest($2::text[])")
SPREAD_VALUES = replace(
    INSERT_VALUES, shares_commit=True, append_sql=f"{_INSERT} VALUES " + ", ".join(
        f"(${i + 1}, ${SPREAD + i + 1})" for i in range(SPREAD)))
_UNNESTED = "SELECT unnest($1::bigint[]), unnest($2::text[])"
SPREAD_UNNEST = replace(INSERT_UNNEST, shares_commit=True, append_sql=f"{_INSERT} {_UNNESTED}")
INDEX_SCAN = replace(INSERT_UNNEST, name="index scan")
POLLING = replace(INSERT, name="polling every 10 ms", follow="poll", poll_ms=10)

TRIGGER = replace(
    INSERT, name="trigger + pg_notify",
    setup_sql="CREATE TRIGGER notify AFTER INSERT ON entries "
              "FOR EACH ROW EXECUTE FUNCTION notify_entry();")
PG_NOTIFY = replace(
    INSERT, name="INSERT + pg_notify",
    append_sql=f"{INSERT.append_sql} RETURNING pg_notify('streams', stream_id::text)")
STREAM_NOTIFY = replace(
    INSERT, name="INSERT + stream_notify",
    append_sql=f"{INSERT.append_sql} RETURNING stream_notify('streams', stream_id::text)")
# A control: what the RETURNING clause costs with a function that sends nothing.
IDLE_CALL = replace(
    INSERT, name="INSERT + idle call",
    append_sql=f"{INSERT.append_sql} RETURNING starts_with('streams', stream_id::text)")

MAX_SEQ = Contender(
    "max(seq)+1 INSERT", Store.TABLE,
    "INSERT INTO entries (stream_id, seq, data) "
    "SELECT $1::bigint, coalesce(max(seq), 0) + 1, $2 FROM entries WHERE stream_id = $1::bigint")
APP_BATCHING = replace(MAX_SEQ, name="batching in the application", announce_ms=10, poll_ms=1000)

REDIS = Contender("Redis Streams", Store.REDIS, follow="wait")

GROUP = replace(
    STREAMS_MANY, name="streams", shares_commit=False, needs="stream_claim",
    setup_sql=f"SELECT stream_create_group('{GROUP_NAME}', '{STREAMS.prefix}');",
    claim_sql=f"SELECT seq, data, stream, claim FROM stream_claim('{GROUP_NAME}', 100)",
    ack_sql="SELECT stream_ack($1)")


def _queue(name: str, order: str, setup_sql: str = "") -> Contender:
    """A claim hides 100 rows for a while, and an acknowledgement deletes them."""
    return Contender(
        name, Store.TABLE, f"INSERT INTO queue (stream_id, data) {_UNNESTED}", setup_sql,
        claim_sql=f"""
            UPDATE queue SET visible_at = now() + '30 s', reads = reads + 1
            WHERE id = ANY (ARRAY(SELECT id FROM queue WHERE visible_at <= now()
                                  ORDER BY {order} LIMIT 100 FOR UPDATE SKIP LOCKED))
            RETURNING id, data, stream_id""",
        ack_sql="DELETE FROM queue WHERE id = ANY ($1::bigint[])")


QUEUE_BY_ID = _queue("queue, by id", "id")
QUEUE_BY_TIME = _queue("queue, by visibility time", "visible_at",
                       "CREATE INDEX ON queue (visible_at)")
