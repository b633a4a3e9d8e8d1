"""How a run looks to Google's clients, and what their writes and filters mean in our terms."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.api.google.schema import OURS_START_AT, convert, message_class
from mlrun_service.runs.errors import InvalidArgument, quoted, suggest
from mlrun_service.runs.filters import AllOf, AnyOf, Compare, Condition, Not, Present
from mlrun_service.runs.masks import WRITABLE, check_wildcard
from mlrun_service.runs.paths import QUOTED

GoogleRun = message_class("MachineLearningRun")

# For each enum field, what each of our values is shown as. Google has no word for LOCAL.
_SHOWN_AS: Mapping[str, Mapping[int, int]] = {
    "run_phase": {
        **{
            phase: phase if phase < OURS_START_AT else Run.ACTIVE for phase in Run.RunPhase.values()
        },
        Run.CANCELLED: Run.FAILED,
    },
    "orchestrator": {
        **{kind: kind if kind < OURS_START_AT else 0 for kind in Run.Orchestrator.values()},
        Run.KUBERNETES: Run.GKE,
    },
}
_EVERYTHING = [field.name for field in WRITABLE if field.number < OURS_START_AT]
_FIELDS = GoogleRun.DESCRIPTOR.fields_by_name
_PHASE_IN_ORDER = re.compile(rf"({QUOTED})|(?<![^\s,])run_phase(?![^\s,])")


def show(run: Run | bytes) -> Any:
    return show_enums(convert(run, GoogleRun))


def show_enums(run: Any) -> Any:
    for field, shown_as in _SHOWN_AS.items():
        if (value := getattr(run, field)) >= OURS_START_AT:
            setattr(run, field, shown_as[value])
    return run


def check_enums(run: Run) -> None:
    for field in _SHOWN_AS:
        if getattr(run, field) >= OURS_START_AT:
            raise InvalidArgument(field, _googles_choices(field))


def keep_unchanged_enums(sent: Run, stored: Run) -> None:
    """A value that is what the caller was shown must not replace the finer one behind it."""
    if sent.run_phase == _SHOWN_AS["run_phase"][stored.run_phase]:
        sent.ClearField("run_phase")
    hidden = stored.orchestrator >= OURS_START_AT
    if hidden and sent.orchestrator == _SHOWN_AS["orchestrator"][stored.orchestrator]:
        sent.orchestrator = stored.orchestrator


def our_mask(paths: Sequence[str], etag: str) -> Sequence[str]:
    check_wildcard(paths, etag)
    if "*" in paths:
        return _EVERYTHING
    for path in paths:
        first = path.strip().partition(".")[0]
        if first not in _FIELDS and first not in GoogleRun.DESCRIPTOR.fields_by_camelcase_name:
            raise InvalidArgument(
                "update_mask",
                f"Google's MachineLearningRun has no field {quoted(first)}."
                f" {suggest(first, _FIELDS)}",
            )
    return paths


def our_order(order_by: str) -> str:
    """The phase that is shown is the state under another name."""
    return _PHASE_IN_ORDER.sub(lambda match: match[1] or "state", order_by)


def our_condition(condition: Condition) -> Condition:
    """Matches the runs that look, once shown, as the condition asks."""
    match condition:
        case AllOf(operands) | AnyOf(operands):
            return type(condition)(tuple(map(our_condition, operands)))
        case Not(operand):
            return Not(our_condition(operand))
        case Present(field) if field.name in _SHOWN_AS:
            return Not(our_condition(Compare(field, "=", 0)))
        case Compare(field, operator, wanted) if field.name in _SHOWN_AS:
            ours = [value for value, shown in _SHOWN_AS[field.name].items() if shown == wanted]
            if not ours:
                raise InvalidArgument("filter", f"{field.name}: {_googles_choices(field.name)}")
            return AnyOf(tuple(Compare(field, operator, value) for value in ours))
    return condition


def _googles_choices(field: str) -> str:
    names = [value.name for value in _FIELDS[field].enum_type.values if value.number]
    return f"Google's API has only {', '.join(names)}. For other values, call mlrun_api.v1."
