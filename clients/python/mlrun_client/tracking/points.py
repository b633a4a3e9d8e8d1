"""Holds logged values in memory until the writer takes them."""

import math
import operator
import reprlib
import struct
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mlrun_client.marked_lines import LARGEST_STEP, NAME_CHARS, is_series_name
from mlrun_client.tracking.notices import say_once

MOST_WAITING_ROWS = 2_000_000
_NAMES_PER_ROW = 500
_DEEPEST = 16
_LAYOUTS_CACHED = 4096
_NO_STEP = math.nan

# Types that `struct` packs as they are. NumPy's scalars join when they are first seen.
_PLAIN: set[type] = {float, int, bool}


class Block(NamedTuple):
    """Rows of little-endian doubles: a step (NaN in all rows or in none), a time, the values."""

    names: tuple[str, ...]
    rows: bytes

    @property
    def width(self) -> int:
        return 2 + len(self.names)


class _Layout:
    __slots__ = ("names", "pack")

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names
        self.pack = struct.Struct(f"<{2 + len(names)}d").pack


class PointBuffer:
    """It needs no lock, so threads, signal handlers and forks cannot trip over one."""

    def __init__(self) -> None:
        self._rows: deque[tuple[_Layout, bytes]] = deque(maxlen=MOST_WAITING_ROWS)
        self._stepped: dict[tuple[str, ...], _Layout] = {}
        self._stepless: dict[tuple[str, ...], _Layout] = {}

    def add(self, values: Mapping[str, Any], step: Any) -> None:
        try:
            row = tuple(values.values())
            if _PLAIN.issuperset(map(type, row)):
                if step is None:
                    layout = self._stepless[tuple(values)]
                    return self._rows.append((layout, layout.pack(_NO_STEP, time.time(), *row)))
                if type(step) is int and abs(step) <= LARGEST_STEP:
                    layout = self._stepped[tuple(values)]
                    return self._rows.append((layout, layout.pack(step, time.time(), *row)))
        except (AttributeError, KeyError, TypeError, struct.error):
            pass
        return self._add_with_care(values, step)

    def _add_with_care(self, values: Mapping[str, Any], step: Any) -> None:
        if not isinstance(values, Mapping):
            kind = type(values).__name__
            return say_once(f"log() takes a dict such as {{'loss': 0.3}}, not a {kind}.")
        position = _as_step(step)
        layouts = self._stepless if position is None else self._stepped
        numbers = dict(_numbers(values, "", _DEEPEST))
        names, row, now = tuple(numbers), tuple(numbers.values()), time.time()
        for start in range(0, len(names), _NAMES_PER_ROW):
            part = slice(start, start + _NAMES_PER_ROW)
            if len(layouts) > _LAYOUTS_CACHED:
                layouts.clear()
            layout = layouts.get(names[part]) or _Layout(names[part])
            layouts[layout.names] = layout
            packed = layout.pack(_NO_STEP if position is None else position, now, *row[part])
            self._rows.append((layout, packed))
        return None

    def take(self) -> list[Block]:
        """Remove all rows, and group them as far as keeps each series in order."""
        waiting = len(self._rows)
        if waiting == MOST_WAITING_ROWS:
            say_once("Points come faster than they can be written; the oldest are being dropped.")
        groups: list[tuple[_Layout, list[bytes]]] = []
        growing: dict[_Layout, list[bytes]] = {}
        growing_names: set[str] = set()
        for _ in range(waiting):
            layout, row = self._rows.popleft()
            if (rows := growing.get(layout)) is None:
                if not growing_names.isdisjoint(layout.names):
                    growing, growing_names = {}, set()
                rows = growing[layout] = []
                growing_names.update(layout.names)
                groups.append((layout, rows))
            rows.append(row)
        return [Block(layout.names, b"".join(rows)) for layout, rows in groups]


def _numbers(values: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        name = f"{prefix}{key}"
        if type(value) not in _PLAIN and isinstance(value, Mapping) and depth:
            yield from _numbers(value, f"{name}/", depth - 1)
        elif not is_series_name(name):
            say_once(
                f"{reprlib.repr(name)} is left out: a metric's name is 1 to {NAME_CHARS}"
                " printable characters."
            )
        else:
            try:
                yield name, _as_float(value)
            except Exception:
                shape = getattr(value, "shape", None)
                what = f"has shape {shape}" if shape else f"is a {type(value).__name__}"
                say_once(
                    f"The metric {name!r} is left out: it {what}, and is not one real number. Log"
                    " a scalar, or keep it with update_config() or log_artifact().",
                    topic=f"metric {name}",
                )


def _as_float(value: Any) -> float:
    kind = type(value)
    if kind not in _PLAIN:
        # `item` also takes tensors that require gradients, of any shape with one element.
        if hasattr(value, "item"):
            value = value.item()
        elif hasattr(value, "numpy"):
            value = value.numpy().item()
        if isinstance(value, str | bytes):
            raise TypeError("text")
        if kind.__module__ == "numpy" and kind.__name__.startswith(("float", "int", "uint")):
            _PLAIN.add(kind)
    return float(value)


def _as_step(step: Any) -> int | None:
    if step is None:
        return None
    try:
        whole = operator.index(step) if isinstance(step, int) else _as_float(step)
        if whole == int(whole) and abs(whole) <= LARGEST_STEP:
            return int(whole)
    except Exception:
        pass
    say_once(
        f"step={reprlib.repr(step)} is not a whole number within ±2^53, so these values get each"
        " series' next step.",
        topic="step",
    )
    return None
