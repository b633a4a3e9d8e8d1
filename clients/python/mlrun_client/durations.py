"""Durations as people write them: `90s`, `2h`, `1h30m`."""

import re
from datetime import timedelta

from mlrun_client.errors import quoted

_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|[dhms])(?:(?<=m)in)? ?")
_LONGEST = timedelta(days=365 * 100)


def parse_duration(text: str) -> timedelta:
    """Raises ValueError with the remedy."""
    written = text.strip().lower()
    parts = _PART.findall(written)
    if written != "0" and (not parts or _PART.sub("", written)):
        raise ValueError(f"{quoted(text)} is not a duration. Write it like 90s, 15m, 1h30m or 2d.")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"{quoted(text)} is longer than 100 years.")
    return timedelta(seconds=seconds)


def format_duration(seconds: float) -> str:
    """The two largest units, rounded down."""
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    whole = int(seconds)
    for large, small in ("dh", "hm", "ms"):
        count, rest = divmod(whole, int(_SECONDS[large]))
        if count:
            return f"{count}{large}{rest // int(_SECONDS[small]):02}{small}"
    return f"{whole}s"
