"""The open-ended values of a run that filters and orders can reach, as flat pairs."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import Metrics
from mlrun_api.v1.spec_pb2 import RunSpec

# An attribute's name, its text, and its value if that is a finite number.
Attribute = tuple[str, str, float | None]

# Each map's path, and the prefix of its attributes' names.
MAPS = {
    "labels": "l.",
    "configs.user_configs": "u.",
    "configs.software_configs": "s.",
    "configs.hardware_configs": "h.",
    "workload_details.gke.labels": "w.",
}
STATISTICS = ("last", "min", "max", "mean")
AVERAGES = tuple(field.name for field in Metrics.DESCRIPTOR.fields if field.number < 100)
# These are attributes under their own paths, and are absent when empty.
TEXT_PATHS = (
    "error_details",
    "rerun_of",
    "artifacts.gcs_path",
    "spec.image",
    "status.reason",
    *(
        f"workload_details.gke.{field}"
        for field in ("id", "kind", "cluster", "namespace", "parent_workload")
    ),
)
# Every managed run has it.
FRAMEWORK = "spec.framework"

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,320}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")


def as_number(text: str) -> float | None:
    return _short_as_number(text) if len(text) <= 64 else None


@functools.lru_cache(maxsize=8192)
def _short_as_number(text: str) -> float | None:
    return number if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)) else None


def metric_attribute(series: str, statistic: str) -> str:
    return f"m.{statistic}.{series}"


def attributes_of(run: Run) -> list[Attribute]:
    return [
        attribute
        for field, _ in run.ListFields()
        if (read := _READERS.get(field.name))
        for attribute in read(run)
    ]


def attribute_changes(old: Run, new: Run) -> tuple[list[Attribute], list[str]]:
    """The attributes to write, and the names of those to remove."""
    before: set[Attribute] = set()
    after: set[Attribute] = set()
    for field, read in _READERS.items():
        if getattr(old, field) != getattr(new, field):
            before.update(read(old))
            after.update(read(new))
    removed = {name for name, _, _ in before} - {name for name, _, _ in after}
    return list(after - before), list(removed)


def _pairs(prefix: str, pairs: Mapping[str, str]) -> list[Attribute]:
    return [(prefix + key, text := pairs[key], as_number(text)) for key in pairs]


def _measured(name: str, value: float) -> Attribute:
    # Without a number, NaN and the infinities sort after every real result in either direction.
    return (name, "", value) if math.isfinite(value) else (name, str(value), None)


def _metrics(run: Run) -> Iterator[Attribute]:
    for field, value in run.metrics.ListFields():
        if field.name in AVERAGES:
            number = value.ToNanoseconds() / 1e9 if field.message_type else value
            yield _measured(f"metrics.{field.name}", number)
    for series, summary in run.metrics.series.items():
        for statistic in STATISTICS:
            yield _measured(metric_attribute(series, statistic), getattr(summary, statistic))


def _reader(field: str) -> Callable[[Run], list[Attribute]]:
    maps = [(MAPS[path], attrgetter(path)) for path in MAPS if path.split(".")[0] == field]
    texts = [(path, attrgetter(path)) for path in TEXT_PATHS if path.split(".")[0] == field]

    def read(run: Run) -> list[Attribute]:
        found: list[Attribute] = []
        for prefix, get in maps:
            found += _pairs(prefix, get(run))
        for path, get in texts:
            if text := get(run):
                found.append((path, text, None))
        if field == "spec" and run.HasField("spec"):
            found.append((FRAMEWORK, RunSpec.Framework.Name(run.spec.framework), None))
        return found

    return read


# By top-level field, so that a change costs only as much as the fields it touches.
_READERS: Mapping[str, Callable[[Run], Iterator[Attribute] | list[Attribute]]] = {
    **{field: _reader(field) for field in {path.split(".")[0] for path in (*MAPS, *TEXT_PATHS)}},
    "metrics": _metrics,
}
