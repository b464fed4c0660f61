"""The measurements of a run, and their CSV form."""

import csv
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Disk:
    name: str
    label: str
    delay_us: int


FAST = Disk("plain", "local disk", 0)
SLOW = Disk("slow", "+1 ms per flush", 1000)
DISKS = {disk.name: disk for disk in (SLOW, FAST)}

HEADINGS = {
    "written_per_s": "entries written/s",
    "read_per_s": "entries read/s",
    "commit_p50_ms": "commit p50, ms",
    "commit_p99_ms": "commit p99, ms",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "max_ms": "max, ms",
    "cpu_us": "server CPU, µs/entry",
    "client_cores": "client cores",
    "overhead_bytes": "bytes over the payload",
    "index_bytes": "of which index",
    "notify_lock_percent": "NOTIFY lock, %",
    "spin_delay_per_mille": "Timeout/SpinDelay, ‰",
    "wait_samples": "samples",
    "sweep_cpu_us": "server CPU, µs/expired stream",
    "sweep_s": "until all are gone, s",
    "overdue_s": "longest overdue, s",
    "trimmed_percent": "trimmed, %",
    "commit_max_ms": "commit max, ms",
    "checked": "entries checked",
    "first_mb": "early, MB",
    "last_mb": "at the end, MB",
    "claim_us": "stream_claim, µs",
    "view_us": "stream_groups, µs",
    "sleeps_per_entry": "workers' sleeps/entry",
    "idle_percent": "CPU per worker, % of a core",
    "tables_mb": "tables, MB",
    "indexes_mb": "indexes, MB",
    "memory_mb": "a worker's backend, MB",
    "first_work_ms": "until work starts, ms",
    "created_ms": "stream_create_group, ms",
    "reset_ms": "stream_reset_group, ms",
    "recent_work_ms": "the same where one stream has work, ms",
    "backfill_ms": "the first empty claim, ms",
    "skipped_work_ms": "until a new entry is claimed after a skip, ms",
    "page_us": "a page of another group, µs",
    "backlog_page_us": "a page of the backlog, µs",
    "other_share": "another stream's share of the claims",
    "slowdown": "times slower at the end",
    "free_read_per_s": "entries/s with no snapshot",
    "late_read_per_s": "entries/s in the last tenth",
    "baseline_written_per_s": "the baseline's",
    "baseline_read_per_s": "the baseline's",
    "baseline_commit_p50_ms": "the baseline's",
    "to_baseline": "to the baseline",
    "to_offered": "to the rate offered",
    "connections": "connections",
    "per_commit": "entries per commit",
    "gateway_cpu_us": "pg_streams CPU, µs/entry",
    "all_served_ms": "until all have it, ms",
    "reads_per_wake_up": "reads per wake-up",
    "reader_kb": "memory per reader, kB",
    "kept": "entries kept",
    "server_percent": "server CPU at rest, % of a core",
    "wal_bytes": "WAL at rest, bytes",
    "closed_s": "until closed, s",
    "behind_ms": "behind at the end, ms",
    "stall_ms": "the batch, ms",
    "delivered": "followers served",
    "seconds": "time, s",
    "peak_mb": "peak memory, MB",
    "wake_p50_ms": "wake-up p50, ms",
    "wake_p99_ms": "wake-up p99, ms",
    "server_cores": "server cores",
    "names_per_stream": "names announced per stream written",
    "other_ms": "another stream's longest delay, ms",
    "call_us": "µs/call",
    "first_us": "first tenth, µs/call",
    "last_us": "last tenth, µs/call",
    "last_to_first": "last tenth to first",
    "read_us": "stream_read, µs",
    "info_us": "stream_info, µs",
    "consumers_us": "stream_consumers, µs",
    "blockers_us": "stream_blockers, µs",
    "feed_read_us": "stream_read_feed, µs",
    "feed_head_us": "stream_feed_head, µs",
    "followed_ms": "until a new entry is read, ms",
    "numbered_per_s": "history numbered, entries/s",
    "feed_bytes": "bytes that the feed adds",
    "head_us": "stream_head, µs",
    "cursor_at_us": "stream_cursor_at, µs",
    "read_last_us": "stream_read_last, µs",
}


def number(value: float) -> str:
    """Three significant digits, or all those before the point."""
    if value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}"


class Cell(NamedTuple):
    """One line of a scenario's table."""

    scenario: str
    disk: Disk
    x: int
    contender: str


class Results:
    def __init__(self) -> None:
        self.cells: dict[Cell, dict[str, dict[int, float]]] = {}

    def add(self, cell: Cell, round_number: int, metrics: dict[str, float]) -> None:
        for metric, value in metrics.items():
            self.cells.setdefault(cell, {}).setdefault(metric, {})[round_number] = value

    def by_round(self, cell: Cell, metric: str) -> dict[int, float]:
        return self.cells.get(cell, {}).get(metric, {})

    def median(self, cell: Cell, metric: str) -> float | None:
        values = self.by_round(cell, metric).values()
        return statistics.median(values) if values else None

    def disks(self, scenario: str) -> list[Disk]:
        used = {cell.disk for cell in self.cells if cell.scenario == scenario}
        return [disk for disk in DISKS.values() if disk in used]

    def wait_shares(self, cell: Cell) -> dict[str, float]:
        """Each wait event's share of the samples, largest first."""
        rounds = len(self.by_round(cell, "wait_samples"))
        shares = {metric.removeprefix("wait:"): sum(values.values()) / rounds
                  for metric, values in self.cells[cell].items() if metric.startswith("wait:")}
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def save(self, path: Path) -> None:
        with path.open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["scenario", "disk", "x", "contender", "metric", "round", "value"])
            writer.writerows(
                [cell.scenario, cell.disk.name, cell.x, cell.contender, metric, round_number, value]
                for cell, metrics in self.cells.items() for metric, rounds in metrics.items()
                for round_number, value in rounds.items())

    @classmethod
    def load(cls, path: Path) -> "Results":
        results = cls()
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                cell = Cell(row["scenario"], DISKS[row["disk"]], int(row["x"]), row["contender"])
                results.add(cell, int(row["round"]), {row["metric"]: float(row["value"])})
        return results
