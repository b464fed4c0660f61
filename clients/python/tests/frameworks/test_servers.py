"""Server-Sent Events from FastAPI and Django, under real servers on Unix sockets."""

import os
import socket
import sys
from contextlib import contextmanager, suppress

import h2.connection
import httpx
import pytest
from support import DEADLINE, WORK, eventually, new_port, query, running

COMMANDS = {
    "fastapi": "uvicorn fastapi_site:app --uds {}",
    "django": "uvicorn django_site:asgi --factory --lifespan off --uds {}",
    "gevent": "gunicorn django_site:wsgi() -k gevent --graceful-timeout 600 -b unix:{}",
    "http2": "hypercorn fastapi_site:app --workers 0 -b unix:{}",
}


@pytest.fixture
def db(database):
    conninfo = database()
    query(conninfo, "CREATE EXTENSION streams")
    for table in "orders", "invoices":
        query(conninfo, f"CREATE TABLE {table} (id serial, item text)")
    return conninfo


@pytest.fixture
def site(server, db, name, stack):
    """Start a site.  Give its process, an HTTP client for it, and its socket."""

    def answers(http):
        with suppress(httpx.TransportError):
            return http.get("/nothing")

    def site(kind):
        path = str(WORK / f"http{new_port()}")
        command = COMMANDS[kind].format(path).split()
        env = {**os.environ, "PGPORT": str(server.port), "PGDATABASE": name}
        env["XDG_RUNTIME_DIR"] = env["HOME"] = str(WORK)
        process = stack.enter_context(running(sys.executable, "-m", *command, env=env))
        stack.callback(lambda: (process.terminate(), process.wait(DEADLINE)))
        transport = httpx.HTTPTransport(uds=path)
        http = httpx.Client(
            transport=transport, base_url="http://site", timeout=DEADLINE
        )
        stack.enter_context(http)
        eventually(lambda: answers(http))
        return process, http, path

    return site


@contextmanager
def events(http, path, **headers):
    """Give the data of each event as it arrives.  httpx asks for gzip."""
    with http.stream("GET", path, headers=headers) as response:
        assert response.status_code == 200
        assert response.headers["content-encoding"] != "gzip"
        yield (line[6:] for line in response.iter_lines() if line.startswith("data"))


@pytest.mark.parametrize("kind", ["fastapi", "django", "gevent"])
def test_events_arrive_live_resume_and_let_the_server_stop(site, db, kind):
    process, http, _ = site(kind)
    with events(http, "/answers/1") as data:
        assert next(data) == '{"exists":false}'
        for token in "ab":
            query(db, "SELECT stream_append('answer:1', %s)", token)
            assert next(data) == f'"{token}"'
    query(db, "SELECT stream_close('answer:1')")
    with events(http, "/answers/1", **{"last-event-id": "1:1"}) as data:
        assert list(data) == ['{"exists":true}', '"b"', '"done"']
    with events(http, "/answers/endless") as data:
        next(data)
        process.terminate()
        assert list(data) == []
    process.wait(DEADLINE)


def test_an_asgi_route_serves_any_number_of_requests(site, db):
    _, http, _ = site("fastapi")
    query(db, "SELECT stream_append_batch('prices', '{a,b}'), stream_close('prices')")
    for last, rest in ("1:1", 2), ("", 3), ("1:2", 1):
        with events(http, "/prices", **{"last-event-id": last}) as data:
            assert list(data)[1:] == ['"a"', '"b"', '"done"'][-rest:]


def test_a_users_streams_come_on_one_connection_and_resume(site, db):
    _, http, _ = site("fastapi")
    assert http.get("/events").status_code == 404
    query(db, "SELECT stream_create_feed('user/')")
    [(head,)] = query(db, "SELECT stream_feed_head('user/')")
    expected = [f'{{"stream":"user/7/{chat}","seq":1,"data":"x"}}' for chat in "ab"]
    with events(http, "/events") as data:
        assert next(data) == '{"exists":true}'
        for stream in "user/7/a", "user/70/a", "user/7/b":
            query(db, "SELECT stream_append(%s, 'x')", stream)
        assert [next(data), next(data)] == expected
    with events(http, "/events", **{"last-event-id": str(head)}) as data:
        assert [next(data) for _ in range(3)][1:] == expected


def test_djangos_orm_works_beside_the_client_under_gevent(site, db):
    _, http, _ = site("gevent")
    with events(http, "/answers/open") as data:
        next(data)
        assert [http.get(f"/order/{item}").status_code for item in "ab"] == [200, 200]
    billed = "SELECT item FROM invoices ORDER BY item"
    eventually(lambda: query(db, billed) == [("a",), ("b",)])


def test_a_client_of_http2_may_leave_early(site):
    def send():
        sock.sendall(peer.data_to_send())

    _, http, path = site("http2")
    peer = h2.connection.H2Connection()
    with socket.socket(socket.AF_UNIX) as sock:
        sock.connect(path)
        peer.initiate_connection()
        request = {":method": "GET", ":scheme": "http", ":authority": "site"}
        for id, route in (1, "/prices"), (3, "/answers/1"):
            peer.send_headers(id, [*request.items(), (":path", route)], end_stream=True)
        send()
        eventually(lambda: http.get("/followers").json() == 2)
        for id in 1, 3:
            peer.reset_stream(id)
        send()
        eventually(lambda: http.get("/followers").json() == 0)
