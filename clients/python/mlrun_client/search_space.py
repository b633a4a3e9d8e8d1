"""The values that a sweep tries: every combination, or a seeded random sample."""

import csv
import itertools
import math
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mlrun_client.errors import invalid, quoted
from mlrun_client.messages import as_text

MOST_TRIALS = 1000
_VALUE_CHARS = 1024
_DRAWS_PER_TRIAL = 50

_NUMBER = r"[-+]?(?:\d{1,18}(?:\.\d{1,30})?|\.\d{1,30})(?:e[-+]?\d{1,3})?"
_SPAN = re.compile(rf"(?:(log|uniform): *)?({_NUMBER}) *\.\. *({_NUMBER})", re.IGNORECASE)
_FAILED_SPAN = re.compile(r"(?i)(log|uniform):|[-+\d.e]{1,40}\.\.|\.\.[-+\d]")
_FORMS = "Write choices as a,b,c, whole numbers as 2..8, or 0.0..0.5, or log:1e-5..1e-2."


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float


@dataclass(frozen=True)
class LogUniform:
    low: float
    high: float


Space = Mapping[str, str | Iterable[object] | Uniform | LogUniform]
"""For each config: its choices, a `range`, a distribution, or text as `--vary` takes it."""

Dimension = list[str] | range | Uniform | LogUniform


def dimensions_of(space: Space) -> dict[str, Dimension]:
    if not space:
        raise invalid("vary", "a sweep needs a config to vary, such as lr=0.1,0.01.")
    return {key: _checked(f"vary.{key}", values) for key, values in space.items()}


def plan_trials(
    dimensions: Mapping[str, Dimension], trials: int | None, seed: int
) -> list[dict[str, str]]:
    """The grid, or `trials` distinct draws. More trials with the same seed begin the same."""
    size = math.prod(map(_size, dimensions.values()))
    if trials is None:
        return _grid(dimensions, size)
    if not 1 <= trials <= MOST_TRIALS:
        raise invalid("trials", f"{trials} is out of range. Use 1 to {MOST_TRIALS:,}.")
    # One stream for each config, so that their order does not matter.
    streams = {key: random.Random(f"{seed} {key}") for key in dimensions}
    drawn: dict[tuple[str, ...], None] = {}
    for _ in range(_DRAWS_PER_TRIAL * trials if trials <= size else 0):
        drawn[tuple(_draw(each, streams[key]) for key, each in dimensions.items())] = None
        if len(drawn) == trials:
            return [dict(zip(dimensions, values, strict=True)) for values in drawn]
    raise invalid(
        "trials", f"there are fewer than {trials:,} combinations. Omit it to try each of them."
    )


def _grid(dimensions: Mapping[str, Dimension], size: float) -> list[dict[str, str]]:
    axes: list[Iterable[object]] = []
    for key, each in dimensions.items():
        if isinstance(each, Uniform | LogUniform):
            raise invalid("trials", f"{key} is drawn at random, so say how many runs to make.")
        axes.append(each)
    if size > MOST_TRIALS:
        raise invalid(
            "vary",
            f"the grid has {size:,.0f} runs, and the limit is {MOST_TRIALS:,}. Give fewer values,"
            " or a number of trials to sample it.",
        )
    return [dict(zip(dimensions, map(str, each), strict=True)) for each in itertools.product(*axes)]


def _size(dimension: Dimension) -> float:
    return math.inf if isinstance(dimension, Uniform | LogUniform) else float(len(dimension))


def _draw(dimension: Dimension, stream: random.Random) -> str:
    # Of Random's methods, only this one is promised to stay the same in later Pythons.
    share = stream.random()
    if isinstance(dimension, list | range):
        return str(dimension[int(share * len(dimension))])
    low, high = dimension.low, dimension.high
    if isinstance(dimension, LogUniform):
        value = math.exp(math.log(low) * (1 - share) + math.log(high) * share)
    else:
        value = low * (1 - share) + high * share
    return repr(float(min(max(float(f"{value:.6g}"), low), high)))


def _checked(field: str, given: object) -> Dimension:
    values = _parse(field, given) if isinstance(given, str) else given
    if isinstance(values, Uniform | LogUniform):
        if not -math.inf < values.low < values.high < math.inf:
            raise invalid(field, "the first end must be below the second, and both be finite.")
        if isinstance(values, LogUniform) and values.low <= 0:
            raise invalid(field, "both ends of a log range must be above 0.")
        return values
    if isinstance(values, range):
        if not values:
            raise invalid(field, "the range is empty. Put its lower end first.")
        return values
    if not isinstance(values, Iterable):
        raise invalid(field, "give a list of choices, a range, Uniform or LogUniform.")
    choices = [as_text(each, field) for each in values]
    if not choices:
        raise invalid(field, f"it has no values. {_FORMS}")
    if any(len(each) > _VALUE_CHARS or "\0" in each for each in choices):
        raise invalid(field, f"a value has a NUL, or over {_VALUE_CHARS:,} characters.")
    # A set's order changes from one process to the next.
    return sorted(choices) if isinstance(values, set | frozenset) else list(dict.fromkeys(choices))


def _parse(field: str, text: str) -> Dimension:
    if span := _SPAN.fullmatch(text.strip()):
        kind, low, high = (span[1] or "").lower(), span[2], span[3]
        if not kind and low.lstrip("+-").isdecimal() and high.lstrip("+-").isdecimal():
            return range(int(low), int(high) + 1)
        return (LogUniform if kind == "log" else Uniform)(float(low), float(high))
    try:
        choices = [each.strip() for each in next(csv.reader([text], skipinitialspace=True), [])]
    except csv.Error:
        raise invalid(field, f"{quoted(text)} is not one line of choices. {_FORMS}") from None
    for choice in choices:
        cut_in_two = any(choice.count(left) != choice.count(right) for left, right in ("()", "[]"))
        if not choice or cut_in_two or (_FAILED_SPAN.match(choice) and "/" not in choice):
            problem = (
                f'{quoted(text)} is not clear. {_FORMS} Put "quotes" round a choice with commas.'
            )
            raise invalid(field, problem)
    return choices
