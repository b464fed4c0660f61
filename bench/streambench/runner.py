"""Takes the contenders through their rounds, each from the same clean start."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import psycopg

from . import turns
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
    def __init__(self, server: Postgres, earlier: Postgres | None, plan: Plan) -> None:
        self.server = server
        self.earlier = earlier
        self.plan = plan
        self.results = Results()
        self.problems: list[str] = []
        self._max_connections = int(server.setting("max_connections"))
        self._started = time.monotonic()
        self._done = 0
        self._total = sum(len(cases) for scenario in plan.scenarios
                          for _, _, cases in self._schedule(scenario))

    def run(self) -> None:
        for scenario in self.plan.scenarios:
            say(f"{scenario.name}: {scenario.title}")
            for case in self._chosen(scenario):
                if obstacle := self._obstacle(scenario, case):
                    say(f"  skipping {case.contender.name}: {obstacle}")
            try:
                self._run_scenario(scenario)
            except BenchError as error:
                say(f"  FAILED: {error}")
                self.problems.append(f"{scenario.name}: {error}")

    def _run_scenario(self, scenario: Scenario) -> None:
        schedule = self._schedule(scenario)
        connections = sum(case.load.connections for case in self._runnable(scenario))
        together = scenario.interleaved and connections + SPARE_CONNECTIONS <= self._max_connections

        def place(case: Case) -> object:
            """Cases of the same place share a database."""
            return case if together else (case.is_earlier, case.fixture)

        databases: dict[object, Database] = {}
        with ExitStack() as stack:
            for case in self._runnable(scenario):
                if place(case) not in databases:
                    databases[place(case)] = self._fill(stack, case)
            for round_number, disk, cases in schedule:
                for group in [cases] if together else [[case] for case in cases]:
                    self._run_together(scenario, round_number, disk,
                                       {case: databases[place(case)] for case in group})

    def _server_of(self, case: Case) -> Postgres:
        return self.earlier if case.is_earlier and self.earlier else self.server

    def _chosen(self, scenario: Scenario) -> list[Case]:
        return [case for case in scenario.cases if (self.earlier or not case.is_earlier) and any(
            part in case.contender.name for part in self.plan.contenders or [""])]

    def _obstacle(self, scenario: Scenario, case: Case) -> str | None:
        needs = case.contender.needs
        if case.is_earlier and needs and needs not in self._server_of(case).functions:
            return f"that version has no {needs}"
        if scenario.needs_own_server and not self.server.is_own:
            return "this is measured only on the throw-away server"
        if case.contender.store is Store.REDIS:
            return None if self.server.is_own else "it would not run on the named server's hardware"
        if case.load.connections + SPARE_CONNECTIONS > self._max_connections:
            return f"max_connections is too low for {case.load.connections} clients"
        return None

    def _runnable(self, scenario: Scenario) -> list[Case]:
        return [case for case in self._chosen(scenario) if not self._obstacle(scenario, case)]

    def _schedule(self, scenario: Scenario) -> list[tuple[int, Disk, list[Case]]]:
        """The rounds.  Each has every case, starting one place further on than the last."""
        cases = self._runnable(scenario)
        disks = (self.plan.disks or scenario.disks) if self.server.is_own else [FAST]
        rounds = self.plan.rounds or scenario.rounds
        return [(n + 1, disk, cases[n % len(cases):] + cases[:n % len(cases)])
                for disk in disks for n in range(rounds) if cases]

    def _fill(self, stack: ExitStack, case: Case) -> Database:
        database = stack.enter_context(self._server_of(case).scratch_database())
        if case.fixture:
            say("  filling a database")
            database.run(case.fixture)
            database.run_file("settle.sql")
            database.run_file("vacuum.sql")
        return database

    def _prepare(self, database: Database, case: Case) -> None:
        """Start with no dirty buffers."""
        if not case.fixture:
            if case.contender.store is Store.EXTENSION and case.load.create_first:
                name = f"'{case.contender.prefix}' || i || '{case.contender.suffix}'"
                database.run(f"SELECT count(stream_create({name})) "
                             f"FROM generate_series(0, {case.load.streams - 1}) i")
            database.run(case.contender.setup_sql)
        database.run("CHECKPOINT")

    def _clean_up(self, database: Database, case: Case) -> None:
        """Leave no dead rows or pending work, which the next trial would pay for."""
        database.run_file("settle.sql")
        database.run_file("vacuum.sql" if case.fixture else "reset.sql")

    def _run_together(self, scenario: Scenario, round_number: int, disk: Disk,
                      databases: dict[Case, Database]) -> None:
        """One trial, or those that take turns."""
        trials = []
        for case, database in databases.items():
            self._prepare(database, case)
            trials.append(partial(self._run_trial, scenario, round_number, disk, case, database))
        if len(trials) > 1:
            turns.take_turns(trials)
        else:
            trials[0]()
        for case, database in databases.items():
            self._clean_up(database, case)

    def _window(self, scenario: Scenario, round_number: int, disk: Disk, case: Case) -> Window:
        # A filled database is slow at first, while each page it touches goes to the WAL whole.
        # So is each connection, while it maps the shared memory that it touches.
        warmup = max(1 if case.fixture else 0.25, min(case.load.writers, 256) / 256)
        seconds = self.plan.seconds * scenario.stretch
        pieces = max(round(seconds / turns.TURN_SECONDS), 1) if scenario.interleaved else 1
        return Window(warmup * self.plan.seconds, seconds, round_number * 2 + (disk is FAST),
                      pieces)

    def _run_trial(self, scenario: Scenario, round_number: int, disk: Disk, case: Case,
                   database: Database) -> None:
        window = self._window(scenario, round_number, disk, case)
        step = f"{case.x:,} {scenario.x_label}, " if scenario.x_label else ""
        what = f"{disk.label}, {step}{case.contender.name}"
        try:
            metrics = scenario.measure(Trial(self._server_of(case), database, case.contender,
                                             case.load, disk, window, case.x))
        except (BenchError, psycopg.Error) as error:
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
