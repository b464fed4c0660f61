"""What a performance target is made of, and whether a run met it."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import contenders as c
from .results import FAST, Cell, Disk, Results, number


@dataclass(frozen=True)
class Figure:
    value: float
    by_round: tuple[float, ...] = ()

    def spread(self) -> str:
        rounds = self.by_round
        return f"{number(min(rounds))}–{number(max(rounds))}" if len(rounds) > 1 else ""


# Computes a figure from a scenario's results on a disk; None if a part was not run.
Formula = Callable[[Results, str, Disk], Figure | None]


def ratio_of(results: Results, ours: Cell, theirs: Cell, metric: str) -> Figure | None:
    """The ratio in each round, and their median."""
    tops, bottoms = results.by_round(ours, metric), results.by_round(theirs, metric)
    ratios = tuple(tops[n] / bottoms[n] for n in tops if bottoms.get(n))
    return Figure(statistics.median(ratios), ratios) if ratios else None


def ratio(metric: str, *rivals: c.Contender, ours: str = c.STREAMS.name, x: int = 0,
          rival_x: int | None = None) -> Formula:
    """Of several rivals, the one with the highest value counts."""
    def formula(results: Results, scenario: str, disk: Disk) -> Figure | None:
        cells = [Cell(scenario, disk, x if rival_x is None else rival_x, r.name) for r in rivals]
        best = max(cells, key=lambda cell: results.median(cell, metric) or 0)
        return ratio_of(results, Cell(scenario, disk, x, ours), best, metric)
    return formula


def growth(metric: str, contender: c.Contender, small: int, large: int) -> Formula:
    """A contender's figure at one step of a scenario, to its own at another."""
    return ratio(metric, contender, ours=contender.name, x=large, rival_x=small)


def inverse(formula: Formula) -> Formula:
    def inverted(results: Results, scenario: str, disk: Disk) -> Figure | None:
        figure = formula(results, scenario, disk)
        return figure and Figure(1 / figure.value, tuple(1 / value for value in figure.by_round))
    return inverted


def median(metric: str, contender: c.Contender, x: int = 0) -> Formula:
    def formula(results: Results, scenario: str, disk: Disk) -> Figure | None:
        cell = Cell(scenario, disk, x, contender.name)
        value = results.median(cell, metric)
        rounds = tuple(results.by_round(cell, metric).values())
        return None if value is None else Figure(value, rounds)
    return formula


def highest(metric: str, contender: str, x: int | None = None) -> Formula:
    """The highest value in any round, at one step of a scenario or at any."""
    def formula(results: Results, scenario: str, disk: Disk) -> Figure | None:
        values = [value for cell in results.cells
                  if (cell.scenario, cell.disk, cell.contender) == (scenario, disk, contender)
                  and x in (None, cell.x)
                  for value in results.by_round(cell, metric).values()]
        return Figure(max(values)) if values else None
    return formula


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
        side, value = ("most", self.at_most) if self.at_least is None else ("least", self.at_least)
        return f"at {side} {round(value or 0, 3):,g}{self.unit}"


def verdicts(results: Results, targets: Sequence[Target]) -> list[list[str]]:
    """Rows of scenario, work, disk, figure, its range over the rounds, target and verdict."""
    rows = []
    for target in targets:
        for disk in [target.disk] if target.disk else results.disks(target.scenario) or [FAST]:
            figure = target.formula(results, target.scenario, disk)
            if figure is None:
                continue
            rows.append([target.scenario, target.work, disk.label,
                         number(figure.value) + target.unit, figure.spread(), target.bound(),
                         "met" if target.is_met(figure.value) else "missed"])
    return rows


def unjudged(results: Results, targets: Sequence[Target]) -> list[str]:
    """The scenarios with a target that this run says nothing about."""
    judged = {(row[0], row[1]) for row in verdicts(results, targets)}
    return list(dict.fromkeys(target.scenario for target in targets
                              if (target.scenario, target.work) not in judged))
