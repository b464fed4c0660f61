"""A description of the machine and the server, to keep with the figures."""

import os
import platform
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from .servers import Postgres, work_folder

SETTINGS = ("fsync", "wal_sync_method", "shared_buffers", "max_wal_size", "streams.tick",
            "streams.maintenance_interval")


def output_folder(given: Path | None, kind: str) -> Path:
    folder = given or Path(__file__).parent.parent / "results" / time.strftime(f"{kind}-%F-%H%M%S")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _machine() -> str:
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{memory:.0f} GiB, Linux {platform.release()}")


def _disk() -> str:
    """Time flushes of a page that is overwritten in place, as the WAL's are."""
    times = []
    with tempfile.TemporaryFile(dir=work_folder()) as file:
        for _ in range(100):
            os.pwrite(file.fileno(), os.urandom(8192), 0)
            started = time.perf_counter()
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    kind = subprocess.check_output(["df", "--output=fstype", work_folder()], text=True).split()[-1]
    advice = "; this is memory, so set TMPDIR to a real disk" if kind == "tmpfs" else ""
    return f"{kind}, {statistics.median(times) * 1000:.2f} ms per flush{advice}"


def describe(server: Postgres) -> list[str]:
    settings = ", ".join(server.admin.value(
        f"SELECT '{name} ' || coalesce(current_setting('{name}', true), 'at its default')")
        for name in SETTINGS)
    lines = [f"- PostgreSQL {server.setting('server_version')}: {settings}"]
    if server.is_own:
        return [f"- Machine, shared by server and clients: {_machine()}",
                f"- Local disk: {_disk()}", *lines]
    return [f"- Client machine: {_machine()}", "- Local disk: that of the named server", *lines]
