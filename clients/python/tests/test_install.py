"""Installs the package away from the checkout, and runs its README there."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import query

PACKAGE = Path(__file__).resolve().parent.parent
PIP = [sys.executable, "-m", "pip", "--isolated", "-q"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd, **variables):
    env = {**os.environ, "PYTHONPATH": "", **variables}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def wheel(clone):
    run(*PIP, "wheel", *OFFLINE, "./clients/python", cwd=clone)
    return clone / "pg_streams-0.3.0-py3-none-any.whl"


def git_url(clone):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "Test"]:
        run("git", *command, cwd=clone)
    return f"pg-streams @ git+file://localhost{clone}#subdirectory=clients/python"


@pytest.mark.parametrize(
    "source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)]
)
def test_installs_and_runs_its_readme(server, database, name, tmp_path, source):
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(PACKAGE, clone / "clients/python")
    run(*PIP, "install", *OFFLINE, "--target", site, source(clone), cwd=tmp_path)
    shutil.rmtree(clone)
    assert (site / "pg_streams/py.typed").exists()

    query(database(), "CREATE EXTENSION streams")
    readme = (PACKAGE / "README.md").read_text()
    examples = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", readme, re.S)
    assert len(examples) == 2
    where = {"PYTHONPATH": str(site), "PGPORT": str(server.port), "PGDATABASE": name}
    for code, output in examples:
        assert run(sys.executable, "-c", code, cwd=tmp_path, **where) == output


def test_has_the_version_of_the_extension():
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    control = (PACKAGE / "../../streams.control").read_text()
    assert f"default_version = '{project['version']}'" in control
