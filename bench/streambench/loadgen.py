"""One run of the load generator, with the server's CPU time over its measured window."""

from collections.abc import Callable
from dataclasses import dataclass

from . import turns
from .contenders import Contender, Store
from .processes import BenchError, cpu_seconds, running
from .servers import Database, Redis, work_folder

Metrics = dict[str, float]


@dataclass(frozen=True)
class Load:
    streams: int = 512
    writers: int = 64
    readers: int = 0            # 0: write only, and read back afterwards
    wakeups_only: bool = False  # the readers time notifications, and read afterwards
    workers: int = 0            # in place of readers; they work afterwards unless they follow
    workers_follow: bool = False
    listeners: int = 0
    batch: int = 1
    spread: bool = False        # each entry of a batch goes to another stream
    payload: int = 64
    rate: int = 0               # appends a second; 0: flat out
    catch_up: int = 0
    entries: int = 0            # write this many, however long it takes
    backlog: bool = False       # and measure how the workers work them off
    ahead: int = 0              # writers pause while this many entries are unread
    create_first: bool = True   # otherwise the appends create the streams
    hold_snapshot: bool = False

    @property
    def connections(self) -> int:
        return self.writers + self.readers + self.workers + self.listeners


@dataclass(frozen=True)
class Window:
    warmup: float
    seconds: float
    seed: int
    turns: int = 1  # the window is measured in so many pieces

    def prelude(self, seconds: float) -> "Window":
        """For an earlier run in the same database, whose entries must be told apart."""
        return Window(self.warmup, seconds, self.seed + 1_000_000)


def _follow(contender: Contender, load: Load) -> str:
    if load.workers_follow:
        return "claim"
    return "wakeups" if load.wakeups_only else contender.follow if load.readers else "none"


def arguments(server: Database | Redis, contender: Contender, load: Load, window: Window,
              prefix: str | None = None) -> list[str]:
    follow = _follow(contender, load)
    options: dict[str, object] = {
        "streams": load.streams, "writers": load.writers, "readers": max(load.readers, 1),
        "listeners": load.listeners, "batch": load.batch, "payload": load.payload,
        "rate": load.rate, "catch-up": load.catch_up, "follow": follow,
        "workers": load.workers, "entries": load.entries, "ahead": load.ahead,
        "keys": contender.keys, "wait-sql": contender.wait_sql,
        "claim-sql": contender.claim_sql, "ack-sql": contender.ack_sql,
        "prefix": prefix or contender.prefix, "suffix": contender.suffix, "seed": window.seed,
        "poll-ms": contender.poll_ms, "announce-ms": contender.announce_ms,
        "warmup-ms": round(window.warmup * 1000), "turns": window.turns,
        "duration-ms": round(window.seconds * 1000 / window.turns),
    }
    if isinstance(server, Redis):
        options["redis"] = server.port or server.socket
    else:
        options["postgres"] = server.conninfo
        options["append-sql"] = contender.append_sql
        options["read-sql"], options["read-many-sql"] = contender.read_sql(follow == "wait")
    flags = {"hold-snapshot": load.hold_snapshot, "spread": load.spread, "backlog": load.backlog,
             "unordered": load.workers and contender.store is Store.TABLE}
    return ([f"--{name}={value}" for name, value in options.items() if value != ""]
            + [f"--{name}" for name, wanted in flags.items() if wanted])


def run(options: list[str], server_pid: int | None, watch: Callable[[], Metrics],
        hold: Callable[[], object] = object) -> Metrics:
    """Call watch() when the measured window opens; it should return before that closes.

    The window does not open until hold() has returned.
    """
    metrics: Metrics = {}
    cpu = {"start": 0.0, "stop": 0.0}
    with running([str(work_folder() / "loadgen"), "--pause", *options], {}) as process:
        assert process.stdin and process.stdout and process.stderr
        for line in process.stdout:
            name, _, value = line.strip().partition(" ")
            if value:
                metrics[name] = float(value)
                continue
            if name == "start":
                hold()
                turns.give_way()
            cpu[name] += cpu_seconds(server_pid) if server_pid else 0
            if name == "stop":
                turns.give_way()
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
