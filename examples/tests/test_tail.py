"""Runs the programs in tail/, on the client packages of this checkout."""

import os
from subprocess import PIPE

import pytest
from support import DEADLINE, EXAMPLES, running

COMMANDS = {
    "python": [os.environ["CLIENT_PYTHON"], EXAMPLES / "tail/tail.py"],
    "node": ["node", EXAMPLES / "tail/tail.mjs"],
}


@pytest.mark.parametrize("language", COMMANDS)
def test_prints_what_is_there_and_what_follows(server, stream, language, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent / "clients/python/src"))
    server.append(stream, "Hello", ",\n")
    with running(*COMMANDS[language], stream, stdout=PIPE) as tail:
        assert tail.stdout.readline() == "Hello,\n"
        server.append(stream, "world")
        server.close(stream)
        assert tail.communicate(timeout=DEADLINE)[0] == "world [done]\n"
        assert tail.returncode == 0
