"""Reads YAML or JSON into dicts, lists and text. Scalars stay as typed: `1.10` is not 1.1."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from mlrun_client import errors

MAX_BYTES = 4 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

# Likely causes of a syntax error, which the parser's own message does not name.
_HINTS = {
    r"(?m)^```": " Remove the ``` lines.",
    r"(?m)^\s*//": " Remove the // comments.",
    "\xa0": " Replace its no-break spaces with plain ones.",
    r"(?m)^ *\t *\w": " Indent with spaces, not tabs.",
}


class Null(str):
    """An unquoted YAML null, which is still the text that was typed where text is needed."""


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return read(file, os.fspath(path))
    except OSError as error:
        raise errors.invalid(os.fspath(path), f"{error.strerror}.") from None


def read(file: BinaryIO, source: str) -> dict[str, Any]:
    """`source` names the file in errors."""
    data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB.")
        document = parse(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise errors.invalid(source, f"line {line} is not UTF-8. Save the file as UTF-8.") from None
    except ValueError as error:
        raise errors.invalid(source, str(error)) from None
    if not isinstance(document, dict):
        raise errors.invalid(source, "expected keys and values, such as `command: python a.py`.")
    return document


def parse(text: str) -> Any:
    """Raises ValueError with the cause."""
    try:
        # YAML alone would not do: it refuses JSON's tabs and its escapes for emoji.
        return json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique
        )
    except json.JSONDecodeError:
        return _parse_yaml(text)
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels.") from None


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {errors.quoted(key)} appears twice. Remove one.")
        mapping[key] = value
    return mapping


def _parse_yaml(text: str) -> Any:
    import yaml

    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    builder = _YamlBuilder(events)
    try:
        starts = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        documents = [builder.build(next(events), depth=0) for _ in starts]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        remedy = next((hint for sign, hint in _HINTS.items() if re.search(sign, text)), "")
        raise ValueError(f"{where}not valid YAML or JSON: {error.problem}.{remedy}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML or JSON: {str(error).splitlines()[0]}.") from None
    documents = [each for each in documents if not isinstance(each, Null)]
    if len(documents) > 1:
        raise ValueError("it holds several YAML documents. Keep one in each file.")
    return documents[0] if documents else None


class _YamlBuilder:
    """Works from parser events, so a bomb is refused before it is expanded or even read."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def build(self, event: Any, depth: int) -> Any:
        kind, count_before = type(event).__name__, self._count
        if depth > MAX_DEPTH:
            raise _at(event, f"it nests deeper than {MAX_DEPTH} levels.")
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise _at(
                    event, f"*{event.anchor} names no earlier anchor. Quote it if it is text."
                )
            value, size = self._anchors[event.anchor]
            self._add(size, event)
            return value
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise _at(event, f"the tag {errors.quoted(event.tag)} is not supported. Remove it.")
        if kind == "ScalarEvent":
            # Long text counts for more, as an alias would repeat all of it.
            self._add(1 + len(event.value) // 64, event)
            is_null = event.implicit[0] and event.value in ("", "~", "null", "Null", "NULL")
            value = Null(event.value) if is_null else event.value
        else:
            self._add(1, event)
            is_list = kind == "SequenceStartEvent"
            value = self._list(depth + 1) if is_list else self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._count - count_before)
        return value

    def _add(self, size: int, event: Any) -> None:
        self._count += size
        if self._count > MAX_VALUES:
            raise _at(event, f"it holds more than {MAX_VALUES:,} values, counting aliases.")

    def _children(self) -> Iterator[Any]:
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            yield event

    def _list(self, depth: int) -> list[Any]:
        return [self.build(event, depth) for event in self._children()]

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            key = self.build(event, depth)
            if not isinstance(key, str):
                raise _at(event, "a key must be text. Quote a value that starts with `{`.")
            if key in mapping:
                raise _at(event, f"the key {errors.quoted(key)} appears twice. Remove one.")
            mapping[str(key)] = self.build(next(self._events), depth)
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise ValueError("`<<` merges only mappings.")
            mapping = base | mapping
        return mapping


def _at(event: Any, problem: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {problem}")
