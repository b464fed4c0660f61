"""The project's performance targets, and whether a run met them."""

from collections.abc import Callable
from dataclasses import dataclass

from . import contenders as c
from .results import FAST, SLOW, Cell, Disk, Results, number
from .scenarios import BUSY_RATE, MILLION, QUIET_RATE


@dataclass(frozen=True)
class Figure:
    value: float
    by_round: tuple[float, ...] = ()


# Computes a figure from a scenario's results on a disk; None if a part was not run.
Formula = Callable[[Results, str, Disk], Figure | None]


def ratio_of(results: Results, ours: Cell, theirs: Cell, metric: str) -> Figure | None:
    """The ratio of the medians, and of each round."""
    top, bottom = results.median(ours, metric), results.median(theirs, metric)
    if top is None or not bottom:
        return None
    tops, bottoms = results.by_round(ours, metric), results.by_round(theirs, metric)
    return Figure(top / bottom, tuple(tops[n] / bottoms[n] for n in tops if bottoms.get(n)))


def ratio(metric: str, *rivals: c.Contender, ours: str = c.STREAMS.name, x: int = 0,
          rival_x: int | None = None) -> Formula:
    """Of several rivals, the one with the highest value counts."""
    def formula(results: Results, scenario: str, disk: Disk) -> Figure | None:
        cells = [Cell(scenario, disk, x if rival_x is None else rival_x, r.name) for r in rivals]
        best = max(cells, key=lambda cell: results.median(cell, metric) or 0)
        return ratio_of(results, Cell(scenario, disk, x, ours), best, metric)
    return formula


def inverse(formula: Formula) -> Formula:
    def inverted(results: Results, scenario: str, disk: Disk) -> Figure | None:
        figure = formula(results, scenario, disk)
        return figure and Figure(1 / figure.value, tuple(1 / value for value in figure.by_round))
    return inverted


def highest(metric: str, contender: str, x: int | None = None) -> Formula:
    """The highest value in any round, at one step of a scenario or at any."""
    def formula(results: Results, scenario: str, disk: Disk) -> Figure | None:
        values = [value for cell in results.cells
                  if (cell.scenario, cell.disk, cell.contender) == (scenario, disk, contender)
                  and x in (None, cell.x)
                  for value in results.by_round(cell, metric).values()]
        return Figure(max(values)) if values else None
    return formula


def excess_spin_delay(results: Results, scenario: str, disk: Disk) -> Figure | None:
    ours = highest("spin_delay_per_mille", c.STREAMS.name)(results, scenario, disk)
    theirs = highest("spin_delay_per_mille", c.INSERT.name)(results, scenario, disk)
    return Figure(ours.value - theirs.value) if ours and theirs else None


@dataclass(frozen=True)
class Target:
    scenario: str
    work: str
    formula: Formula
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"
    # The only disk that it is set for; otherwise it is judged on each that was used.
    disk: Disk | None = None

    def is_met(self, value: float) -> bool:
        return ((self.at_least is None or value >= self.at_least)
                and (self.at_most is None or value <= self.at_most))

    def bound(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:.3g}{self.unit}"
        return f"at most {self.at_most:.3g}{self.unit}"


RATE = "written_per_s"
_OLD_SNAPSHOT = "streams, old snapshot"

