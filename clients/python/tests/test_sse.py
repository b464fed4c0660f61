"""What sse() does beyond the scenarios, and beyond real servers in frameworks/."""

import asyncio

import psycopg
import pytest
from helpers import start, until
from support import conninfo_at, new_port


@pytest.fixture
def patient(monkeypatch):
    """The status waits for the database, however slow the machine is."""
    monkeypatch.setattr("pg_streams.sse.FIRST_LOOK", 3600)


async def body_of(events):
    return b"".join([chunk async for chunk in events]).decode().replace(":\n\n", "")


def id_of(server, stream):
    return server.value("SELECT stream_id FROM stream_info(%s)", stream)


async def test_the_wire_format(server, streams, name):
    server.append(name, "a\r\n\nid: 9")
    server.append(name, b"\0\xff")
    server.close(name)
    events, id = await streams.sse(name), id_of(server, name)
    assert (events.status, events.headers["x-accel-buffering"]) == (200, "no")
    assert events.headers["content-type"].startswith("text/event-stream")
    assert await body_of(events) == (
        f'event: start\nid: {id}:0\ndata: {{"exists":true}}\n\n'
        f'id: {id}:1\ndata: "a\\r\\n\\nid: 9"\n\n'
        f'id: {id}:2\nevent: bytes\ndata: "AP8="\n\n'
        f'id: {id}:3\nevent: end\ndata: "done"\n\n'
    )


async def test_keeps_alive_and_reports_a_deletion(server, streams, name, patient):
    server.rows("SELECT stream_create(%s)", name)
    chunks = aiter(streams.sse(name, keep_alive=0.01))
    assert [await anext(chunks) for _ in range(4)][1:] == [b":\n\n"] * 3
    server.rows("SELECT stream_delete(%s)", name)
    assert await body_of(chunks) == 'event: gone\ndata: {"code":"ST004"}\n\n'


async def test_an_outage_is_200_and_a_close_is_no_error(connect, name):
    streams = connect(conninfo_at(new_port()))
    events = await streams.sse(name, "1:1")
    assert events.status == 200
    body = start(body_of(events))
    await streams.close()
    assert await body == ""


async def test_survives_a_restart(server, streams, name):
    server.append(name, "before")
    body = start(body_of(await streams.sse(name)))
    await asyncio.to_thread(server.crash)
    await asyncio.to_thread(server.start)
    server.append(name, "after")
    server.close(name)
    data = [line for line in (await body).splitlines() if line.startswith("data")]
    assert data[1:] == ['data: "before"', 'data: "after"', 'data: "done"']


async def test_a_slow_browser_holds_one_batch(server, relay, connect, name):
    server.append(name, *["x" * 10_000] * 100)
    sent, gone = [], asyncio.Event()

    async def send(message):
        sent.append(message)
        if b"xxx" in message.get("body", b""):
            await asyncio.Future()

    async def receive():
        await gone.wait()
        return {"type": "http.disconnect"}

    streams = connect(relay.conninfo, batch=10, poll=0.01)
    serving = start(streams.sse(name)({"method": "GET", "headers": []}, receive, send))
    await until(lambda: len(sent) == 3)
    for _ in range(10):
        await streams.follow(f"{name}2").peek()
    assert relay.bytes_received < 120_000
    gone.set()
    await serving


async def test_a_late_first_look_does_not_repeat_the_end(server, streams, name):
    server.close(name)
    last = f"{id_of(server, name)}:1"
    with psycopg.connect(server.conninfo) as holder:
        holder.execute("LOCK stream_entries")
        events = await streams.sse(name, last)
    assert (events.status, await body_of(events)) == (200, "")


async def test_a_head_request_ends(streams, name):
    sent = asyncio.Queue()
    await streams.sse(name)({"method": "HEAD", "headers": []}, asyncio.Future, sent.put)
    assert sent.get_nowait()["status"] == 200
    assert sent.get_nowait() == {"type": "http.response.body", "body": b""}


async def test_a_500_logs_its_cause(server, connect, name, caplog, patient):
    assert (await connect(f"{server.conninfo} user={name}").sse(name)).status == 500
    assert f'role "{name}" does not exist' in caplog.text


async def test_one_application_serves_each_request_by_its_own_id(server, streams, name):
    async def get(last_event_id):
        sent = asyncio.Queue()
        scope = {
            "method": "GET",
            "headers": [(b"last-event-id", last_event_id.encode())],
        }
        await app(scope, asyncio.Future, sent.put)
        messages = [sent.get_nowait() for _ in range(sent.qsize())]
        return b"".join(message.get("body", b"") for message in messages).count(b'"x"')

    server.append(name, *"xxx")
    server.close(name)
    app, id = streams.sse(name), id_of(server, name)
    assert await asyncio.gather(*map(get, ["", f"{id}:2", "", f"{id}:1"])) == [
        3,
        1,
        3,
        2,
    ]
