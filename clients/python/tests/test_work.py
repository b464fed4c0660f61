"""What workers do beyond clients/scenarios/work.json."""

import asyncio
import contextlib
import functools
import math
import signal
import time

import psycopg
import pytest
from helpers import backends, error_of, program, start, until
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from relay import Relay
from support import conninfo_at, pgbouncer, query

from pg_streams import RetryLater

FOREVER = 3600


class Group:
    """A group over NAME/, and a table for its effects."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.calls = []
        server.rows(f"CREATE TABLE {name} (n serial, data text)")

    def add(self, stream, *data):
        self.server.append(f"{self.name}/{stream}", *data)

    def work(self, streams, then=None, **options):
        """The handler notes its call, has its effect, and goes on with "then"."""

        async def handler(given, context):
            entries = given if isinstance(given, list) else [given]
            self.calls.append("".join(entry.data for entry in entries))
            for entry in entries if context.tx else ():
                insert = f"INSERT INTO {self.name} (data) VALUES (%s)"
                await context.tx.execute(insert, [entry.data])
            if then:
                await then(given, context)

        options.setdefault("prefix", f"{self.name}/")
        return streams.work(self.name, handler, **options)

    def effects(self):
        rows = self.server.rows(f"SELECT data FROM {self.name} ORDER BY n")
        return "".join(data for (data,) in rows)

    def lag(self, stream, columns="state, attempts"):
        sql = f"SELECT {columns} FROM stream_lag(%s, %s)"
        [row] = self.server.rows(sql, self.name, f"{self.name}/{stream}")
        return row

    def view(self, columns):
        sql = f"SELECT {columns} FROM stream_groups WHERE group_name = %s"
        [row] = self.server.rows(sql, self.name)
        return row


@pytest.fixture
def group(server, name):
    return Group(server, name)


async def hang(*_):
    await asyncio.sleep(FOREVER)


async def test_extends_leases_while_handlers_fill_a_given_pool(server, connect, group):
    async def slow(entry, context):
        assert await (await context.tx.execute("SELECT 1 AS n")).fetchone() == {"n": 1}
        await streams.append(f"{group.name}-log", "from a handler")
        await asyncio.sleep(4)

    options = {"kwargs": {"row_factory": dict_row}, "min_size": 1, "open": False}
    async with AsyncConnectionPool(server.conninfo, **options) as pool:
        streams = connect(pool)
        group.add(1, "a")
        group.work(streams, slow, lease=3, concurrency=3)
        await until(lambda: group.calls)
        group.work(connect())
        await until(group.effects)
        await streams.close()
        assert group.calls == ["a"] and not pool.closed


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


async def raises(tx):
    raise ValueError("nul \0, half \ud83d, " + "long" * 100_000)


async def raises_unprintable(tx):
    raise Unprintable


async def raises_like_an_outage(tx):
    raise psycopg.errors.AdminShutdown("terminating connection")


async def raises_cancelled(tx):
    raise asyncio.CancelledError


async def raises_no_exception(tx):
    pytest.fail("a BaseException")


async def commits(tx):
    await tx.commit()


async def commits_in_sql(tx):
    await tx.execute("COMMIT")


async def raises_rollback(tx):
    raise psycopg.Rollback


async def closes(tx):
    await tx.close()


@pytest.mark.parametrize(
    "fault",
    [
        raises,
        raises_unprintable,
        raises_like_an_outage,
        raises_cancelled,
        raises_no_exception,
        commits,
        commits_in_sql,
        raises_rollback,
        closes,
    ],
)
async def test_a_failure_rolls_back_and_counts(streams, group, fault, caplog):
    async def fail_b(entry, context):
        if entry.data == "b":
            attempts.append(entry.attempt)
            await fault(context.tx)

    caplog.set_level("ERROR", "pg_streams")  # xdist cannot pass on half a pair
    attempts = []
    group.add(1, *"abc")
    await group.work(streams, fail_b, max_attempts=2, retry_in=0).drain()
    assert (group.effects(), attempts) == ("a", [1, 2])
    assert group.lag(1) == ("parked", 2)


async def test_counts_a_message_that_the_database_cannot_spell(database, connect):
    async def handler(entry, context):
        raise ValueError("€")

    conninfo = database("ENCODING 'LATIN1' TEMPLATE template0")
    query(conninfo, "CREATE EXTENSION streams")
    streams = connect(conninfo)
    await streams.append("s", "x")
    await streams.work("g", handler, prefix="s", max_attempts=1).drain()
    lag = query(conninfo, "SELECT state, last_error FROM stream_lag('g')")
    assert lag == [("parked", r"ValueError: \u20ac")]


@pytest.mark.parametrize("batch", [None, 10])
async def test_a_handler_puts_off_uncounted(streams, group, batch):
    async def limited(entry, context):
        times.append(time.monotonic())
        if len(times) < 3:
            raise RetryLater(0.2)

    times = []
    group.add(1, *"ab")
    group.work(streams, limited, max_attempts=1, batch=batch)
    await until(lambda: group.effects() == "ab")
    assert times[2] - times[0] >= 0.4


async def test_without_a_transaction(server, connect, group, name):
    async def http(entry, context):
        assert context.tx is None
        open = (
            "SELECT FROM pg_stat_activity WHERE state ~ 'idle in' AND application_name"
        )
        assert not server.rows(f"{open} = %s", name)
        if entry.data == "b" and entry.attempt == 1:
            raise OSError

    group.add(1, *"abc")
    streams = connect(f"{server.conninfo} application_name={name}")
    await group.work(streams, http, transaction=False, retry_in=0).drain()
    assert group.calls == [*"abbc"] and group.view("lag") == (0,)


async def test_a_batch_over_its_time_limit_comes_again_singly(streams, group):
    async def stuck_on_b(entries, context):
        if any(entry.data == "b" for entry in entries):
            await hang()

    group.add(1, *"abc")
    group.work(streams, stuck_on_b, batch=100, max_attempts=1, time_limit=2)
    await until(lambda: group.calls and group.lag(1) == ("parked", 1))
    assert group.calls == ["abc", "a", "b"] and group.effects() == "a"


@pytest.mark.parametrize("stuck_in", ["python", "sql", "spite"])
async def test_the_time_limit(server, streams, group, name, stuck_in):
    async def stuck(entry, context):
        if entry.data != "a":
            return
        contexts.append(context)
        if stuck_in == "sql":
            await context.tx.execute("SELECT pg_sleep(3600)")
        try:
            await hang()
        except asyncio.CancelledError:
            if stuck_in == "python":
                raise
            await over.wait()

    contexts, over = [], asyncio.Event()
    group.add(1, *"ab")
    worker = group.work(streams, stuck, time_limit=2, max_attempts=1)
    await until(lambda: contexts)
    group.add(2, "x")
    await worker.drain()
    assert contexts[0].signal.is_set() and group.lag(1) == ("parked", 1)
    locks = "SELECT FROM pg_locks WHERE relation = %s::regclass"
    await until(lambda: not server.rows(locks, name))
    over.set()
    await until(lambda: contexts[0].tx.closed)
    assert (group.calls, group.effects()) == (["a", "x"], "x")


@pytest.mark.parametrize("how", ["silence", "seek"])
async def test_a_lost_lease(server, relay, connect, group, name, how):
    async def wait_for_signal(entry, context):
        contexts.append(context)
        await context.signal.wait()

    contexts = []
    group.add(1, *"ab")
    streams = connect(relay.conninfo)
    group.work(streams, wait_for_signal, lease=2)
    await until(lambda: contexts)
    if how == "silence":
        relay.silent = True
        relay.freeze()
    else:
        server.rows("SELECT stream_seek_group(%s, %s, 2)", name, f"{name}/1")
    await contexts[0].signal.wait()
    await until(lambda: contexts[0].tx.closed)
    await streams.close(0.2)
    assert (group.calls, group.effects()) == (["a"], "")


@pytest.mark.slow
async def test_a_silent_lease_connection_is_replaced_in_time(relay, connect, group):
    async def slow(entry, context):
        await until(lambda: b"stream_extend" in relay.sent)
        relay.freeze()
        await asyncio.sleep(6.2)
        signals.append(context.signal.is_set())

    signals = []
    group.add(1, "a")
    streams = connect(relay.conninfo)
    group.work(streams, slow, lease=6, transaction=False)
    await until(lambda: signals or len(group.calls) > 1)
    assert signals == [False]
    await streams.close(0.2)


async def test_a_frozen_process_keeps_no_locks(server, streams, group, name):
    source = """
        import asyncio, signal, sys
        from pg_streams import AsyncStreams

        async def handler(entry, context):
            await context.tx.execute(f"LOCK {sys.argv[2]}")
            await context.tx.execute(f"INSERT INTO {sys.argv[2]} (data) VALUES ('!')")
            print(flush=True)
            signal.raise_signal(signal.SIGSTOP)

        async def main():
            streams, name = AsyncStreams(sys.argv[1]), sys.argv[2]
            limits = {"lease": 1, "time_limit": 1}
            worker = streams.work(name, handler, prefix=name + "/", **limits)
            await worker.drain()
            await streams.close()

        asyncio.run(main())
    """
    group.add(1, "a")
    with program(source, server.conninfo, name) as frozen:
        frozen.stdout.readline()
        worker = group.work(streams)
        await until(lambda: group.calls)
        await worker.drain()
        frozen.send_signal(signal.SIGCONT)
        assert frozen.wait(30) == 0
    assert group.effects() == "a"


async def test_a_suspect_claim_runs_alone(server, streams, group, name):
    async def note(entry, context):
        running.add(entry)
        await asyncio.sleep(0.03)
        company.append((any(other.suspect for other in running), len(running)))
        running.remove(entry)

    running, company = set(), []
    group.add("s1", "S")
    group.add("s2", "S")
    server.rows("SELECT stream_create_group(%s, %s)", name, f"{name}/")
    assert len(server.rows("SELECT FROM stream_claim(%s, lease => '0.3 s')", name)) == 2
    for stream in range(30):
        group.add(stream, *"xx")
    group.work(streams, note, concurrency=3)
    await until(lambda: len(group.effects()) == 62)
    assert [count for suspect, count in company if suspect] == [1, 1]
    assert max(count for _, count in company) > 1


async def test_a_silent_transaction_costs_no_attempt(relay, connect, group):
    async def cut_off(entry, context):
        if len(group.calls) == 1:
            relay.freeze_at = b"unanswered"
            await context.tx.execute("SELECT 'unanswered'")

    group.add(1, "a")
    group.work(connect(relay.conninfo), cut_off, max_attempts=1, time_limit=2)
    await until(lambda: group.effects() == "a")
    assert group.calls == ["a", "a"]


async def test_a_transaction_on_a_standby_runs_no_handler(standby, connect, group):
    class Connection(psycopg.AsyncConnection):
        @classmethod
        async def connect(cls, conninfo, **options):
            return await super().connect(next(targets, conninfo), **options)

    targets = iter([standby.conninfo])
    options = {"connection_class": Connection, "min_size": 1, "open": False}
    async with AsyncConnectionPool(group.server.conninfo, **options) as pool:
        group.add(1, "a")
        async with group.work(connect(pool), max_attempts=1):
            await until(group.effects)
    assert group.calls == ["a"]


async def test_stop_aborts_after_its_grace_uncounted(server, connect, group, name):
    group.add(1, "a")
    streams = connect(f"{server.conninfo} application_name={name}")
    worker = group.work(streams, hang, max_attempts=1, concurrency=2)
    await until(lambda: group.calls)
    waiting = start(worker.wait())
    await worker.stop(grace=0.05)
    await waiting
    assert group.effects() == "" and group.lag(1) == ("ready", 0)
    await until(lambda: not backends(server, name))


async def test_ignores_the_sessions_defaults(server, database, connect, stack):
    async def handler(entry, context):
        seen.append(entry.data)

    conninfo, seen = database(), []
    query(conninfo, 'CREATE SCHEMA "a%b"')
    query(conninfo, 'CREATE EXTENSION streams SCHEMA "a%b"')
    options = "-c DateStyle=SQL -c default_transaction_isolation=serializable"
    relay = stack.enter_context(Relay(server))
    streams = connect(f"{conninfo} port={relay.port} options='{options}'")
    streams.work("g", handler, prefix="s")
    await until(lambda: b"stream_wait_group" in relay.sent)
    async with streams.produce("s") as out:
        await out.write("a")
    async with await psycopg.AsyncConnection.connect(conninfo) as tx:
        await streams.append("s2", "b", tx=tx)
    await until(lambda: len(seen) == 3)
    assert set(seen) == {"a", None, "b"}


async def test_bad_arguments_cost_no_entry_an_attempt(streams, group, name):
    for handler, options in (None, {}), (hang, {"time_limit": None}):
        with pytest.raises(TypeError):
            streams.work(name, handler, prefix=name, **options)
    group.add(1, "a")
    await group.work(streams, time_limit=math.inf, max_attempts=1).drain()
    assert group.effects() == "a"


async def test_a_slow_commit_is_no_outage(server, connect, group, name):
    server.rows(
        f"""
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(1.5); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON {name} INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION {name}()
        """
    )
    group.add(1, "a")
    group.work(connect(timeout=1), max_attempts=1)
    await until(lambda: group.effects() == "a")


async def test_outlasts_a_standby_that_refuses_serializable(
    server, standby, relay, connect, group, caplog
):
    options = "options='-c default_transaction_isolation=serializable'"
    hosts = conninfo_at(relay.port, standby.port)
    group.work(connect(f"{hosts} {options} connect_timeout=2"))
    await until(lambda: b"stream_wait_group" in relay.sent)
    relay.silent = True
    relay.cut()
    await until(lambda: "serializable mode" in caplog.text)
    relay.silent = False
    relay.cut()
    group.add(1, "a")
    await until(lambda: group.effects() == "a")


async def test_retry_in_is_asked_after_each_failure(streams, group, caplog):
    def retry_in(attempt):
        asked.append(attempt)
        return ["0 s", "nonsense", "1 h"][attempt - 1]

    async def fail(entry, context):
        raise ValueError

    asked = []
    group.add(1, "a")
    group.work(streams, fail, retry_in=retry_in)
    await until(lambda: len(asked) == 3 and group.lag(1) == ("retrying", 3))
    assert asked == [1, 2, 3] and "retry_in of" in caplog.text


async def test_a_generator_in_disguise_is_never_taken_for_done(streams, group, name):
    async def generator(entry, context):
        yield

    class Callable:
        __call__ = generator

    for handler in functools.partial(generator), Callable(), lambda entry: None:
        with pytest.raises(TypeError, match="handler"):
            streams.work(name, handler, prefix=name)
    group.add(1, "a")
    await streams.work(
        name, lambda *a: generator(*a), prefix=name, max_attempts=1
    ).drain()
    assert group.lag(1) == ("parked", 1)


async def test_outlasts_a_pool_that_takes_no_more_waiters(
    server, connect, group, caplog
):
    options = {"min_size": 1, "max_waiting": 1, "open": False}
    async with AsyncConnectionPool(server.conninfo, **options) as pool:
        group.add(1, "a")
        async with pool.connection():
            worker = group.work(connect(pool), concurrency=3)
            await until(lambda: "TooManyRequests" in caplog.text)
        await worker.drain()
        assert group.effects() == "a"
    group.add(1, "b")
    assert "closed" in str(await error_of(worker.wait()))


async def test_a_default_pool_works_through_pgbouncer(server, connect, group, stack):
    for stream in range(4):
        group.add(stream, *"x" * 10)
    conninfo = stack.enter_context(pgbouncer(server))
    async with AsyncConnectionPool(conninfo, open=False) as pool:
        streams = connect(pool)
        async with group.work(streams, concurrency=4, max_attempts=1) as worker:
            await worker.drain()
        assert group.effects() == "x" * 40
        for _ in range(30):
            async with pool.connection() as conn:
                await streams.append(group.name, "x", tx=conn)
                assert conn.prepare_threshold == 5


async def test_deferred_triggers_run_under_the_handlers_role(
    server, streams, group, name
):
    async def as_role(entry, context):
        await context.tx.execute(f"SET LOCAL ROLE {name}")
        await context.tx.execute(f"UPDATE {name} SET data = 'who'")

    server.rows(
        f"""
        CREATE ROLE {name}; GRANT ALL ON {name} TO {name};
        CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN UPDATE {name} SET data = current_user; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER who AFTER UPDATE ON {name} INITIALLY DEFERRED
            FOR EACH ROW WHEN (new.data = 'who') EXECUTE FUNCTION {name}()
        """
    )
    group.add(1, "a")
    await group.work(streams, as_role).drain()
    assert group.effects() == name


async def test_a_transaction_function_that_gives_none_ends_it(streams, group):
    group.add(1, "a")
    for function in object, contextlib.nullcontext:
        worker = group.work(streams, transaction=function, max_attempts=1)
        assert "what transaction" in str(await error_of(worker.wait()))
    assert group.calls == [] and group.lag(1) == ("ready", 0)


async def test_its_start_does_not_walk_the_backlog(relay, connect, group):
    await group.work(connect(relay.conninfo)).ready
    assert b"stream_get_groups" in relay.sent and b".stream_groups" not in relay.sent


@pytest.mark.parametrize("limit", ["statement_timeout", "transaction_timeout"])
async def test_a_short_limit_of_the_servers_counts_only_handlers(
    server, connect, group, limit, caplog
):
    async def slow_for_b(entry, context):
        await context.tx.execute("SELECT pg_sleep(%s)", [5 * (entry.data == "b")])

    if server.value("SELECT current_setting(%s, true)", limit) is None:
        pytest.skip(f"this PostgreSQL has no {limit}")
    streams = connect(f"{server.conninfo} options='-c {limit}=600'")
    group.work(streams, slow_for_b, max_attempts=1)
    await until(lambda: server.waiting_in("stream_wait_group"))
    await asyncio.sleep(0.8)
    assert "will try again" not in caplog.text
    group.add(1, *"ab")
    await until(lambda: group.lag(1) == ("parked", 1))
    assert group.effects() == "a"
