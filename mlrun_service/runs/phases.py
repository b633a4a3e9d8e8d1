"""Phases, and the fields that follow from a change to a run."""

import operator
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1 import runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.errors import Aborted

# Enum values are slow to reach through the class, and these are on the hottest paths.
_ACTIVE = Run.ACTIVE
_FINAL_STATES = {
    Run.COMPLETED: runs_pb2.STATE_COMPLETED,
    Run.FAILED: runs_pb2.STATE_FAILED,
    Run.CANCELLED: runs_pb2.STATE_FAILED,
}
_FIELDS_UNDER_ETAG = {
    "labels",
    "run_phase",
    "configs",
    "display_name",
    "run_set",
    "run_group",
    "orchestrator",
    "workload_details",
    "error_details",
    "spec",
    "delete_time",
    "heartbeat_timeout",
    "annotations",
}


def is_managed(run: Run) -> bool:
    return run.HasField("spec")


def is_finished(run: Run) -> bool:
    return run.run_phase in _FINAL_STATES


def phase_name(run: Run) -> str:
    return Run.RunPhase.Name(run.run_phase)


def set_time(timestamp: Timestamp, seconds: float | None = None) -> None:
    """Set it to now, or to `seconds`. Whole microseconds, so that filters compare it exactly."""
    microseconds = time.time_ns() // 1000 if seconds is None else round(seconds * 1e6)
    timestamp.seconds = microseconds // 1_000_000
    timestamp.nanos = microseconds % 1_000_000 * 1000


def check_etag(run: Run, etag: str) -> None:
    # Shells eat the quotes.
    if etag and etag != run.etag and etag != run.etag.strip('"'):
        raise Aborted(
            f"{run.name} has changed since its etag was read."
            " Get it again, redo the change and send the new etag.",
            reason="STALE_ETAG",
            etag=run.etag,
        )


def stamp_created(run: Run) -> None:
    # Not os.urandom, which gives up the GIL. Neither a uid nor an etag is a secret.
    run.uid = random.randbytes(16).hex()
    stamp_revision(run)
    run.create_time.CopyFrom(run.update_time)


def changed_fields(old: Run, new: Run) -> set[str]:
    before = dict(old.ListFields())
    changed = set()
    for field, value in new.ListFields():
        was = before.pop(field, None)
        is_same: _Comparison = _COMPARISONS.get(field, operator.eq)
        if was is None or not is_same(was, value):
            changed.add(field.name)
    return changed.union(field.name for field in before)


def same_bytes(old: Message, new: Message) -> bool:
    """For messages with metrics, as under `==` a NaN would differ from itself."""
    return old.SerializeToString(deterministic=True) == new.SerializeToString(deterministic=True)


def _same_texts(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    # A map's own `==` first copies both into dicts.
    return len(old) == len(new) and all(old.get(key) == new[key] for key in new)


_Comparison = Callable[[Any, Any], bool]
_COMPARISONS: Mapping[object, _Comparison] = {
    Run.DESCRIPTOR.fields_by_name["metrics"]: same_bytes,
    Run.DESCRIPTOR.fields_by_name["labels"]: _same_texts,
}


def differs_under_etag(old: Run, new: Run, changed: set[str], *, by_monitor: bool) -> bool:
    """The system monitor adds itself to `tools`, which must not upset a caller's etag."""
    return bool(
        changed & _FIELDS_UNDER_ETAG
        or ("artifacts" in changed and old.artifacts.gcs_path != new.artifacts.gcs_path)
        or ("tools" in changed and not by_monitor and _tool_choices(old) != _tool_choices(new))
    )


def stamp_revision(run: Run) -> None:
    """Give a run a new etag, and the state and times that its phase implies."""
    run.etag = f'"{random.randbytes(10).hex()}"'
    set_time(run.update_time)
    phase = run.run_phase
    if state := _FINAL_STATES.get(phase):
        run.state = state
        if not run.HasField("end_time"):
            run.end_time.CopyFrom(run.update_time)
        return
    run.state = runs_pb2.STATE_ACTIVE
    run.ClearField("end_time")
    if phase == _ACTIVE and not run.HasField("start_time"):
        run.start_time.CopyFrom(run.update_time)


def _tool_choices(run: Run) -> list[tuple[str | None, str]]:
    return [(tool.WhichOneof("tool"), tool.xprof.session_id) for tool in run.tools]
