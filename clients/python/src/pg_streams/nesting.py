"""Turns the BEGIN, COMMIT and ROLLBACK that a handler sends into savepoints.

Code that is given the handler's connection may not know that a transaction is open.
A COMMIT or ROLLBACK without a BEGIN goes to the server as it is, where it fails the
attempt: see OPEN_GUARD in handler_transaction.py.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

SAVEPOINT = "pg_streams_nested"

# Spares the splitting of any text in which no statement can start with such a word.
MAY_CONTROL = re.compile(
    r"(?:^|[;\n]|\*/)[ \t\r]*(?:begin|start|commit|end|rollback|abort)\b", re.I
)

COMMENT = r"--[^\n]*|/\*.*?\*/"
QUOTED = r"""\be'(?:\\.|''|[^'\\])*'|'[^']*'|"[^"]*"|(?<!\w)(\$(?:[a-z_]\w*)?\$).*?\1"""
ATOMIC_BODY = r"\bbegin\s+atomic\b.*?;\s*end\b"  # whose END ends no transaction
TOKEN = re.compile(f"{COMMENT}|{QUOTED}|{ATOMIC_BODY}|;", re.I | re.S)

BEGIN = re.compile(r"(?:begin|start)\b.*")
END = re.compile(
    r"(commit|end|rollback|abort)(?: work| transaction)?( and chain| and no chain)?"
)
ISOLATION = re.compile(
    r"isolation level (?:serializable|repeatable read|read (?:un)?committed)"
)

# For each connection that a handler has, the nested transactions that are open.
_depths: dict[Any, int] = {}


@contextmanager
def nesting(conn: Any) -> Iterator[None]:
    """Translate the statements on a connection of psycopg while the block runs."""
    factory = conn.cursor_factory
    conn.cursor_factory, _depths[conn] = _translating(factory), 0
    try:
        yield
    finally:
        conn.cursor_factory = factory
        del _depths[conn]


@cache
def _translating(cursor_class: Any) -> Any:
    def execute(cursor: Any, query: Any, *params: Any, **options: Any) -> Any:
        conn = cursor.connection
        if isinstance(query, str) and conn in _depths and MAY_CONTROL.search(query):
            translated = ";".join(_translate(conn, s) for s in _statements_of(query))
            if translated != query:  # it may now be several statements
                query, options["prepare"] = translated, False
        return cursor_class.execute(cursor, query, *params, **options)

    return type(cursor_class.__name__, (cursor_class,), {"execute": execute})


def _statements_of(sql: str) -> list[str]:
    ends = [token.start() for token in TOKEN.finditer(sql) if token[0] == ";"]
    return [sql[a + 1 : b] for a, b in zip([-1, *ends], [*ends, len(sql)])]


def _translate(conn: Any, statement: str) -> str:
    words = " ".join(re.sub(COMMENT, " ", statement, flags=re.S).lower().split())
    if BEGIN.fullmatch(words):
        _depths[conn] += 1
        # The server refuses a level that it can no longer give, and any in a savepoint.
        level = ISOLATION.search(words)
        before = f"SET TRANSACTION {level[0]}; " if level else ""
        after = "; SET TRANSACTION READ ONLY" if "read only" in words else ""
        return f"{before}SAVEPOINT {SAVEPOINT}{after}"
    if not (end := END.fullmatch(words)) or not _depths[conn]:
        return statement
    undo = f"ROLLBACK TO {SAVEPOINT}; " if end[1] in ("rollback", "abort") else ""
    if end[2] == " and chain":
        return f"{undo}RELEASE {SAVEPOINT}; SAVEPOINT {SAVEPOINT}"
    _depths[conn] -= 1
    return f"{undo}RELEASE {SAVEPOINT}"
