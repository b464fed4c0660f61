"""The scenarios and their targets, in groups that can be run alone.

The first contender of a scenario is the one that ratios are taken for.
"""

from typing import NamedTuple

from ..targets import Target
from ..trials import Scenario, with_earlier_version
from . import clients, cliffs, feeds, groups, growth, http, operations, schedule, standard, writes


class Suite(NamedTuple):
    name: str
    minutes: int  # on two cores, with the default options
    scenarios: tuple[Scenario, ...]
    targets: tuple[Target, ...]


SUITES = (
    Suite("standard", 9, standard.SCENARIOS, standard.TARGETS),
    Suite("growth", 7, growth.SCENARIOS, growth.TARGETS),
    Suite("cliffs", 3, cliffs.SCENARIOS, cliffs.TARGETS),
    Suite("writes", 7, writes.SCENARIOS, writes.TARGETS),
    Suite("groups", 9, groups.SCENARIOS, groups.TARGETS),
    Suite("feeds", 5, feeds.SCENARIOS, feeds.TARGETS),
    Suite("operations", 2, operations.SCENARIOS, operations.TARGETS),
    Suite("schedule", 2, schedule.SCENARIOS, schedule.TARGETS),
    Suite("http", 4, http.SCENARIOS, http.TARGETS),
    Suite("http-soak", 10, http.SOAK_SCENARIOS, http.SOAK_TARGETS),
    Suite("clients", 8, clients.SCENARIOS, clients.TARGETS),
)

GROUPS = {suite.name: tuple(map(with_earlier_version, suite.scenarios)) for suite in SUITES}
ALL = tuple(scenario for group in GROUPS.values() for scenario in group)
GROUPS["all"] = ALL
TARGETS = tuple(target for suite in SUITES for target in suite.targets)
