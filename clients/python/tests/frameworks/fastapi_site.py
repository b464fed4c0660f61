"""A FastAPI site with the recipe's routes.  It connects by PG* variables."""

from fastapi import Depends, FastAPI, Request
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import StreamingResponse
from recipes import run_recipe

from pg_streams import AsyncStreams

app, streams = FastAPI(), AsyncStreams()
app.add_middleware(GZipMiddleware)
names = {"Request": Request, "StreamingResponse": StreamingResponse}
run_recipe("Events from FastAPI", {"app": app, "streams": streams, **names})
names |= {"Depends": Depends, "current_user": lambda: 7}
run_recipe(
    "A user's streams on one connection", {"app": app, "streams": streams, **names}
)


@app.get("/followers")
async def followers():
    return len(streams._state("", "").reader._cursors())
