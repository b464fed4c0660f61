"""What a scenario is made of, and the usual way to measure one of its cases."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from . import loadgen
from .contenders import Contender, Store
from .loadgen import Load, Metrics, Window
from .results import FAST, Disk
from .servers import Database, Postgres, flush_delay, fresh_redis

PAYLOAD_SQL = "repeat('x', 64)"


@dataclass(frozen=True)
class Trial:
    """One case in one round, with its database made ready."""

    server: Postgres
    database: Database
    contender: Contender
    load: Load
    disk: Disk
    window: Window
    x: int


def under_load(trial: Trial, watch: Callable[[], Metrics] = dict) -> Metrics:
    what = (trial.contender, trial.load, trial.window)
    if trial.contender.store is Store.REDIS:
        with fresh_redis() as redis, flush_delay(trial.disk.delay_us):
            return loadgen.run(loadgen.arguments(redis, *what), redis.pid, watch)
    with flush_delay(trial.disk.delay_us):
        return loadgen.run(loadgen.arguments(trial.database, *what), trial.server.pid, watch)


@dataclass(frozen=True)
class Case:
    contender: Contender
    load: Load
    x: int = 0
    # SQL that fills a database of the case's own, once for all rounds.  Without it the
    # case starts each round in an empty database.
    fixture: str = ""
    # It runs on the version given by --against.
    is_earlier: bool = False


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    cases: tuple[Case, ...]
    # Metrics to tabulate.  Ratios and plots are of the first.
    columns: tuple[str, ...]
    disks: tuple[Disk, ...] = (FAST,)
    x_label: str = ""
    measure: Callable[[Trial], Metrics] = under_load
    # Multiplies --seconds, where one second holds too few events.
    stretch: int = 1
    rounds: int = 3
    # Its cases only write, flat out, and take turns within a round; see turns.py.
    interleaved: bool = False
    # It looks at the server's processes or changes its settings, so --server leaves it out.
    needs_own_server: bool = False

    @property
    def mixes_commits(self) -> bool:
        """Whether some contenders share commits and others do not, which must then be said."""
        return len({case.contender.shares_commit for case in self.cases}) > 1


def with_earlier_version(scenario: Scenario) -> Scenario:
    """Follow each case that uses the extension with its twin for --against."""
    cases = []
    for case in scenario.cases:
        cases.append(case)
        if case.contender.uses_extension:
            cases.append(replace(case, contender=case.contender.earlier(), is_earlier=True))
    return replace(scenario, cases=tuple(cases))
