"""Takes the contenders through their rounds, each from the same clean start."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from .contenders import Store
from .loadgen import Window
from .processes import BenchError
from .results import FAST, HEADINGS, Cell, Disk, Results, number
from .servers import Database, Postgres
from .trials import Case, Scenario, Trial

# Connections to leave for psql, the announcer and the server's other users.
SPARE_CONNECTIONS = 8


@dataclass(frozen=True)
class Plan:
    scenarios: Sequence[Scenario]
    disks: Sequence[Disk]       # empty: each scenario's own
    contenders: Sequence[str]   # parts of names; empty: all
    rounds: int | None          # None: each scenario's own
    seconds: float


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Runner:
    def __init__(self, server: Postgres, plan: Plan) -> None:
        self.server = server
        self.plan = plan
        self.results = Results()
        self.problems: list[str] = []
        self._max_connections = int(server.setting("max_connections"))
        self._started = time.monotonic()
        self._done = 0
        self._total = sum(len(self._schedule(scenario)) for scenario in plan.scenarios)

    def run(self) -> None:
        for scenario in self.plan.scenarios:
            say(f"{scenario.name}: {scenario.title}")
            for case in scenario.cases:
                if obstacle := self._obstacle(case):
                    say(f"  skipping {case.contender.name}: {obstacle}")
            with ExitStack() as stack:
                schedule = self._schedule(scenario)
                databases = {fixture: self._fill(stack, fixture)
                             for fixture in dict.fromkeys(case.fixture for _, _, case in schedule)}
                for round_number, disk, case in schedule:
                    self._run_trial(scenario, round_number, disk, case, databases[case.fixture])

    def _obstacle(self, case: Case) -> str | None:
        if case.contender.store is Store.REDIS:
            return None if self.server.is_own else "it would not run on the named server's hardware"
        if case.load.connections + SPARE_CONNECTIONS > self._max_connections:
            return f"max_connections is too low for {case.load.connections} clients"
        return None

    def _schedule(self, scenario: Scenario) -> list[tuple[int, Disk, Case]]:
        """Every case once per round, starting one place further on each time."""
        cases = [case for case in scenario.cases if not self._obstacle(case) and any(
            part in case.contender.name for part in self.plan.contenders or [""])]
        disks = (self.plan.disks or scenario.disks) if self.server.is_own else [FAST]
        rounds = self.plan.rounds or scenario.rounds
        return [(turn + 1, disk, cases[(turn + i) % len(cases)])
                for disk in disks for turn in range(rounds) for i in range(len(cases))]

    def _fill(self, stack: ExitStack, fixture: str) -> Database:
        database = stack.enter_context(self.server.scratch_database())
        if fixture:
            say("  filling a database")
            database.run(fixture)
        return database

    def _prepare(self, database: Database, case: Case) -> None:
        """Leave the case no dirty buffers, dead rows or pending work of its predecessor."""
        database.run_file("settle.sql")
        if case.fixture:
            database.run("VACUUM (ANALYZE) entries, stream_entries, stream_catalog, "
                         "stream_rechecks; CHECKPOINT;")
            return
        database.run_file("reset.sql")
        create = ""
        if case.contender.store is Store.EXTENSION:
            create = (f"SELECT count(stream_create('{case.contender.prefix}' || i)) "
                      f"FROM generate_series(0, {case.load.streams - 1}) i;")
        database.run(f"{create} {case.contender.setup_sql} CHECKPOINT;")

    def _run_trial(self, scenario: Scenario, round_number: int, disk: Disk, case: Case,
                   database: Database) -> None:
        # A filled database is slow at first, while each page it touches goes to the WAL whole.
        warmup = self.plan.seconds * (1 if case.fixture else 0.25)
        window = Window(warmup, self.plan.seconds * scenario.stretch,
                        seed=round_number * 2 + (disk is FAST))
        step = f"{case.x:,} {scenario.x_label}, " if scenario.x_label else ""
        what = f"{disk.label}, {step}{case.contender.name}"
        try:
            self._prepare(database, case)
            metrics = scenario.measure(
                Trial(self.server, database, case.contender, case.load, disk, window))
        except BenchError as error:
            outcome = f"FAILED: {error}"
            self.problems.append(f"{scenario.name}, {what}: {error}")
        else:
            self.results.add(Cell(scenario.name, disk, case.x, case.contender.name),
                             round_number, metrics)
            shown = next(column for column in scenario.columns if column in metrics)
            outcome = f"{number(metrics[shown])} ({HEADINGS[shown]})"
        self._done += 1
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        say(f"  [{self._done}/{self._total} {minutes}:{seconds:02}] {what}: {outcome}")
