"""The HTTP servers under test: pg_streams, and the protocol's reference server."""

import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from .processes import BenchError, running
from .servers import Database, work_folder

BENCH = Path(__file__).parents[1]
SECRET = {"PG_STREAMS_SECRET": secrets.token_hex(32)}


@dataclass(frozen=True)
class Gateway:
    pid: int
    port: int
    metrics_port: int = 0
    token: str = "none"

    def connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=60)

    def request(self, connection: HTTPConnection, method: str, path: str, body: str = "",
                headers: Mapping[str, str] | None = None, expected: Sequence[int] = ()) -> bytes:
        """Return the body of a response that is a success, or has an expected status."""
        connection.request(method, path, body or None, {
            "Authorization": f"Bearer {self.token}", "Content-Type": "text/plain",
            **(headers or {})})
        response = connection.getresponse()
        text = response.read()
        if response.status >= 300 and response.status not in expected:
            raise BenchError(f"{method} {path} gave {response.status}: {text.decode()}")
        return text

    def metric(self, name: str) -> int:
        with closing(replace(self, port=self.metrics_port).connect()) as connection:
            text = self.request(connection, "GET", "/metrics").decode()
        return int(re.findall(rf"^pg_streams_{name} (\d+)$", text, re.MULTILINE)[0])


@cache
def _built(*command: str) -> str:
    done = subprocess.run([BENCH / command[0], *command[1:]], text=True, capture_output=True)
    if done.returncode != 0:
        raise BenchError(done.stderr.strip())
    return done.stdout.strip()


def _await_port(process: "subprocess.Popen[str]", words: str) -> int:
    assert process.stderr
    lines = []
    for line in process.stderr:
        if found := re.search(rf"{words} http://\S+:(\d+)", line):
            return int(found[1])
        lines.append(line)
    raise BenchError("the HTTP server did not start: " + "".join(lines))


@contextmanager
def pg_streams(database: Database, *options: str) -> Iterator[Gateway]:
    """It checks tokens, and comes with one for everything."""
    program = _built("build_server")
    rights = ("--read=*", "--append=*", "--manage=*", "--expires=1 day")
    token = subprocess.check_output([program, "token", *rights], env=SECRET, text=True).strip()
    with running([program, "serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0",
                  f"--dbname={database.conninfo}", *options], SECRET) as process:
        yield Gateway(process.pid, _await_port(process, "listening on"),
                      _await_port(process, "metrics on"), token)


@contextmanager
def reference_server() -> Iterator[Gateway]:
    """On its file store, on the throw-away server's disk.  It checks no tokens."""
    work = work_folder()
    shim = {"LD_PRELOAD": str(work / "slow_flush.so"), "SLOW_FLUSH_FILE": str(work / "flush_delay"),
            # With io_uring, its flushes would not pass through the shim.
            "UV_USE_IO_URING": "0"}
    with tempfile.TemporaryDirectory(dir=work) as folder, running(
            [_built("clients/interpreter", "node"), str(BENCH / "clients/reference_server.mjs"),
             folder], shim) as process:
        yield Gateway(process.pid, _await_port(process, "listening on"))
