"""Draws curves as text, in braille dots."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import click
import numpy as np

from mlrun_client.cli.output import printable
from mlrun_client.history import Series

_BRAILLE = 0x2800
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row and column in a cell
_COLOURS = ("cyan", "yellow", "magenta", "green", "red", "blue")
# Several curves without colours, or a terminal without braille, get a symbol each.
_SYMBOLS = "*o+x#@"
_LABEL_WIDTH = 11
_NOT_FINITE = (("N", "NaN", np.isnan), ("^", "inf", np.isposinf), ("v", "-inf", np.isneginf))

MOST_CURVES = len(_COLOURS)


def draw(
    curves: Sequence[tuple[str, Series]], columns: int, rows: int, *, colour: bool, braille: bool
) -> Iterator[str]:
    """One chart of labelled curves, with a row that marks the values that are not finite."""
    columns = max(columns - _LABEL_WIDTH - 2, 20)
    braille = braille and (colour or len(curves) == 1)
    first = min(int(series.steps[0]) for _, series in curves)
    last = max(int(series.steps[-1]) for _, series in curves)
    values = np.concatenate([series.values for _, series in curves])
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    rows = rows if high > low else min(finite.size, 1)

    def paint(text: str, index: int) -> str:
        return click.style(text, _COLOURS[index]) if colour else text

    cells: dict[tuple[int, int], tuple[int, int]] = {}  # the dots, and the curve on top
    marks = [" "] * columns
    for index, (_, series) in enumerate(curves):
        xs = ((series.steps - first) / max(last - first, 1) * (2 * columns - 1)).round()
        # Halved, so that the range of huge values is finite.
        ys = ((high / 2 - series.values / 2) / (high / 2 - low / 2 or 1) * (4 * rows - 1)).round()
        for x, y in _trace(xs.tolist(), ys.tolist()):
            dots, _ = cells.get((y // 4, x // 2), (0, 0))
            cells[y // 4, x // 2] = dots | _DOTS[y % 4][x % 2], index
        for mark, _, is_such in _NOT_FINITE:
            for x in xs[is_such(series.values)]:
                marks[int(x) // 2] = paint(mark, index)

    for row in range(rows):
        label = f"{high:.4g}" if row == 0 else f"{low:.4g}" if row == rows - 1 else ""
        line = [" "] * columns
        for column in range(columns):
            if cell := cells.get((row, column)):
                line[column] = paint(
                    chr(_BRAILLE + cell[0]) if braille else _SYMBOLS[cell[1]], cell[1]
                )
        yield f"{label:>{_LABEL_WIDTH}} |{''.join(line)}".rstrip()
    key = [f"{mark} {meaning}" for mark, meaning, is_such in _NOT_FINITE if is_such(values).any()]
    if key:
        yield f"{'not finite':>{_LABEL_WIDTH}} |{''.join(marks)}".rstrip()
    yield f"{'':>{_LABEL_WIDTH}} +{'-' * columns}"
    end = str(last) if last > first else ""
    yield f"{'step':>{_LABEL_WIDTH}}  {first}{end:>{max(columns - len(str(first)), 0)}}".rstrip()
    if len(curves) > 1:
        for index, (label, _) in enumerate(curves):
            key.append(f"{paint('--' if braille else _SYMBOLS[index], index)} {printable(label)}")
    if key:
        yield f"{'':>{_LABEL_WIDTH}}  {'   '.join(key)}"


def _trace(xs: list[float], ys: list[float]) -> set[tuple[int, int]]:
    """The dots of lines between neighbours. A value that is not finite leaves a break."""
    points = [(int(x), int(y)) if np.isfinite(y) else None for x, y in zip(xs, ys, strict=True)]
    dots = set(filter(None, points))
    for start, end in pairwise(points):
        if start and end:
            across, down = end[0] - start[0], end[1] - start[1]
            length = max(abs(across), abs(down))
            for at in range(1, length):
                dots.add(
                    (start[0] + round(across * at / length), start[1] + round(down * at / length))
                )
    return dots
