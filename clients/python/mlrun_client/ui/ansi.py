"""Turns a line with terminal colours into pieces of text, each with a CSS style."""

import re
from collections.abc import Iterator

from mlrun_client.cli.log_printer import NOT_FOR_TERMINALS

_SGR = re.compile(r"\x1b\[([0-9;:]*)m")
_ON = {
    1: ("font-weight", "700"),
    2: ("opacity", "0.65"),
    3: ("font-style", "italic"),
    4: ("text-decoration", "underline"),
}
_OFF = {
    22: ("font-weight", "opacity"),
    23: ("font-style",),
    24: ("text-decoration",),
    39: ("color",),
    49: ("background",),
}


class Painter:
    """One replica's colours, which last from line to line. A style holds only numbers of its."""

    def __init__(self) -> None:
        self._style: dict[str, str] = {}

    def paint(self, line: str) -> list[tuple[str, str]]:
        pieces = []
        for index, part in enumerate(_SGR.split(NOT_FOR_TERMINALS.sub("", line))):
            if index % 2:
                self._obey(part)
            elif part:
                pieces.append((part, ";".join(map(":".join, self._style.items()))))
        return pieces

    def _obey(self, parameters: str) -> None:
        # `38:2::R:G:B` has an empty colour space.
        words = parameters.replace("::", ":").replace(":", ";").split(";")
        codes = (min(int(word[:4] or 0), 255) for word in words)
        for code in codes:
            part = "color" if code // 10 in (3, 9) else "background"
            if code == 0:
                self._style.clear()
            elif code in _ON:
                self._style.update([_ON[code]])
            elif code in _OFF:
                self._style = {key: to for key, to in self._style.items() if key not in _OFF[code]}
            elif code in (38, 48):
                self._style[part] = _extended_colour(codes)
            elif code // 10 in (3, 4, 9, 10) and code % 10 < 8:
                self._style[part] = _numbered_colour(code % 10)


def _extended_colour(codes: Iterator[int]) -> str:
    if next(codes, 5) == 5:
        return _numbered_colour(next(codes, 0))
    return f"rgb({next(codes, 0)} {next(codes, 0)} {next(codes, 0)})"


def _numbered_colour(number: int) -> str:
    """Of the 256: the theme's own eight twice, a 6 by 6 by 6 cube, and 24 greys."""
    if number < 16:
        return f"var(--ansi-{number % 8})"
    if number < 232:
        levels = ((number - 16) // 36, (number - 16) // 6 % 6, (number - 16) % 6)
        return "rgb({} {} {})".format(*(level and 55 + 40 * level for level in levels))
    return "rgb({0} {0} {0})".format(8 + 10 * (number - 232))
