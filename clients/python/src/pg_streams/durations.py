"""Durations (seconds, a timedelta, or text with a unit) and moments."""

import math
import re
from datetime import datetime, timedelta

from .arguments import wrong_type

Duration = float | timedelta | str

DAY = 86400
LONGEST = 1000 * 360 * DAY  # 1000 years, as the extension compares intervals

# The units are PostgreSQL's, so a month has 30 days and a year 365.25.
UNITS = {
    spelling: size
    for size, spellings in {
        0.000001: "us usec usecs microsecond microseconds",
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
        30 * DAY: "mon mons month months",
        365.25 * DAY: "y yr yrs year years",
    }.items()
    for spelling in spellings.split()
}
PART = re.compile(r"\s*([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]+)")
CLOCK = re.compile(r"([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)\s*$")
LONGEST_TEXT = 100
MOMENT = '"2030-01-31T09:00:00Z"'


def seconds(name: str, duration: object, allow_zero: bool = False) -> float:
    """Return the duration in seconds.  The name is for the error."""
    if isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, str):
        value = _parse(name, duration)
    elif isinstance(duration, (int, float)) and not isinstance(duration, bool):
        value = duration
    else:
        raise wrong_type(name, 'seconds, a timedelta or text such as "30 s"', duration)
    if math.isnan(value):
        raise TypeError(f"{name} must be a duration, not NaN")
    if value < 0 or (value == 0 and not allow_zero):
        least = "not be negative" if allow_zero else "be positive"
        raise ValueError(f"{name} must {least}")
    if value > 1000 * UNITS["year"]:
        raise ValueError(f"{name} must be at most 1000 years")
    return min(value, LONGEST)


def limit_seconds(name: str, duration: object, allow_zero: bool = False) -> float:
    """Return a limit in seconds.  math.inf stands for none."""
    return LONGEST if duration == math.inf else seconds(name, duration, allow_zero)


def interval(time: float) -> str:
    """Spell a number of seconds as an interval, with whole days as such."""
    days, rest = divmod(time, DAY)
    return f"{days:.0f} days {rest:f} seconds"


def optional_interval(name: str, duration: object) -> str | None:
    return None if duration is None else interval(seconds(name, duration, True))


def moment(name: str, value: object) -> str:
    """Spell a datetime, or text in ISO 8601, so that no session can misread it."""
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value.strip().upper())
        except ValueError:
            raise ValueError(f"{name} must be a time such as {MOMENT}") from None
    if not isinstance(value, datetime):
        raise wrong_type(name, f"a datetime or text such as {MOMENT}", value)
    if value.utcoffset() is None:
        raise ValueError(f"{name} must have a time zone, as {MOMENT} has")
    return value.isoformat()


def _parse(name: str, text: str) -> float:
    """Read "30 s", "1h 30m", or an interval as psql shows it: "1 day 02:00:00"."""
    spelled = CLOCK.sub(r"\1 h \2 m \3 s", text[:LONGEST_TEXT].strip().lower())
    parts = PART.findall(spelled)
    understood = parts and not PART.sub("", spelled) and len(text) <= LONGEST_TEXT
    if not understood or any(unit not in UNITS for _, unit in parts):
        example = 'text with a unit, such as "30 s" or "1 day"'
        raise ValueError(f"{name} must be {example}, not {text[:LONGEST_TEXT]!r}")
    return sum(float(number) * UNITS[unit] for number, unit in parts)
