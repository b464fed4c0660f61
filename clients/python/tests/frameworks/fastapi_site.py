"""A FastAPI site with the recipe's routes.  It connects by PG* variables."""

from fastapi import FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import StreamingResponse
from recipes import run_recipe

from pg_streams import AsyncStreams

app, streams = FastAPI(), AsyncStreams()
app.add_middleware(GZipMiddleware)
names = {"Request": Request, "StreamingResponse": StreamingResponse}
run_recipe("Events from FastAPI", {"app": app, "streams": streams, **names})


@app.get("/followers")
async def followers():
    return len(streams._reader_for("")._cursors())
