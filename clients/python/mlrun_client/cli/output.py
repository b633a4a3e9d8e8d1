"""Results go to standard output and remarks to standard error. Users' text is only ever text."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click
from google.protobuf.message import Message

# C0 and C1 controls, line separators and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_COLOURS = {"COMPLETED": "green", "ACTIVE": "cyan", "FAILED": "red", "CANCELLED": "yellow"}


def printable(text: str) -> str:
    """One line that a terminal shows and does not obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def say(text: str) -> None:
    """Tell the person something that is not the command's result."""
    click.echo(printable_lines(text), err=True)


def as_dict(message: Message) -> dict[str, Any]:
    from google.protobuf import json_format

    return json_format.MessageToDict(message)


def print_json(
    value: Message | dict[str, Any], *, one_line: bool = False, err: bool = False
) -> None:
    """Print proto JSON; `one_line` is for a member of a stream."""
    data = as_dict(value) if isinstance(value, Message) else value
    click.echo(json.dumps(data, indent=None if one_line else 2), err=err)


def width(text: str) -> int:
    """The terminal columns that `text` takes."""
    if text.isascii():
        return len(text)
    visible = (each for each in text if not unicodedata.combining(each))
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in visible)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Print aligned columns; with no `headings`, just the rows."""
    table = [[printable(cell) for cell in row] for row in [headings, *rows] if row]
    widths = [max(map(width, column)) for column in zip(*table, strict=True)]
    phase_column = headings.index("PHASE") if "PHASE" in headings else None
    coloured = wants_colour(sys.stdout)
    lines = []
    for row in table:
        cells = [cell + " " * (size - width(cell)) for cell, size in zip(row, widths, strict=True)]
        if coloured and phase_column is not None and row[phase_column] in _COLOURS:
            cells[phase_column] = click.style(cells[phase_column], _COLOURS[row[phase_column]])
        lines.append(indent + "  ".join(cells).rstrip())
    if lines:
        click.echo("\n".join(lines))


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")
