"""The fields that filters and orders can name."""

import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mlrun_api.v1 import runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs import attributes, limits
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.paths import QUOTED, map_key, split_path


class Kind(enum.Enum):
    TEXT = enum.auto()
    ENUM = enum.auto()
    TIME = enum.auto()
    LABEL = enum.auto()  # equal as text, ordered as a number where it is one
    CONFIG = enum.auto()  # a number where it is one
    NUMBER = enum.auto()
    DURATION = enum.auto()


@dataclass(frozen=True)
class Field:
    """A column of every run, or an attribute that a run may lack."""

    name: str
    kind: Kind
    is_attribute: bool = False
    enum_values: Mapping[str, int | str] = field(default_factory=dict, compare=False)


def _enum(column: str, values: Sequence[tuple[str, int]], prefix: str) -> Field:
    bare = {name.removeprefix(prefix): number for name, number in values}
    prefixed = {prefix + name: number for name, number in bare.items()}
    return Field(column, Kind.ENUM, enum_values=bare | prefixed)


_FRAMEWORK = Field(
    attributes.FRAMEWORK,
    Kind.ENUM,
    True,
    {name: name for name in RunSpec.Framework.keys()},  # noqa: SIM118
)
_TEXT_COLUMNS = ("run_id", "name", "run_set", "run_group", "display_name", "etag", "uid")
FIELDS: Mapping[str, Field] = {
    **{name: Field(name, Kind.TEXT) for name in _TEXT_COLUMNS},
    "region": Field("location", Kind.TEXT),
    "state": _enum("state", runs_pb2.State.items(), "STATE_"),
    "run_phase": _enum("run_phase", Run.RunPhase.items(), "RUN_PHASE_"),
    "orchestrator": _enum("orchestrator", Run.Orchestrator.items(), "ORCHESTRATOR_"),
    **{
        f"{verb}_time": Field(f"{verb}_time", Kind.TIME)
        for verb in ("create", "update", "start", "end", "delete")
    },
    **{path: Field(path, Kind.TEXT, True) for path in attributes.TEXT_PATHS},
    attributes.FRAMEWORK: _FRAMEWORK,
    **{
        f"metrics.{name}": Field(
            f"metrics.{name}",
            Kind.DURATION if name in ("avg_step", "avg_latency") else Kind.NUMBER,
            True,
        )
        for name in attributes.AVERAGES
    },
}

_ORDER_TERM = re.compile(
    rf"""\s*((?:{QUOTED}|[^\s,`"'])+)(?:\s+(asc|desc))?\s*(?:,(?=.)|\Z)""", re.I
)


def resolve(path: str) -> Field:
    """Raises ValueError, naming the nearest field."""
    if known := FIELDS.get(path):
        return known
    for map_path, prefix in attributes.MAPS.items():
        if path.startswith(f"{map_path}."):
            key = map_key(split_path(path.removeprefix(f"{map_path}.")))
            return Field(prefix + key, Kind.LABEL if "labels" in map_path else Kind.CONFIG, True)
    if path.startswith("metrics."):
        return _metric(split_path(path)[1:])
    key = path.rpartition(".")[2]
    choices = [*FIELDS, *(f"{map_path}.{key}" for map_path in (*attributes.MAPS, "metrics"))]
    raise ValueError(f"there is no field {quoted(path)}. {suggest(path, choices)}")


def _metric(segments: list[str]) -> Field:
    statistic = "last"
    if len(segments) > 1 and segments[-1] in attributes.STATISTICS:
        *segments, statistic = segments
        if len(segments) > 1 and segments[0] == "series":
            del segments[0]
    return Field(attributes.metric_attribute(map_key(segments), statistic), Kind.NUMBER, True)


def parse_order(text: str) -> list[tuple[Field, bool]]:
    """Each field of an AIP-132 `order_by`, and whether it is descending."""
    if len(text) > limits.FILTER_CHARS:
        raise InvalidArgument("order_by", f"it is over {limits.FILTER_CHARS} characters long.")
    text = text.strip()
    order: list[tuple[Field, bool]] = []
    position = 0
    while position < len(text):
        match = _ORDER_TERM.match(text, position)
        if not match or len(order) == limits.ORDER_FIELDS:
            raise InvalidArgument(
                "order_by",
                f"cannot read {quoted(text[position:])}. Write up to {limits.ORDER_FIELDS}"
                " fields, such as 'metrics.loss, create_time desc'.",
            )
        try:
            order.append((resolve(match[1]), (match[2] or "").lower() == "desc"))
        except ValueError as error:
            raise InvalidArgument("order_by", str(error)) from None
        position = match.end()
    return order
