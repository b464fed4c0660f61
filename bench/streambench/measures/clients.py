"""Measures of the client packages, through the load programs in bench/clients."""

import os
import subprocess
from functools import cache
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from ..loadgen import Metrics
from ..processes import BenchError
from ..servers import flush_delay, fresh_redis
from ..trials import Trial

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


def _load(trial: Trial, *arguments: object) -> Metrics:
    """The programs check their entries themselves, and print "name value" lines."""
    language = NODE if trial.contender.name.startswith(NODE) else PYTHON
    command = [_interpreter(language), str(REPO / "bench/clients" / PROGRAMS[language]),
               *map(str, arguments), f"--seconds={trial.window.seconds}"]
    address = conninfo_to_dict(trial.database.conninfo)
    env = {"PGPORT": address["port"], "PGDATABASE": address["dbname"],
           "PYTHONPATH": str(REPO / "clients/python/src")}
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


def work(trial: Trial) -> Metrics:
    if trial.contender.name.startswith(NODE):
        both = _load(trial, "work", "--count", 1000 * max(1, round(50 * trial.window.seconds)))
        return _beside("read_per_s", both["entries_per_s"], both["bare_entries_per_s"])
    return _beside("read_per_s", *(_python(trial, "work", way)["rate"]
                                   for way in ("client", "bare")))


def followers(trial: Trial) -> Metrics:
    if trial.contender.name.startswith(NODE):
        return _load(trial, "followers", "--count", trial.x)
    return _python(trial, "followers", "client", f"--producers={trial.x}")
