"""Connection strings, addresses, and the failures that no retry will cure."""

import asyncio
import os
import socket
import traceback

import pytest
from helpers import error_of
from relay import Relay
from support import conninfo_at

from pg_streams import AsyncStreams, StreamReader, Streams


@pytest.mark.parametrize("scheme", ["postgresql+psycopg", " postgresql+asyncpg"])
async def test_a_url_of_sqlalchemy_connects(server, connect, name, scheme):
    where = f"host={os.environ['PGHOST']}&port={server.port}"
    streams = connect(f"{scheme}://postgres:secret@/postgres?{where}\n")
    assert await streams.append(name, "a") == 1


@pytest.mark.parametrize(
    "conninfo",
    [
        "mysql://app:hunter2@localhost/app",
        "postgresql://app:a@hunter2@localhost/app",
        "postgresql://app:hunter2/a@localhost/app",
        "postgresql://app:1/hunter2@localhost/app",
        "postgresql://app:hunter2%@localhost/app",
        "postgresql://app:hunter2@[::1/app",
        "password=a hunter2",
    ],
)
def test_a_bad_connection_string_is_refused_without_its_password(conninfo):
    for client in AsyncStreams, Streams:
        with pytest.raises(ValueError, match="connection string") as caught:
            client(conninfo)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


async def test_a_refused_login_fails_at_once(server, pooler, database, connect, name):
    closed = database()
    server.rows(f"CREATE ROLE {name} LOGIN")
    server.rows(f"REVOKE CONNECT ON DATABASE {name} FROM PUBLIC")
    for conninfo, code in [
        (f"{server.conninfo} user=nobody", "28000"),
        (f"{server.conninfo} dbname=nowhere", "3D000"),
        (f"{closed} user={name}", "42501"),
        (closed, "42883"),
        (f"{pooler} password=hunter2", "28P01"),
        (f"{pooler} options='-c work_mem=1MB'", "08P01"),
        (f"{server.conninfo} options='-c no_such_setting=1'", "42704"),
        (f"{server.conninfo} options='-c work_mem=lots'", "22023"),
        (f"{server.conninfo} options='-c shared_buffers=1GB'", "55P02"),
        (f"{server.conninfo} sslmode=strict", "08001"),
    ]:
        streams = connect(conninfo)
        worker = streams.work(name, print, prefix=name)
        for call in (
            streams.append(name, "x"),
            streams.text(name),
            streams.end(name),
            worker.ready,
        ):
            error = await error_of(call)
            assert (error.code, error.outcome_unknown) == (code, False), conninfo
            assert "hunter2" not in str(error)


async def test_a_server_without_tls_fails_at_once(connect, name):
    async def refuse(reader, writer):
        await reader.read(8)
        writer.write(b"N")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as plain:
        port = plain.sockets[0].getsockname()[1]
        streams = connect(
            f"host=127.0.0.1 port={port} sslmode=require gssencmode=disable"
        )
        error = await error_of(streams.append(name, "x"))
    assert (error.code, error.outcome_unknown) == ("08001", False)
    assert "SSL" in str(error)


@pytest.mark.parametrize("given_in", ["conninfo", "environment"])
async def test_passes_over_a_silent_host(server, relay, name, given_in, monkeypatch):
    relay.silent = True
    conninfo = conninfo_at(relay.port, server.port)
    if given_in == "environment":
        monkeypatch.setenv("PGHOST", ",".join([os.environ["PGHOST"]] * 2))
        monkeypatch.setenv("PGPORT", f"{relay.port},{server.port}")
        conninfo = ""
    server.append(name, "through")
    async with StreamReader(conninfo, timeout=1) as reader:
        assert (await anext(reader.follow(name))).data == "through"
    assert relay.connections >= 1


async def test_tries_the_second_address_of_a_name(server, connect, name, stack):
    async def resolve(host, port, **_):
        addresses = "127.0.0.2", "127.0.0.1"
        return [(socket.AF_INET, 0, 0, "", (each, port)) for each in addresses]

    relay = stack.enter_context(Relay(server, tcp=True))
    stack.enter_context(socket.create_server(("127.0.0.2", relay.port)))  # is silent
    asyncio.get_running_loop().getaddrinfo = resolve
    plain = "sslmode=disable gssencmode=disable"
    streams = connect(f"host=localhost port={relay.port} {plain}", timeout=1)
    assert await streams.append(name, "a") == 1
