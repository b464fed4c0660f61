"""The report: a table per scenario, then the targets."""

from . import suites, targets
from .contenders import SHARES_COMMIT
from .results import HEADINGS, Cell, Disk, Results, number
from .tables import table
from .trials import Case, Scenario

# Rounds differ by about this much, so a smaller loss says nothing.
NOISE = 1.1
LEGEND = ("Figures are medians over the rounds; ± is half the range, as a share of the median.\n"
          "A ratio is the first contender's figure divided by that line's: the median of the "
          "rounds' ratios, and their range.")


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


def _note(results: Results, scenario: Scenario, case: Case, cell: Cell) -> str:
    if _fell_behind(results, case, cell):
        return "fell behind the rate"
    return SHARES_COMMIT if scenario.mixes_commits and case.contender.shares_commit else ""


def _row(results: Results, scenario: Scenario, case: Case, cell: Cell) -> list[str]:
    main, *others = scenario.columns
    ours = cell._replace(contender=scenario.cases[0].contender.name)
    ratio = targets.ratio_of(results, ours, cell, main) if cell != ours else None
    return [cell.disk.label, f"{cell.x:,}" if scenario.x_label else "", cell.contender,
            _figure(results, cell, main, True), f"{number(ratio.value)}x" if ratio else "",
            ratio.spread() if ratio else "",
            *(_figure(results, cell, metric, False) for metric in others),
            _note(results, scenario, case, cell)]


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
             table(["disk", scenario.x_label, "contender", main, "ratio", "by round", *others,
                    "note"],
                   [_row(results, scenario, case, cell) for case, cell in lines])]
    if "wait_samples" in scenario.columns:
        parts.append(_wait_events(results, [cell for _, cell in lines]))
    return parts


def _comparison(results: Results, scenario: Scenario, case: Case, cell: Cell) -> list[str]:
    """A row on a case and its twin on the earlier version; empty unless both were run."""
    earlier = cell._replace(contender=case.contender.earlier().name)
    metric = scenario.columns[0]
    ratio = targets.ratio_of(results, cell, earlier, metric)
    if ratio is None:
        return []
    cpu = targets.ratio_of(results, cell, earlier, "cpu_us")
    worse = ratio.value < 1 / NOISE if metric.endswith("_per_s") else ratio.value > NOISE
    step = f", {cell.x:,} {scenario.x_label}" if scenario.x_label else ""
    return [scenario.name, cell.contender + step, cell.disk.label, HEADINGS[metric],
            _figure(results, earlier, metric, False), _figure(results, cell, metric, False),
            f"{number(ratio.value)}x", ratio.spread(), f"{number(cpu.value)}x" if cpu else "",
            "worse" if worse else ""]


def _against_earlier(results: Results) -> list[str]:
    rows = [row for scenario in suites.ALL for disk in results.disks(scenario.name)
            for case, cell in _measured(results, scenario, disk)
            if (row := _comparison(results, scenario, case, cell))]
    headings = ["scenario", "contender", "disk", "figure", "before", "now", "ratio", "by round",
                "CPU ratio", "by over a tenth"]
    return ["## Against the earlier version", table(headings, rows)] if rows else []


def _targets(results: Results) -> list[str]:
    parts = ["## Targets"]
    if rows := targets.verdicts(results, suites.TARGETS):
        parts.append(table(["scenario", "work", "disk", "result", "by round", "target", "verdict"],
                           rows))
    if missing := targets.unjudged(results, suites.TARGETS):
        parts.append(f"Not run, or not in full: {', '.join(missing)}.")
    return parts


def render(results: Results, conditions: str) -> str:
    parts = ["# Benchmark", conditions.strip(), LEGEND]
    for scenario in suites.ALL:
        parts += _section(results, scenario)
    return "\n\n".join(parts + _against_earlier(results) + _targets(results)) + "\n"
