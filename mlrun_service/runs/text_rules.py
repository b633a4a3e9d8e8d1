"""Checks on callers' text that runs and specs share."""

from collections.abc import Mapping

from google.protobuf.duration_pb2 import Duration

from mlrun_service.runs import limits
from mlrun_service.runs.errors import InvalidArgument, quoted


def check_text(field: str, text: str, most_chars: int) -> None:
    if len(text) > most_chars:
        raise InvalidArgument(
            field, f"it has {len(text):,} characters. Shorten it to {most_chars:,} or fewer."
        )
    if "\0" in text:
        raise InvalidArgument(field, "it contains a NUL character. Remove it.")


def check_count(field: str, count: int, most: int) -> None:
    if count > most:
        raise InvalidArgument(field, f"it has {count:,} entries. Send {most:,} or fewer.")


def check_range(field: str, number: int, least: int, most: int) -> None:
    if not least <= number <= most:
        raise InvalidArgument(field, f"{number} is out of range. Use {least} to {most:,}.")


def check_map(field: str, pairs: Mapping[str, str], most_entries: int, most_chars: int) -> None:
    if not pairs:
        return
    check_count(field, len(pairs), most_entries)
    keys = list(pairs)
    values = [pairs[key] for key in keys]
    if (
        all(keys)
        and max(map(len, keys)) <= limits.SHORT_TEXT_CHARS
        and max(map(len, values)) <= most_chars
        and "\0" not in "".join(keys + values)
    ):
        return
    for key, value in zip(keys, values, strict=True):
        if not key:
            raise InvalidArgument(field, "one key is empty. Name it or remove it.")
        check_text(f"{field} key {quoted(key)}", key, limits.SHORT_TEXT_CHARS)
        check_text(f"{field}.{key}", value, most_chars)


def check_duration(field: str, duration: Duration, *, allow_zero: bool = False) -> None:
    seconds = duration.seconds + duration.nanos / 1e9
    well_formed = duration.seconds >= 0 and 0 <= duration.nanos < 1e9
    if not well_formed or seconds > limits.DURATION_SECONDS or not (seconds or allow_zero):
        raise InvalidArgument(
            field, f"{seconds:g}s is out of range. Use a positive time up to a year, or omit it."
        )
