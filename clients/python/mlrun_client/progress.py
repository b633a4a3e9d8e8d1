"""Shows how a transfer is going, on a terminal only."""

import sys
import time
from typing import Self

_FIRST_DRAW_SECONDS = 0.3
_REDRAW_SECONDS = 0.1
_WIDTH = 24


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


class ProgressBar:
    """A quick transfer draws nothing, and a slow one erases its bar at the end."""

    def __init__(self, label: str, total: int = 0, *, enabled: bool = True) -> None:
        self.total = total
        self.done = 0
        self._label = label
        self._enabled = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._drawn = False
        self._next_draw = time.monotonic() + _FIRST_DRAW_SECONDS

    def advance(self, size: int) -> None:
        self.done += size
        if self._enabled and time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + _REDRAW_SECONDS
            self._drawn = True
            bar = "#" * (_WIDTH * min(self.done, self.total) // (self.total or 1))
            amounts = f"{format_bytes(self.done)} of {format_bytes(self.total)}"
            _draw(f"{self._label} [{bar:-<{_WIDTH}}] {amounts}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            self._enabled = False
            _draw("")


def _draw(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
