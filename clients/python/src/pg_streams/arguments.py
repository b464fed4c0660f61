"""Checks of names, numbers and flags, made before anything is sent.

A wrong type is a TypeError, and a number out of range a ValueError.  A message
names the type of a wrong value and never the value, which may hold a password.
"""

import re
from operator import index
from typing import Any

from .errors import StreamError

LARGEST_BIGINT = 2**63 - 1

# The default of a stream's name where a prefix may be given instead.  It is not
# None, so that a start or a header in the name's place never passes for none.
NO_STREAM: Any = object()


def wrong_type(name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def check_text(name: str, text: object, stream: str, action: str) -> int:
    """Return the text's size in bytes, or refuse what PostgreSQL's text cannot hold.

    Sent in an array, such a value would fail all the other elements too.
    """
    if not isinstance(text, str):
        raise wrong_type(name, "a str", text)
    if "\0" in text:
        raise StreamError(stream, "22021", f"the {name} holds a NUL", action)
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        reason = f"the {name} holds half a surrogate pair"
        raise StreamError(stream, "22021", reason, action) from None


def check_name(stream: str, action: str) -> None:
    check_text("stream name", stream, stream, action)


def stream_or_prefix(stream: object, prefix: object, **for_a_stream: object) -> str:
    """Return the one that was given.  A prefix takes none of the further options."""
    if (stream is NO_STREAM) == (prefix is None):
        raise TypeError("pass either a stream's name or prefix=")
    what, name = ("stream name", stream) if prefix is None else ("prefix", prefix)
    if not isinstance(name, str):
        raise wrong_type(what, "a str", name)
    for option, value in for_a_stream.items():
        if prefix is not None and value is not None and value is not False:
            raise TypeError(f"{option} is for one stream, not for a prefix")
    return name


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise wrong_type(name, "an int", value)
    return index(value)


def count(name: str, value: object, least: int = 1) -> int:
    """Return the value as an int, if it is a whole number that a bigint can hold."""
    if not least <= (number := _whole_number(name, value)) <= LARGEST_BIGINT:
        raise ValueError(f"{name} must be from {least} to 2**63 - 1")
    return number


def optional_count(name: str, value: object, least: int = 1) -> int | None:
    return None if value is None else count(name, value, least)


def seq_or_id(name: str, value: object, stream: str, action: str) -> int | None:
    """Return a seq or a stream_id, which may also be digits, as a URL has them.

    It often comes from the application's own users, so one that is out of range
    gets the server's SQLSTATE.
    """
    if value is None:
        return None
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value):
        value = int(value)
    least = 1 if name == "stream_id" else 0
    if not least <= (number := _whole_number(name, value)) <= LARGEST_BIGINT:
        reason = f"{name} must be from {least} to 2**63 - 1"
        raise StreamError(stream, "22023", reason, action)
    return number
