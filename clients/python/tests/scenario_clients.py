"""Drives the async client and the blocking one in the same way, for the scenarios."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psycopg

from pg_streams import AsyncStreams, Streams


class Response:
    """An HTTP response, whose events are taken as an EventSource would give them."""

    def __init__(self, status, headers, next_piece, hang_up):
        self.status, self.headers = status, headers
        self._next_piece, self.close = next_piece, hang_up
        self._unread, self._id = b"", None

    def __aiter__(self):
        return self

    async def __anext__(self):
        while True:
            while b"\n\n" not in self._unread:
                if not (piece := await self._next_piece()):
                    raise StopAsyncIteration
                self._unread += piece
            block, self._unread = self._unread.split(b"\n\n", 1)
            event, data = {"event": "message"}, []
            for line in block.splitlines():
                name, _, value = line.decode().partition(":")
                if name == "data":
                    data.append(value.removeprefix(" "))
                elif name:
                    event[name] = value.removeprefix(" ")
            self._id = event.get("id", self._id)
            if data:
                return {**event, "id": self._id, "data": "\n".join(data)}


class AsyncDriver:
    client = AsyncStreams
    connect = staticmethod(psycopg.AsyncConnection.connect)

    async def call(self, function, *args, **options):
        result = function(*args, **options)
        return await result if inspect.iscoroutine(result) else result

    def handler(self, body):
        return body

    async def ready(self, worker):
        await worker.ready

    async def produce(self, client, args, options, body):
        async with client.produce(*args, **options) as out:
            await body(out)
        return out.status

    async def take(self, source, count):
        items = []
        while len(items) != count and (item := await anext(source, None)) is not None:
            items.append(item)
        return items

    async def sql(self, conn, query, params):
        cursor = psycopg.AsyncRawCursor(conn) if params else conn.cursor()
        await cursor.execute(query, params or None)
        return await cursor.fetchall() if cursor.description is not None else []

    async def get(self, app, headers):
        """Call the ASGI application as a server would."""
        sent, gone = asyncio.Queue(1), asyncio.Event()

        async def receive():
            await gone.wait()
            return {"type": "http.disconnect"}

        async def next_piece():
            return (
                b"" if serving.done() and sent.empty() else (await sent.get())["body"]
            )

        async def hang_up():
            gone.set()
            await serving

        pairs = [(k.lower().encode(), v.encode()) for k, v in headers.items()]
        scope = {"type": "http", "method": "GET", "headers": pairs}
        serving = asyncio.create_task(app(scope, receive, sent.put))
        start = await sent.get()
        answered = {k.decode(): v.decode() for k, v in start["headers"]}
        return Response(start["status"], answered, next_piece, hang_up)

    def close(self):
        pass


class BlockingDriver(AsyncDriver):
    """Each call gets a thread.  A handler's steps run on the test's event loop."""

    client = Streams
    connect = staticmethod(psycopg.connect)

    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(1000)

    async def call(self, function, *args, **options):
        if inspect.iscoroutinefunction(function):
            return await function(*args, **options)
        running = self._threads.submit(function, *args, **options)
        return await asyncio.wrap_future(running)

    def handler(self, body):
        def blocking(*args):
            return asyncio.run_coroutine_threadsafe(body(*args), self._loop).result()

        return blocking

    async def ready(self, worker):
        await self.call(worker.ready)

    async def produce(self, client, args, options, body):
        def produce():
            with client.produce(*args, **options) as out:
                self.handler(body)(out)
            return out.status

        return await self.call(produce)

    async def take(self, source, count):
        if isinstance(source, Response):
            return await super().take(source, count)
        return await self.call(list, islice(source, count))

    async def sql(self, conn, query, params):
        cursor = psycopg.RawCursor(conn) if params else conn.cursor()
        await self.call(cursor.execute, query, params or None)
        return cursor.fetchall() if cursor.description is not None else []

    async def get(self, app, headers):
        """Call the WSGI application as a server would."""
        started = []
        environ = {"REQUEST_METHOD": "GET"}
        for name, value in headers.items():
            environ["HTTP_" + name.upper().replace("-", "_")] = value
        body = await self.call(app, environ, lambda *answer: started.extend(answer))
        status, answered = started

        async def next_piece():
            return await self.call(next, body, b"")

        async def hang_up():
            if not body.gi_running:
                await self.call(body.close)

        return Response(int(status[:3]), dict(answered), next_piece, hang_up)

    def close(self):
        self._threads.shutdown(wait=False)
