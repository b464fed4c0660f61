from uuid import uuid4

import pytest
from support import Server


@pytest.fixture(scope="session")
def server():
    """The server that the PG* variables name."""
    with Server("main") as main:
        main.rows("CREATE EXTENSION streams")
        yield main


@pytest.fixture
def stream():
    """A name that no other test uses."""
    return f"test:{uuid4().hex}"
