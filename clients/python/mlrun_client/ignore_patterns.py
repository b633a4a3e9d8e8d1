"""The patterns of one .gitignore, for a walk that does not enter ignored directories.

Libraries match a pattern against a path's directories too, which gives other answers than git
does once `!` or a nested file brings a directory back.
"""

import re

_TOKEN = re.compile(
    r"(?<![^/])\*\*+(?:/|\Z)|\*+|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*\]|\\.|.", re.DOTALL
)
_SET_ITEM = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_NOTHING = "(?!)"


class IgnorePatterns:
    def __init__(self, text: str) -> None:
        lines = [line for line in reversed(text.split("\n")) if not line.startswith("#")]
        self._ignores = [not line.startswith("!") for line in lines]
        # One group for each line, last first, so that the first to match decides.
        self._regex = re.compile(
            "|".join(f"({_translate(line.removeprefix('!'))})" for line in lines), re.DOTALL
        )

    def verdict(self, path: str) -> bool | None:
        """Whether it is ignored, or None if no line says. A directory's path ends in `/`."""
        match = self._regex.fullmatch(path)
        return self._ignores[match.lastindex - 1] if match and match.lastindex else None


def _translate(line: str) -> str:
    pattern = re.sub(r"(?<!\\) +\Z", "", line)
    ending = "/" if pattern.endswith("/") else "/?"
    pattern = pattern.removesuffix("/")
    start = "" if "/" in pattern else "(?:.*/)?"
    if not (tokens := _TOKEN.findall(pattern.removeprefix("/"))):
        return _NOTHING
    ends_in_any_depth = len(tokens[-1]) > 1 and not tokens[-1].strip("*")
    anywhere_below = ends_in_any_depth and (len(tokens) == 1 or tokens[-2].endswith("/"))
    middle = "".join(map(_translate_token, tokens[:-1] if anywhere_below else tokens))
    return f"{start}{middle}{'.+' if anywhere_below else ''}(?<!/){ending}"


def _translate_token(token: str) -> str:
    if token.startswith("*"):
        return "(?:.*/)?" if token.endswith("/") else "[^/]*"
    if token in ("[", "\\"):
        return _NOTHING
    if token.startswith("["):
        negated = token[1] in "!^"
        items = "".join(map(_translate_set_item, _SET_ITEM.finditer(token[1 + negated : -1])))
        return f"(?!/)[{'^' * negated}{items}/]"
    return "[^/]" if token == "?" else re.escape(token[-1])


def _translate_set_item(item: re.Match[str]) -> str:
    name, first, last = item.groups()
    if name:
        return _CLASSES.get(name, "")
    return f"{re.escape(first)}-{re.escape(max(first, last or first))}"
