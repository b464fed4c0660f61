"""Each library as tx and as transaction, by its recipe in docs/clients-python.md."""

import asyncio
import inspect
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import asyncpg
import pydantic
import pytest
import sqlalchemy
from helpers import error_of, stored, until
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool
from recipes import run_recipe
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from support import WORK, query

from pg_streams import AsyncStreams, FeedEntry, Streams

MOMENT = datetime(2999, 1, 2, 3, 4, 5, 6, UTC)
READ_FEED = "SELECT * FROM stream_read_feed('order/')"

LIBRARIES = {
    "psycopg": "psycopg",
    "asyncpg": "asyncpg",
    "sqlalchemy+psycopg": "SQLAlchemy",
    "sqlalchemy+psycopg2": "SQLAlchemy",
    "async sqlalchemy+psycopg": "SQLAlchemy with asyncio",
    "async sqlalchemy+asyncpg": "SQLAlchemy with asyncio",
    "django": "Django",
}


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str | None]


class Order(Base):
    __tablename__ = "orders"


class Invoice(Base):
    __tablename__ = "invoices"


async def library_names(library, port, name, stack):
    """Return what the library's recipe takes for granted."""
    where = {"host": str(WORK), "port": port, "user": "postgres"}
    driver = library.partition("+")[2]
    url = f"postgresql+{driver}://postgres@/{name}?host={WORK}&port={port}"
    models = {"Order": Order, "Invoice": Invoice}
    if library == "psycopg":
        pool = AsyncConnectionPool(
            kwargs={**where, "dbname": name}, min_size=2, open=False
        )
        return {"pool": await stack.enter_async_context(pool)}
    if library == "asyncpg":
        pool = await asyncpg.create_pool(**where, database=name, min_size=1)
        stack.callback(pool.terminate)
        return {"pool": pool}
    if library == "django":
        from django.db import connections
        from django_site import NAMES

        connections.settings["default"].update(NAME=name, PORT=port)
        return dict(NAMES)
    if library.startswith("async"):
        stack.push_async_callback((engine := create_async_engine(url)).dispose)
        return {"engine": engine, "async_sessionmaker": async_sessionmaker, **models}
    stack.callback((engine := sqlalchemy.create_engine(url)).dispose)
    return {"engine": engine, "sessionmaker": sessionmaker, **models}


class Shop:
    """A recipe at work.  Its tests are written once, for async and blocking code."""

    def __init__(self, library, conninfo, names):
        self.library, self.conninfo, self.names = library, conninfo, names
        self.is_async = library in ("psycopg", "asyncpg") or "async " in library
        self.streams = (AsyncStreams if self.is_async else Streams)(conninfo)

    async def call(self, function, *args, **options):
        def in_thread():
            try:
                return function(*args, **options)
            finally:
                if self.library == "django":
                    self.names["connection"].close()

        if not self.is_async:
            return await asyncio.to_thread(in_thread)
        result = function(*args, **options)
        return await result if inspect.iscoroutine(result) else result

    def in_order(self, steps):
        """Make a function of a generator that yields what async code would await."""

        async def awaiting(*args):
            for step in steps(*args):
                if inspect.isawaitable(step):
                    await step

        return awaiting if self.is_async else lambda *args: list(steps(*args))

    def sql(self, tx, text):
        if self.library == "django":
            return tx.cursor().execute(text)
        return tx.execute(sqlalchemy.text(text) if "alchemy" in self.library else text)

    async def start(self, then=None, **options):
        """Run the recipe.  Its handler goes on with the steps of then(entry, tx)."""

        def work(group, bill, **given):
            def handler(entry, context):
                yield bill(entry, context)
                if then:
                    yield from then(entry, context.tx)

            return self.streams.work(group, self.in_order(handler), **given, **options)

        self.names["streams"] = SimpleNamespace(work=work, append=self.streams.append)
        await self.call(run_recipe, LIBRARIES[self.library], self.names)

    async def place(self, *items):
        for item in items:
            await self.call(self.names["place"], item)

    def rows(self, sql):
        return query(self.conninfo, sql)

    def invoices(self):
        return sorted(item for (item,) in self.rows("SELECT item FROM invoices"))

    async def settles(self, invoices, parked):
        state = (
            "SELECT stream FROM stream_lag('bill') WHERE state = 'parked' ORDER BY 1"
        )
        expected = invoices, [(f"order/{item}",) for item in parked]
        await until(lambda: (self.invoices(), self.rows(state)) == expected)


