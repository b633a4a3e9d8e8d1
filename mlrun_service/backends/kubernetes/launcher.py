"""The shell scripts that run in pods, and the settings that they are given."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources

from mlrun_service.runs.wiring import Environment

_NUMBERS = re.compile(r"([0-9]+)")


@cache
def script(name: str) -> str:
    """Without its comments, since every pod carries it."""
    text = (resources.files(__package__) / "scripts" / f"{name}.sh").read_text()
    return re.sub(r"(?m)^ *(#.*)?\n", "", text)


def split_environments(environments: Sequence[Environment]) -> tuple[Environment, dict[str, str]]:
    """What a role's replicas share, and a shell word for each variable in which they differ.

    One pod template serves them all. They differ only in numbers that rise with the index, so
    it holds each value once, however many replicas there are.
    """
    first, last = environments[0], environments[-1]
    shared = {name: value for name, value in first.items() if last[name] == value}
    steps = len(environments) - 1
    return shared, {
        name: _indexed_word(value, last[name], steps)
        for name, value in first.items()
        if name not in shared
    }


def _indexed_word(first: str, last: str, steps: int) -> str:
    word = constant = ""
    for low, high in zip(_NUMBERS.split(first), _NUMBERS.split(last), strict=True):
        if low == high:
            constant += low
        else:
            assert int(high) - int(low) == steps, "a variable does not follow the index"
            word += f"{_quoted(constant)}$((JOB_COMPLETION_INDEX + {low}))"
            constant = ""
    return word + _quoted(constant)


def _quoted(text: str) -> str:
    return shlex.quote(text) if text else ""


def settings_script(settings: Mapping[str, object], exports: Mapping[str, str]) -> str:
    """Sets `mlrun_NAME` for each setting, and exports the shell words."""
    return "".join(
        [
            *(f"mlrun_{name}={shlex.quote(str(value))}\n" for name, value in settings.items()),
            *(f"export {name}={word}\n" for name, word in exports.items()),
        ]
    )
