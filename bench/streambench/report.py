"""The report: a table per scenario, then the targets."""

from . import scenarios, targets
from .contenders import STREAMS
from .results import HEADINGS, Cell, Disk, Results, number
from .tables import table
from .trials import Case, Scenario

PROJECTED_RATE = 60_000
LEGEND = ("Figures are medians over the rounds; ± is half the range, as a share of the median.\n"
          "A ratio is the first contender's figure divided by that line's.")


def _measured(results: Results, scenario: Scenario, disk: Disk) -> list[tuple[Case, Cell]]:
    cells = ((case, Cell(scenario.name, disk, case.x, case.contender.name))
             for case in scenario.cases)
    return [(case, cell) for case, cell in cells if cell in results.cells]


def _figure(results: Results, cell: Cell, metric: str, with_spread: bool) -> str:
    median, values = results.median(cell, metric), results.by_round(cell, metric).values()
    if median is None:
        return ""
    if with_spread and median and len(values) > 1:
        return f"{number(median)} ±{(max(values) - min(values)) / 2 / median:.0%}"
    return number(median)


def _fell_behind(results: Results, case: Case, cell: Cell) -> bool:
    unsent, sent = results.median(cell, "unsent"), results.median(cell, "measured")
    return bool(case.load.rate and unsent and sent and unsent > 0.02 * sent)


def _row(results: Results, scenario: Scenario, case: Case, cell: Cell) -> list[str]:
    main, *others = scenario.columns
    ours = cell._replace(contender=scenario.cases[0].contender.name)
    ratio = targets.ratio_of(results, ours, cell, main) if cell != ours else None
    return [cell.disk.label, f"{cell.x:,}" if scenario.x_label else "", cell.contender,
            _figure(results, cell, main, True), f"{number(ratio.value)}x" if ratio else "",
            *(_figure(results, cell, metric, False) for metric in others),
            "fell behind the rate" if _fell_behind(results, case, cell) else ""]


def _wait_events(results: Results, cells: list[Cell]) -> str:
    def shares(cell: Cell) -> str:
        return ", ".join(f"{event.replace('Lock/object', 'NOTIFY lock')} {share:.1%}"
                         for event, share in results.wait_shares(cell).items() if share >= 0.005)

    return table(["disk", "writers", "contender", "wait events of 0.5% or more"],
                 [[cell.disk.label, str(cell.x), cell.contender, shares(cell)] for cell in cells])


def _section(results: Results, scenario: Scenario) -> list[str]:
    lines = [line for disk in results.disks(scenario.name)
             for line in _measured(results, scenario, disk)]
    if not lines:
        return []
    main, *others = (HEADINGS[column] for column in scenario.columns)
    parts = [f"## {scenario.title} (`{scenario.name}`)",
             table(["disk", scenario.x_label, "contender", main, "ratio", *others, "note"],
                   [_row(results, scenario, case, cell) for case, cell in lines])]
    if "wait_samples" in scenario.columns:
        parts.append(_wait_events(results, [cell for _, cell in lines]))
    return parts


def _projection(results: Results) -> list[str]:
    costs = [(disk, results.median(Cell("many", disk, 0, STREAMS.name), "cpu_us"))
             for disk in results.disks("many")]
    rows = [[disk.label, number(cost), number(cost * PROJECTED_RATE / 1e6)]
            for disk, cost in costs if cost]
    headings = ["disk", "measured, µs", f"projection: cores for {PROJECTED_RATE:,} appends/s"]
    return ["## Server CPU per append", table(headings, rows)] if rows else []


def _targets(results: Results) -> list[str]:
    parts = ["## Targets"]
    if rows := targets.verdicts(results):
        parts.append(table(["scenario", "work", "disk", "result", "by round", "target", "verdict"],
                           rows))
    if missing := targets.unjudged(results):
        parts.append(f"Not run, or not in full: {', '.join(missing)}.")
    return parts


def render(results: Results, conditions: str) -> str:
    parts = ["# Benchmark", conditions.strip(), LEGEND]
    for scenario in scenarios.ALL:
        parts += _section(results, scenario)
    return "\n\n".join(parts + _projection(results) + _targets(results)) + "\n"