@pytest.fixture(params=LIBRARIES)
def open_shop(request, server, database, name):
    conninfo = database()
    query(conninfo, "CREATE EXTENSION streams")
    for table in "orders", "invoices":
        query(conninfo, f"CREATE TABLE {table} (id serial, item text)")

    @asynccontextmanager
    async def open_shop():
        async with AsyncExitStack() as stack:
            names = await library_names(request.param, server.port, name, stack)
            shop = Shop(request.param, conninfo, names)
            stack.push_async_callback(shop.call, shop.streams.close, 2)
            yield shop

    return open_shop


async def test_the_recipe_commits_together_or_not_at_all(open_shop):
    async with open_shop() as shop:
        await shop.start()
        await shop.place("tea", "100% :rice $1")
        await shop.settles(["100% :rice $1", "tea"], [])
        shop.rows("SELECT stream_close('order/late')")
        assert (await error_of(shop.place("late"))).code == "ST001"
        assert len(shop.rows("SELECT FROM orders")) == 2


async def test_what_a_handler_does_commits_only_with_its_acknowledgement(
    open_shop, name
):
    def then(entry, tx):
        streams, log = shop.streams, f"log/{entry.data}"
        yield streams.create(log, ttl="1 day", metadata={"a": 1}, tx=tx)
        yield streams.append(log, b"\0", tx=tx, key="k")
        yield streams.append_batch(log, ["a", {}], tx=tx, expected_seq=1)
        yield streams.append_batch(log, ["a", b"b"], tx=tx, key="mixed")
        yield streams.end(log, tx=tx)
        yield streams.delete("none", tx=tx)
        match entry.data:
            case "commits":
                yield shop.sql(tx, "COMMIT")
            case "commits its way" if shop.library != "asyncpg":
                yield tx.commit()
            case "rolls back":
                yield shop.sql(tx, "ROLLBACK")
            case "role":
                yield shop.sql(tx, f"SET LOCAL ROLE {name}")
            case "slow":
                yield shop.sql(tx, "SELECT pg_sleep(3600)")
        if entry.data.startswith(("throws", "commits")):
            raise ValueError

    bad = ["commits", "commits its way", "rolls back", "slow", "throws"]
    async with open_shop() as shop:
        shop.rows(f"CREATE ROLE {name}")
        shop.rows(f"GRANT ALL ON invoices, invoices_id_seq TO {name}")
        await shop.start(then, max_attempts=1, time_limit=4)
        await shop.place("good", "role", *bad, "then good")
        await shop.settles(["good", "role", "then good"], bad)
        logs = shop.rows("SELECT stream, last_seq FROM stream_list('log/')")
        assert logs == [("log/good", 6), ("log/role", 6), ("log/then good", 6)]


async def test_a_projection_commits_with_its_checkpoint(open_shop):
    def apply(entries, context):
        for entry in entries:
            yield shop.names["bill"](entry, context)
        yield shop.streams.create_feed("other/", keep="1 h", tx=context.tx)
        yield shop.streams.schedule("later", b"", after="1 h", key="k", tx=context.tx)
        yield shop.streams.schedule("later", "", at=MOMENT, tx=context.tx)
        yield shop.streams.unschedule("later", "k", tx=context.tx)
        batches.append(entries)
        if len(batches) == 1:
            yield shop.sql(context.tx, "COMMIT")

    def work(group, bill, **given):
        return shop.streams.project(group, shop.in_order(apply), **given, retry_in=0)

    batches = []
    async with open_shop() as shop:
        shop.rows("SELECT stream_create_feed('order/'), stream_append('order/1', 'a')")
        shop.rows("SELECT stream_append('order/2', '\\x00ff'::bytea)")
        shop.names["streams"] = SimpleNamespace(work=work)
        await shop.call(run_recipe, LIBRARIES[shop.library], shop.names)
        await until(lambda: shop.rows("SELECT FROM stream_feeds")[1:])
        assert shop.rows("SELECT item FROM invoices ORDER BY id") == [("a",), (None,)]
        assert shop.rows("SELECT due_at FROM stream_scheduled") == [(MOMENT,)]
        feed = [FeedEntry(*row) for row in shop.rows(READ_FEED)]
        assert batches == [feed, feed] and type(batches[0][1].bytes) is bytes


