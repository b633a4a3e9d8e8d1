"""The open-ended values of a run that filters and orders can reach, as flat pairs."""

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import Metrics
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs.phases import same_bytes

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
    "creator",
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

_NUMBER_CHARACTERS = "+-.0123456789eE"


def as_number(text: str) -> float | None:
    # float() also takes "nan", "1_0", spaces and other scripts' digits.
    if text.strip(_NUMBER_CHARACTERS):
        return None
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def metric_attribute(series: str, statistic: str) -> str:
    return f"m.{statistic}.{series}"


def attributes_of(run: Run) -> list[Attribute]:
    return attribute_changes(_EMPTY, run, [field.name for field, _ in run.ListFields()])[0]


def attribute_changes(
    old: Run, new: Run, fields: Iterable[str]
) -> tuple[list[Attribute], list[str]]:
    """The attributes to write and the names of those to remove, given the fields that changed."""
    written: list[Attribute] = []
    removed: list[str] = []
    for field in fields:
        for prefix, read in _TEXTS.get(field, ()):
            before, after = _NO_TEXTS if old is _EMPTY else read(old), read(new)
            pairs = [(key, after[key]) for key in after]
            if before:
                pairs = [(key, text) for key, text in pairs if before.get(key) != text]
                removed += [prefix + key for key in before if key not in after]
            written += [(prefix + key, text, as_number(text)) for key, text in pairs]
        if field == "metrics":
            _add_metric_changes(old.metrics, new.metrics, written, removed)
    return written, removed


def _add_metric_changes(
    old: Metrics, new: Metrics, written: list[Attribute], removed: list[str]
) -> None:
    averages = {field.name: value for field, value in new.ListFields() if field.name in AVERAGES}
    for name, value in averages.items():
        number = value if isinstance(value, float) else value.ToNanoseconds() / 1e9
        written.append(_measured(f"metrics.{name}", number))
    removed += [
        f"metrics.{field.name}"
        for field, _ in old.ListFields()
        if field.name in AVERAGES and field.name not in averages
    ]
    before, after = old.series, new.series
    for series in after:
        summary = after[series]
        if series not in before or not same_bytes(before[series], summary):
            written += [
                _measured(metric_attribute(series, statistic), getattr(summary, statistic))
                for statistic in STATISTICS
            ]
    removed += [
        metric_attribute(series, statistic)
        for series in before
        if series not in after
        for statistic in STATISTICS
    ]


def _measured(name: str, value: float) -> Attribute:
    # Without a number, NaN and the infinities sort after every real result in either direction.
    return (name, "", value) if math.isfinite(value) else (name, str(value), None)


_ReadTexts = Callable[[Run], Mapping[str, str]]


def _read_one(path: str) -> _ReadTexts:
    get = attrgetter(path)
    return lambda run: {path: text} if (text := get(run)) else {}


def _read_framework(run: Run) -> Mapping[str, str]:
    return {FRAMEWORK: RunSpec.Framework.Name(run.spec.framework)} if run.HasField("spec") else {}


def _texts_by_field() -> dict[str, list[tuple[str, _ReadTexts]]]:
    texts: dict[str, list[tuple[str, _ReadTexts]]] = {"spec": [("", _read_framework)]}
    for path, prefix in MAPS.items():
        texts.setdefault(path.split(".")[0], []).append((prefix, attrgetter(path)))
    for path in TEXT_PATHS:
        texts.setdefault(path.split(".")[0], []).append(("", _read_one(path)))
    return texts


# For each top-level field, the prefix and the reader of each group of texts within it.
_TEXTS = _texts_by_field()
_EMPTY = Run()
_NO_TEXTS: Mapping[str, str] = {}
