"""One run of the load generator, with the server's CPU time over its measured window."""

from collections.abc import Callable
from dataclasses import dataclass

from .contenders import Contender
from .processes import BenchError, cpu_seconds, running
from .servers import Database, Redis, work_folder

Metrics = dict[str, float]


@dataclass(frozen=True)
class Load:
    streams: int = 512
    writers: int = 64
    readers: int = 0            # 0: write only, and read back afterwards
    wakeups_only: bool = False  # the readers time notifications, and read afterwards
    listeners: int = 0
    batch: int = 1
    payload: int = 64
    rate: int = 0               # appends a second; 0: flat out
    catch_up: int = 0
    hold_snapshot: bool = False

    @property
    def connections(self) -> int:
        return self.writers + self.readers + self.listeners


@dataclass(frozen=True)
class Window:
    warmup: float
    seconds: float
    seed: int


def arguments(server: Database | Redis, contender: Contender, load: Load, window: Window,
              prefix: str | None = None) -> list[str]:
    follow = "wakeups" if load.wakeups_only else contender.follow if load.readers else "none"
    options: dict[str, object] = {
        "streams": load.streams, "writers": load.writers, "readers": max(load.readers, 1),
        "listeners": load.listeners, "batch": load.batch, "payload": load.payload,
        "rate": load.rate, "catch-up": load.catch_up, "follow": follow,
        "prefix": prefix or contender.prefix, "seed": window.seed,
        "poll-ms": contender.poll_ms, "announce-ms": contender.announce_ms,
        "warmup-ms": round(window.warmup * 1000), "duration-ms": round(window.seconds * 1000),
    }
    if isinstance(server, Redis):
        options["redis"] = server.socket
    else:
        options["postgres"] = server.conninfo
        options["append-sql"] = contender.append_sql
        options["read-sql"], options["read-many-sql"] = contender.read_sql(follow == "wait")
    flags = ["--hold-snapshot"] if load.hold_snapshot else []
    return [f"--{name}={value}" for name, value in options.items()] + flags


def run(options: list[str], server_pid: int | None, watch: Callable[[], Metrics]) -> Metrics:
    """Call watch() when the measured window opens; it should return before that closes."""
    metrics: Metrics = {}
    cpu = {}
    with running([str(work_folder() / "loadgen"), "--pause", *options], {}) as process:
        assert process.stdin and process.stdout and process.stderr
        for line in process.stdout:
            name, _, value = line.strip().partition(" ")
            if value:
                metrics[name] = float(value)
                continue
            cpu[name] = cpu_seconds(server_pid) if server_pid else 0
            print(file=process.stdin, flush=True)
            if name == "start":
                metrics |= watch()
        complaint = process.stderr.read().strip()
        if process.wait() != 0:
            raise BenchError(complaint or f"the load generator ended with {process.returncode}")

    if metrics["measured"] == 0:
        raise BenchError("nothing was appended in the measured time; raise --seconds")
    if server_pid:
        metrics["cpu_us"] = (cpu["stop"] - cpu["start"]) / metrics["measured"] * 1e6
    return metrics