async def test_the_recipe_of_a_read_model(server, database, name):
    conninfo = database()
    query(conninfo, "CREATE EXTENSION streams")
    query(conninfo, "CREATE TABLE sales (item text PRIMARY KEY, sold int)")
    async with AsyncStreams(conninfo) as streams:
        await streams.append_batch("order/1", ["tea", "rice"])
        await streams.end("order/1")
        await run_recipe("A read model", names := {"streams": streams})
        await streams.append("order/2", "tea")
        await names["projection"].drain()
    assert query(conninfo, "TABLE sales ORDER BY 1") == [("rice", 1), ("tea", 2)]


async def test_a_dead_connection_costs_no_attempt(open_shop):
    def terminate():
        shop.rows(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            " AND backend_type = 'client backend'"
        )

    def then(entry, tx):
        if entry.data == "during" and not cut:
            cut.append(terminate())
            yield shop.sql(tx, "SELECT 1")

    cut = []
    async with open_shop() as shop:
        await shop.start(then, max_attempts=1)
        await shop.place("before")
        await shop.settles(["before"], [])
        terminate()
        for item in "after", "during":
            shop.rows(f"SELECT stream_append('order/{item}', '{item}')")
        await until(lambda: cut)
        await shop.settles(["after", "before", "during"], [])


async def test_a_stale_expected_seq_tells_the_last_seq(open_shop, caplog):
    def then(entry, tx):
        yield shop.streams.append(entry.stream, "x", expected_seq=7, tx=tx)

    async with open_shop() as shop:
        await shop.start(then, max_attempts=1)
        await shop.place("tea")
        await shop.settles([], ["tea"])
    [error] = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert (error.code, error.last_seq) == ("ST002", 1)


async def test_pools_and_engines_are_no_transactions(server, streams, name):
    url = f"postgresql+psycopg://postgres@/postgres?host={WORK}&port={server.port}"
    engine = sqlalchemy.create_engine(url)
    for tx in (
        engine,
        sessionmaker(engine),
        asyncpg.create_pool(),
        sessionmaker(engine)(),
    ):
        with pytest.raises(TypeError, match="tx"):
            await streams.append(name, "x", tx=tx)
    assert stored(server, name) == []


async def test_a_pydantic_model_is_json(server, streams, name):
    class Price(pydantic.BaseModel):
        amount: Decimal

    await streams.append(name, [Price(amount="1.10")])
    assert stored(server, name) == ['[{"amount":"1.10"}]']


async def test_default_pools_work_through_pgbouncer(server, pooler, name):
    async def with_psycopg(entry, context):
        await context.tx.execute("SELECT %s::int", [entry.seq])

    async def with_sqlalchemy(entry, context):
        await context.tx.execute(sqlalchemy.text("SELECT :n + 1"), {"n": entry.seq})

    for stream in range(4):
        server.append(f"{name}/{stream}", *"x" * 10)
    names = {"AsyncConnectionPool": AsyncConnectionPool, "AsyncStreams": AsyncStreams}
    await run_recipe("Through PgBouncer", names := {**names, "pgbouncer_url": pooler})
    engine = create_async_engine(
        "postgresql+psycopg://", connect_args=conninfo_to_dict(pooler)
    )
    async with names["pool"], names["streams"] as streams:
        for group, handler, how in ("a", with_psycopg, True), (
            "b",
            with_sqlalchemy,
            engine.begin,
        ):
            options = {"concurrency": 4, "max_attempts": 1, "transaction": how}
            async with streams.work(
                name + group, handler, prefix=name, **options
            ) as worker:
                await worker.drain()
            lag = "SELECT lag FROM stream_groups WHERE group_name = %s"
            assert server.value(lag, name + group) == 0
    await engine.dispose()
