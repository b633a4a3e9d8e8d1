"""Dotted field paths, as masks, filters and orders write them."""

import re

QUOTED = r"""`(?:[^`]|``)*+`|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""

_SEGMENT = re.compile(rf"""({QUOTED}|[^.`"']+)(?:\.(?=.)|\Z)""", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def split_path(path: str) -> list[str]:
    """Split at dots outside quotes, leaving the quotes on. Raises ValueError."""
    segments: list[str] = []
    position = 0
    while position < len(path) or not segments:
        match = _SEGMENT.match(path, position)
        if not match:
            raise ValueError("Separate names with single dots, and put `backticks` round odd keys.")
        segments.append(match[1])
        position = match.end()
    return segments


def is_quoted(text: str) -> bool:
    return text.startswith(("`", '"', "'"))


def unquote(text: str) -> str:
    if text.startswith("`"):
        return text[1:-1].replace("``", "`")
    return _ESCAPE.sub(r"\1", text[1:-1]) if is_quoted(text) else text


def map_key(segments: list[str]) -> str:
    """The rest of a path as one key, so that `configs.user_configs.model.depth` needs no quotes."""
    return ".".join(map(unquote, segments))
