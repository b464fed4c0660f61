"""Servers, child processes and waiting.  examples/test sets the environment."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

EXAMPLES = Path(__file__).resolve().parent.parent
WORK = Path(os.environ["WORK"])
AS_SERVER_USER = os.environ["AS_SERVER_USER"].split()
DEADLINE = 30


def eventually(condition):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def output_of(*command):
    return subprocess.check_output(command, encoding="utf-8", timeout=DEADLINE)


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
        return cursor.fetchall() if cursor.description else None


class Server:
    """A data folder under WORK.  Each query connects anew, so restarts do no harm."""

    def __init__(self, name):
        self.data = WORK / name
        self.log = WORK / f"{name}.log"
        settings = (self.data / "postgresql.conf").read_text()
        self.port = int(re.findall(r"^port = (\d+)", settings, re.M)[-1])
        self.conninfo = f"host={WORK} port={self.port} user=postgres dbname=postgres"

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
