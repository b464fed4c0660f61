"""The servers under test: PostgreSQL, reached through psql, and Redis."""

import os
import secrets
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .processes import BenchError, children, running

SQL_FOLDER = Path(__file__).parent.parent / "sql"

# No contender should lose to a poor plan for a table that starts out empty.
DATABASE_SETTINGS = (
    "plan_cache_mode=force_generic_plan", "enable_seqscan=off", "enable_bitmapscan=off", "jit=off",
    "synchronous_commit=on", "streams.shared_channel=streams", "streams.default_ttl=0",
)


def work_folder() -> Path:
    """Where setup.sh put the tools and the throw-away server."""
    return Path(os.environ["BENCH_WORK"])


@contextmanager
def flush_delay(microseconds: int) -> Iterator[None]:
    """Slow down every flush of the throw-away servers; see slow_flush.c."""
    if microseconds == 0:
        yield
        return
    with open(work_folder() / "flush_delay", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), struct.pack("I", microseconds), 0)
        try:
            yield
        finally:
            os.pwrite(file.fileno(), struct.pack("I", 0), 0)


@dataclass(frozen=True)
class Database:
    conninfo: str

    def _psql(self, *arguments: str, script: str = "") -> list[list[str]]:
        done = subprocess.run(["psql", "-XAtq", "-v", "ON_ERROR_STOP=1", "-d", self.conninfo,
                               *arguments], input=script, text=True, capture_output=True)
        if done.returncode != 0:
            raise BenchError(done.stderr.strip())
        return [line.split("|") for line in done.stdout.splitlines()]

    def run(self, script: str) -> list[list[str]]:
        return self._psql(script=script)

    def run_file(self, name: str, **variables: float) -> list[list[str]]:
        return self._psql("-f", str(SQL_FOLDER / name),
                          *(f"--set={key}={value}" for key, value in variables.items()))

    def value(self, query: str) -> str:
        return self.run(query)[0][0]


class Postgres:
    """The server that the user named, or else a throw-away one of bench/run."""

    def __init__(self, conninfo: str | None, settings: Sequence[str] = (),
                 name: str = "bench") -> None:
        self.settings = (*DATABASE_SETTINGS, *settings)
        self.is_own = conninfo is None
        self.pid = None
        if conninfo is None:
            pid, _, _, port, *_ = (work_folder() / name / "postmaster.pid").read_text().splitlines()
            self.pid, conninfo = int(pid), f"port={port} dbname=postgres"
            if not children(self.pid):
                raise BenchError("could not list the server's processes; this needs Linux "
                                 "with /proc/PID/task/PID/children")
        self.admin = Database(conninfo)

    def setting(self, name: str) -> str:
        return self.admin.value(f"SHOW {name}")

    @cached_property
    def functions(self) -> set[str]:
        """The names of those that its version of the extension has."""
        with self.scratch_database() as database:
            return {name for name, in database.run(
                "SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace")}

    def _database(self, name: str) -> Database:
        conninfo = self.admin.conninfo
        if "://" in conninfo:
            return Database(f"{conninfo}{'&' if '?' in conninfo else '?'}dbname={name}")
        return Database(f"{conninfo} dbname={name}")

    @contextmanager
    def scratch_database(self) -> Iterator[Database]:
        name = f"streams_bench_{secrets.token_hex(4)}"
        try:
            self.admin.run(f"CREATE DATABASE {name} TEMPLATE template0")
            self.admin.run("".join(f"ALTER DATABASE {name} SET {key} = $v${value}$v$;"
                                   for key, _, value in (s.partition("=") for s in self.settings)))
            database = self._database(name)
            database.run_file("reset.sql")
            yield database
        finally:
            self.admin.run(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def preallocate_wal(self, segments: int) -> None:
        """Leave WAL files to recycle, or the first contender would pay for creating them."""
        switch = "SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal();"
        self.admin.run(switch * segments + "CHECKPOINT;")


@dataclass(frozen=True)
class Redis:
    socket: Path
    pid: int
    port: int  # on loopback, or 0


def _accepts_connections(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def fresh_redis(over_tcp: bool = False) -> Iterator[Redis]:
    """An empty Redis that flushes before it answers, on the throw-away server's disk."""
    work = work_folder()
    shim = {"LD_PRELOAD": str(work / "slow_flush.so"), "SLOW_FLUSH_FILE": str(work / "flush_delay")}
    with tempfile.TemporaryDirectory(dir=work) as folder:
        path = Path(folder, "socket")
        port = _free_port() if over_tcp else 0
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port),
                   "--unixsocket", str(path), "--dir", folder,
                   "--appendonly", "yes", "--appendfsync", "always", "--save", "",
                   "--auto-aof-rewrite-percentage", "0", "--loglevel", "warning"]
        with running(command, shim) as process:
            deadline = time.monotonic() + 30
            while not _accepts_connections(path):
                if process.poll() is not None or time.monotonic() > deadline:
                    process.kill()
                    raise BenchError("Redis did not start: " + "".join(process.communicate()))
                time.sleep(0.01)
            yield Redis(path, process.pid, port)
