"""The values and patterns of clients/scenarios, which its README describes."""

import re
from collections.abc import Mapping
from datetime import datetime, timezone
from uuid import uuid4

from psycopg_pool import ConnectionPool

from pg_streams import GiveUp, StreamError

MISSING = object()


def snake(name):
    return re.sub("[A-Z]", lambda c: "_" + c[0].lower(), name.removesuffix("Ms"))


def generator(*_):
    yield


async def async_generator(*_):
    yield


class Awaitable:
    def __await__(self):
        yield


def cycle():
    items = []
    items.append(items)
    return items


NATIVES = {
    "set": lambda: {"a"},
    "map": lambda: {(1, 2): "a"},
    "promise": Awaitable,
    "function": lambda: lambda *_: None,
    "generator": lambda: generator,
    "asyncGenerator": lambda: async_generator,
    "nan": lambda: float("nan"),
    "infinity": lambda: float("inf"),
    "cycle": cycle,
    "object": object,
    "date": lambda: datetime(2024, 1, 2, 3, 4, 5, tzinfo=timezone.utc),
    "pool": lambda: ConnectionPool(open=False),
}


def field(value, name):
    if isinstance(value, list):
        return value[int(name)] if name.isdigit() else MISSING
    if isinstance(value, Mapping):
        return value.get(name)
    if isinstance(value, BaseException) and name == "class":
        kinds = {StreamError: "StreamError", TypeError: "TypeError"}
        kinds |= {ValueError: "RangeError", GiveUp: "GiveUp"}
        return next((kinds[k] for k in kinds if isinstance(value, k)), "Error")
    if isinstance(value, BaseException) and name == "message":
        return str(value)
    return getattr(value, snake(name), MISSING)


class Scope:
    """A scenario's variables, with those of one handler or loop in front."""

    def __init__(self, shared, own):
        self.shared, self.own = shared, own

    def inner(self, **own):
        return Scope(self.shared, {**self.own, **own})

    def __contains__(self, name):
        return name in self.own or name in self.shared

    def get(self, path):
        name, *fields = path.split(".")
        if name not in self:
            self.shared[name] = f"t{uuid4().hex[:16]}"
        value = self.own[name] if name in self.own else self.shared[name]
        for part in fields:
            value = field(value, part)
            assert value is not MISSING, path
        return value

    def value(self, spec):
        """Fill in the variables and special values of a value or a pattern."""
        match spec:
            case str() if re.fullmatch(r"\$[a-zA-Z][\w.]*", spec):
                return self.get(spec[1:])
            case str():
                return re.sub(r"\$\{([\w.]+)\}", lambda m: str(self.get(m[1])), spec)
            case list():
                return [self.value(item) for item in spec]
            case {"$bytes": digits}:
                return bytes.fromhex(digits)
            case {"$repeat": [what, times]}:
                return self.value(what) * times
            case {"$native": kind}:
                return NATIVES[kind]()
            case dict():
                return {key: self.value(item) for key, item in spec.items()}
        return spec


def matches(value, pattern):
    if isinstance(pattern, dict) and len(pattern) > 1:
        return all(matches(value, {key: item}) for key, item in pattern.items())
    match pattern:
        case {"$match": expression}:
            return isinstance(value, str) and bool(re.search(expression, value))
        case {"$min": _} | {"$max": _}:
            low, high = pattern.get("$min", value), pattern.get("$max", value)
            return isinstance(value, (int, float)) and low <= value <= high
        case {"$length": length}:
            return hasattr(value, "__len__") and matches(len(value), length)
        case {"$all": each}:
            return isinstance(value, list) and all(matches(v, each) for v in value)
        case {"$unordered": items}:
            rest = list(value)
            for item in items:
                found = [n for n, v in enumerate(rest) if matches(v, item)]
                if not found:
                    return False
                del rest[found[0]]
            return not rest
        case {"$not": other}:
            return not matches(value, other)
        case dict():
            fields = pattern.items()
            return value is not None and all(
                matches(field(value, name), item) for name, item in fields
            )
        case list():
            return (
                isinstance(value, list)
                and len(value) == len(pattern)
                and all(map(matches, value, pattern))
            )
    return value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