TARGETS = (
    Target("many", "512 streams, to plain INSERT", ratio(RATE, c.INSERT), 0.9, disk=SLOW),
    Target("many", "512 streams, to trigger + pg_notify", ratio(RATE, c.TRIGGER), 15, disk=SLOW),
    Target("many", "512 streams, to the max(seq)+1 INSERT", ratio(RATE, c.MAX_SEQ), 1.2, disk=SLOW),
    Target("one", "one stream, to plain INSERT", ratio(RATE, c.INSERT), 0.8, disk=SLOW),
    Target("one", "one stream, to trigger + pg_notify", ratio(RATE, c.TRIGGER), 15, disk=SLOW),
    Target("batch", "batches, to the faster multi-row INSERT",
           ratio(RATE, c.INSERT_VALUES, c.INSERT_UNNEST), 1.8),
    Target("batch", "batches, to pipelined Redis XADD", ratio(RATE, c.REDIS), 1),
    Target("wakeup", "notification p50 when quiet, to plain NOTIFY",
           ratio("p50_ms", c.PG_NOTIFY, x=QUIET_RATE), at_most=1.25),
    Target("wakeup", "notification p50 at 4,000/s, to plain NOTIFY",
           ratio("p50_ms", c.PG_NOTIFY, x=BUSY_RATE), at_most=2),
    Target("waiting", "waiting read p50, to NOTIFY and a SELECT",
           ratio("p50_ms", c.PG_NOTIFY, ours=c.STREAMS_WAITING.name), at_most=1),
    Target("readers", "data p50, to batching in the application",
           ratio("p50_ms", c.APP_BATCHING), at_most=1 / 3),
    Target("readers-max", "entries read/s, to batching in the application",
           ratio("read_per_s", c.APP_BATCHING), 1),
    Target("notify", "INSERT + stream_notify, to the INSERT alone",
           ratio(RATE, c.INSERT, ours=c.STREAM_NOTIFY.name), 0.9),
    Target("catch-up", "stream_read, to an index scan", ratio("read_per_s", c.INDEX_SCAN), 1),
    # Each stream leaves some index pages half empty, which weighs more in a short stream.
    Target("disk", "disk over the payload, 25,000 entries a stream",
           highest("overhead_bytes", c.STREAMS.name, x=16), at_most=100, unit=" B"),
    Target("disk", "disk over the payload, 780 entries a stream",
           highest("overhead_bytes", c.STREAMS.name, x=512), at_most=100, unit=" B"),
    Target("ramp", "trigger's writers on the NOTIFY lock, peak",
           highest("notify_lock_percent", c.TRIGGER.name), 50, unit="%"),
    Target("ramp", "our writers on the NOTIFY lock, peak",
           highest("notify_lock_percent", c.STREAMS.name), at_most=0, unit="%"),
    Target("ramp", "peak SpinDelay, over plain INSERT's", excess_spin_delay, at_most=0, unit="‰"),
    Target("streams", "time per append, 1,000,000 streams to 512",
           inverse(ratio(RATE, c.STREAMS, x=MILLION, rival_x=512)), at_most=1.3),
    Target("streams", "CPU per append, 1,000,000 streams to 512",
           ratio("cpu_us", c.STREAMS, x=MILLION, rival_x=512), at_most=1.3),
    Target("snapshot", "time per append, old snapshot to none",
           inverse(ratio(RATE, c.STREAMS, ours=_OLD_SNAPSHOT)), at_most=1.3),
    Target("snapshot", "CPU per append, old snapshot to none",
           ratio("cpu_us", c.STREAMS, ours=_OLD_SNAPSHOT), at_most=1.3),
    # The indexes are a level deeper; a cost that followed the streams would be 1,000x.
    Target("expiry", "CPU per expiry, 1,000,000 idle streams to 1,000",
           ratio("sweep_cpu_us", c.STREAMS, x=MILLION, rival_x=1000), at_most=1.5),
    # One interval until the worker comes, and one for its work.
    Target("trimming", "max_entries: longest overdue, to the interval",
           highest("overdue_intervals", "max_entries 25,000"), at_most=2),
    Target("trimming", "max_age: longest overdue, to the interval",
           highest("overdue_intervals", "max_age 2 s"), at_most=2),
)


def verdicts(results: Results) -> list[list[str]]:
    """Rows of scenario, work, disk, figure, its range over the rounds, target and verdict."""
    rows = []
    for target in TARGETS:
        for disk in [target.disk] if target.disk else results.disks(target.scenario) or [FAST]:
            figure = target.formula(results, target.scenario, disk)
            if figure is None:
                continue
            rounds = figure.by_round
            spread = f"{number(min(rounds))}–{number(max(rounds))}" if len(rounds) > 1 else ""
            rows.append([target.scenario, target.work, disk.label,
                         number(figure.value) + target.unit, spread, target.bound(),
                         "met" if target.is_met(figure.value) else "missed"])
    return rows


def unjudged(results: Results) -> list[str]:
    """The scenarios with a target that this run says nothing about."""
    judged = {row[1] for row in verdicts(results)}
    return list(dict.fromkeys(target.scenario for target in TARGETS if target.work not in judged))
