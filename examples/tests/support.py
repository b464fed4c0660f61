"""Servers, child processes and waiting, also for the tests of clients/python.

The test scripts set the environment.
"""

import os
import re
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

EXAMPLES = Path(__file__).resolve().parent.parent
WORK = Path(os.environ["WORK"])
AS_SERVER_USER = os.environ["AS_SERVER_USER"].split()
JDBC_JAR = os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar")
DEADLINE = 30


def eventually(condition):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def new_port():
    """A number for a socket in WORK that no other test process has."""
    for port in range(6000, 60000):
        with suppress(FileExistsError):
            (WORK / f"port{port}").touch(exist_ok=False)
            return port


def conninfo_at(*ports):
    hosts = ",".join([str(WORK)] * len(ports))
    return (
        f"host={hosts} port={','.join(map(str, ports))} user=postgres dbname=postgres"
    )


def output_of(*command):
    return subprocess.check_output(command, encoding="utf-8", timeout=DEADLINE)


def compiled(source, folder):
    """Build a program on libpq."""
    folders = output_of(os.environ["PG_CONFIG"], "--includedir", "--libdir")
    include, lib = folders.splitlines()
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{include}", f"-L{lib}", "-lpq"]
    output_of("gcc", source, *flags, "-o", folder / source.stem)
    return folder / source.stem


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, encoding="utf-8", **options) as process:
        try:
            yield process
        finally:
            process.kill()


def as_server_user(*command):
    subprocess.run([*AS_SERVER_USER, *command], cwd=WORK, check=True, timeout=DEADLINE)


def query(conninfo, sql, *params):
    with psycopg.connect(conninfo, autocommit=True) as conn:
        cursor = conn.execute(sql, params or None)
        return cursor.fetchall() if cursor.description is not None else None


class Server:
    """A data folder under WORK.  Each query connects anew, so restarts do no harm."""

    def __init__(self, name):
        self.data = WORK / name
        self.log = WORK / f"{name}.log"
        settings = (self.data / "postgresql.conf").read_text()
        self.port = int(re.findall(r"^port = (\d+)", settings, re.M)[-1])
        self.conninfo = conninfo_at(self.port)

    def copy(self, *settings):
        """Another server with the data of this one, which is stopped."""
        return self._derive(["cp", "-a", self.data], settings)

    def standby(self, *settings):
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        command = ["pg_basebackup", "-d", self.conninfo, *options, "-D"]
        return self._derive(command, settings)

    def _derive(self, command, settings):
        port = new_port()
        data = WORK / f"server{port}"
        as_server_user(*command, data)
        with (data / "postgresql.conf").open("a") as file:
            print(f"port = {port}", *settings, sep="\n", file=file)
        return Server(data.name)

    def start(self):
        as_server_user("pg_ctl", "start", "-s", "-D", self.data, "-l", self.log)

    def crash(self):
        as_server_user("pg_ctl", "stop", "-s", "-D", self.data, "-m", "immediate")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.crash()

    def rows(self, sql, *params):
        return query(self.conninfo, sql, *params)

    def value(self, sql, *params):
        [(value,)] = self.rows(sql, *params)
        return value

    def append(self, stream, *data):
        self.rows("SELECT stream_append_batch(%s, %s)", stream, list(data))

    def close(self, stream, status="done"):
        self.rows("SELECT stream_close(%s, %s)", stream, status)

    def waiting_in(self, function):
        """The backends that are inside a call of this function."""
        return self.rows(
            "SELECT pid FROM pg_stat_activity"
            " WHERE state = 'active' AND strpos(query, %s) > 0",
            f"{function}(",
        )

    def expect_waits_without_snapshot(self, count):
        """A wait takes one for each look, so one sight of it asleep decides."""
        asleep = """
            SELECT backend_xmin, backend_xid FROM pg_stat_activity
            WHERE state = 'active' AND query ~ '^CALL stream_wait(_feed)?[(]'
              AND wait_event_type = 'Extension'
        """
        eventually(lambda: self.rows(asleep) == [(None, None)] * count)


@contextmanager
def pgbouncer(server):
    """Run pooling/pgbouncer.ini on a Unix socket, and give the way to its "app"."""
    port = new_port()
    config = (EXAMPLES / "pooling/pgbouncer.ini").read_text()
    target = f"host={WORK} port={server.port} dbname=postgres"
    config = config.replace("host=127.0.0.1 port=5432 dbname=app", target)
    config = config.replace("listen_addr = 127.0.0.1", f"unix_socket_dir = {WORK}")
    config = config.replace("6432", str(port)).replace("userlist", f"users{port}")
    assert "127.0.0.1" not in config
    (WORK / f"pgbouncer{port}.ini").write_text(config)
    (WORK / f"users{port}.txt").write_text('"postgres" "example"\n')
    app = f"host={WORK} port={port} dbname=app user=postgres password=example"
    with running(*AS_SERVER_USER, "pgbouncer", "-q", f"pgbouncer{port}.ini", cwd=WORK):
        eventually(lambda: psycopg.pq.PGconn.ping(app.encode()) == psycopg.pq.Ping.OK)
        yield app
