"""Measures of the client packages, through the load programs in bench/clients."""

import os
import subprocess
from functools import cache
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from ..loadgen import Metrics
from ..processes import BenchError, running
from ..servers import flush_delay, fresh_redis
from ..trials import Trial, under_load

NODE, PYTHON = "Node", "Python"
REPO = Path(__file__).parents[3]
PROGRAMS = {NODE: "node_load.mjs", PYTHON: "python_load.py"}
TOKENS_PER_SECOND = 30


def _output(command: list[str], env: dict[str, str], timeout: float | None = None) -> str:
    try:
        done = subprocess.run(command, env=os.environ | env, text=True, capture_output=True,
                              timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise BenchError(str(error)) from error
    if done.returncode != 0:
        raise BenchError(done.stderr.strip() or f"{command[0]} ended with {done.returncode}")
    return done.stdout


@cache
def _interpreter(language: str) -> str:
    return _output([str(REPO / "bench/clients/interpreter"), language.lower()], {}).strip()


def _program(trial: Trial, *arguments: object) -> tuple[list[str], dict[str, str]]:
    """The command and the environment of a load program."""
    language = NODE if trial.contender.name.startswith(NODE) else PYTHON
    command = [_interpreter(language), str(REPO / "bench/clients" / PROGRAMS[language]),
               *map(str, arguments), f"--seconds={trial.window.seconds}"]
    address = conninfo_to_dict(trial.database.conninfo)
    return command, {"PGPORT": address["port"], "PGDATABASE": address["dbname"],
                     "PYTHONPATH": str(REPO / "clients/python/src")}


def _load(trial: Trial, *arguments: object) -> Metrics:
    """The programs check their entries themselves, and print "name value" lines."""
    command, env = _program(trial, *arguments)
    with flush_delay(trial.disk.delay_us):
        lines = _output(command, env, 120 + 10 * trial.window.seconds).splitlines()
    return {name: float(value) for name, value in map(str.split, lines)}


def _python(trial: Trial, load: str, contender: str, *options: str) -> Metrics:
    return _load(trial, load, contender, trial.database.conninfo, *options)


def _beside(metric: str, ours: float, baseline: float) -> Metrics:
    return {metric: ours, f"baseline_{metric}": baseline, "to_baseline": ours / baseline}


def producers(trial: Trial) -> Metrics:
    with fresh_redis() as redis:
        if trial.contender.name.startswith(NODE):
            ours = _load(trial, "producers", "--redis", redis.socket)
            rates = ours["appends_per_s"], ours["redis_appends_per_s"]
        else:
            ours = _python(trial, "append", "client", "--producers=1000")
            rates = ours["rate"], _load(trial, "append", "redis", f"unix://{redis.socket}",
                                        "--producers=1000")["rate"]
    return _beside("written_per_s", *rates) | {"commit_p50_ms": ours["p50_ms"]}


def one_producer(trial: Trial) -> Metrics:
    if trial.contender.name.startswith(NODE):
        both = _load(trial, "single")
        return _beside("commit_p50_ms", both["p50_ms"], both["bare_p50_ms"])
    return _beside("commit_p50_ms", *(_python(trial, "append", way, "--producers=1")["p50_ms"]
                                      for way in ("client", "bare")))


def answers(trial: Trial, *node_options: str) -> Metrics:
    if trial.contender.name.startswith(NODE):
        metrics = _load(trial, "answers", "--count", trial.x, *node_options)
        rate = metrics["tokens_per_s"]
    else:
        metrics = _python(trial, "answers", "client", f"--producers={trial.x}")
        rate = metrics["rate"]
    return metrics | {"read_per_s": rate, "to_offered": rate / trial.x / TOKENS_PER_SECOND}


def _node_rates(trial: Trial, thousands: int, *arguments: object) -> Metrics:
    """Drain so many thousand entries for each of the window's seconds, and so the baseline."""
    count = 1000 * max(1, round(thousands * trial.window.seconds))
    both = _load(trial, *arguments, "--count", count)
    return _beside("read_per_s", both["entries_per_s"], both["baseline_entries_per_s"])


def work(trial: Trial) -> Metrics:
    if trial.contender.name.startswith(NODE):
        return _node_rates(trial, 50, "work")
    return _beside("read_per_s", *(_python(trial, "work", way)["rate"]
                                   for way in ("client", "bare")))


def beside_pg_boss(trial: Trial) -> Metrics:
    return _node_rates(trial, 20, "peer", "--batch", trial.x)


def project(trial: Trial) -> Metrics:
    return _node_rates(trial, 100, "project")


def appends_beside_idle(trial: Trial) -> Metrics:
    """The load generator appends, while one process has trial.x followers of other parts."""
    if trial.x == 0:
        return under_load(trial)
    with running(*_program(trial, "idle", "--count", trial.x)) as process:
        assert process.stdout
        metrics = under_load(trial) if process.stdout.readline() == "ready\n" else {}
        output, complaint = process.communicate(timeout=60)
    if output.split() != ["delivered", str(trial.x)]:
        raise BenchError(complaint.strip() or f"not all followers got their entry: {output}")
    return metrics


def followers(trial: Trial) -> Metrics:
    if trial.contender.name.startswith(NODE):
        return _load(trial, "followers", "--count", trial.x)
    return _python(trial, "followers", "client", f"--producers={trial.x}")
