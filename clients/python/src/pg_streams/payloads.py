"""Turns what a caller appends into text or bytes, and refuses what would be mangled."""

import dataclasses
import json
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

Payload = str | bytes


def _plain(value: Any) -> Any:
    """Give the encoder a form that JSON has, for a value that it does not know."""
    if isinstance(value, (UUID, Decimal)):
        return str(value)  # as a number, a reader would round the Decimal
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if not isinstance(value, type):
        if hasattr(type(value), "model_dump"):  # pydantic
            return value.model_dump(mode="json")
        if dataclasses.is_dataclass(value):
            return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_encode = json.JSONEncoder(
    allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=_plain
).encode


def to_json(name: str, value: object) -> str:
    """The name is for the error."""
    try:
        # Half a surrogate pair has no UTF-8 form, so it goes as an escape.
        return _encode(value).encode(errors="backslashreplace").decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{name} cannot be stored as JSON: {error}") from error


def payload(value: object) -> Payload:
    """Text and bytes go as they are, and anything else as JSON."""
    if isinstance(value, (str, bytes)):
        return value
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    return to_json("data", value)
