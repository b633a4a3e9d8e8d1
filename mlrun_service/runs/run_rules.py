"""What callers may write in a run, apart from its spec."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs import limits
from mlrun_service.runs.errors import FailedPrecondition, InvalidArgument, suggest
from mlrun_service.runs.masks import OUTPUT_ONLY, WRITABLE, Path, apply_mask
from mlrun_service.runs.phases import is_finished, is_managed, phase_name
from mlrun_service.runs.quantity import format_bytes
from mlrun_service.runs.text_rules import (
    check_count,
    check_duration,
    check_map,
    check_range,
    check_text,
)

_TRACKED_PHASES = (Run.ACTIVE, Run.COMPLETED, Run.FAILED, Run.CANCELLED)
_OWNED_BY_SERVICE_WHEN_MANAGED = ("error_details", "workload_details")


def accept_new(run: Run) -> None:
    """Turn what a caller sent into a valid new run, but for its name and spec."""
    run.DiscardUnknownFields()
    fields = [field.name for field, _ in run.ListFields()]
    managed = "spec" in fields
    for field in fields:
        if field in OUTPUT_ONLY or (managed and field in _OWNED_BY_SERVICE_WHEN_MANAGED):
            run.ClearField(field)  # type: ignore[arg-type]
    _keep_nested_outputs(run, _NOTHING, fields)
    if managed:
        run.run_phase = Run.ACCEPTED
    elif not run.run_phase:
        run.run_phase = _TRACKED_PHASES[0]
    _check(run, fields)


def accept_update(run: Run, source: Run, mask: Sequence[Path]) -> Run:
    """Apply and check an update, but for what it does to the spec. Returns the run as it was."""
    old = Run()
    old.CopyFrom(run)
    if is_managed(old):
        mask = [path for path in mask if path[0].name not in _OWNED_BY_SERVICE_WHEN_MANAGED]
    apply_mask(run, source, mask)
    fields = {path[0].name for path in mask}
    _keep_nested_outputs(run, old, fields)
    if is_managed(run) != is_managed(old):
        raise InvalidArgument(
            "spec",
            "a run can neither gain nor lose its spec. Leave it out of update_mask, or create"
            " another run.",
        )
    if "run_phase" in fields:
        _accept_phase(run, old)
    if is_managed(old):
        for field in ("orchestrator", "run_set_parallelism"):
            if getattr(run, field) not in (0, getattr(old, field)):
                raise InvalidArgument(field, "it cannot change. Create another run.")
            setattr(run, field, getattr(old, field))
    _check(run, fields)
    return old


def _accept_phase(run: Run, old: Run) -> None:
    if run.run_phase in (Run.RUN_PHASE_UNSPECIFIED, old.run_phase):
        run.run_phase = old.run_phase
    elif is_managed(old):
        raise FailedPrecondition(
            f"run_phase: it is {phase_name(old)}, and the service owns a managed run's phase."
            " Leave it out of update_mask, or call Cancel, Suspend or Resume.",
            reason="PHASE_NOT_WRITABLE",
        )
    elif is_lost(old):
        # Its owner knows better than our guess.
        run.ClearField("status")
        run.ClearField("end_time")
        if run.error_details == old.error_details:
            run.error_details = ""
    elif is_finished(old):
        raise FailedPrecondition(
            f"run_phase: the run is {phase_name(old)}, which is final. Create another run.",
            reason="RUN_FINISHED",
        )


def is_lost(run: Run) -> bool:
    """Whether a tracked run was failed for want of heartbeats."""
    return run.status.reason == "LOST" and not is_managed(run)


_NOTHING = Run()


def _keep_nested_outputs(run: Run, old: Run, fields: Iterable[str]) -> None:
    if "artifacts" in fields:
        gcs_path = run.artifacts.gcs_path
        run.ClearField("artifacts")
        if old.HasField("artifacts"):
            run.artifacts.CopyFrom(old.artifacts)
        if gcs_path != run.artifacts.gcs_path:
            run.artifacts.gcs_path = gcs_path
    if "tools" in fields:
        summary = max((tool.smon.monitoring_summary for tool in old.tools), default="")
        for tool in run.tools:
            if tool.HasField("smon"):
                tool.smon.monitoring_summary = summary


def _check(run: Run, fields: Iterable[str]) -> None:
    for field in fields:
        if check := _CHECKS.get(field):
            check(run, field)
    if run.ByteSize() > limits.RUN_BYTES:
        written = Run()
        apply_mask(written, run, [(field,) for field in WRITABLE])
        if written.ByteSize() > limits.RUN_BYTES:
            raise InvalidArgument(
                "machine_learning_run",
                f"it is {format_bytes(written.ByteSize())}, over the limit of"
                f" {format_bytes(limits.RUN_BYTES)}. Upload large content as an artifact.",
            )


def _check_short_text(run: Run, field: str) -> None:
    check_text(field, getattr(run, field), limits.SHORT_TEXT_CHARS)


def _check_configs(run: Run, _: str) -> None:
    for field, pairs in run.configs.ListFields():
        check_map(f"configs.{field.name}", pairs, limits.CONFIGS, limits.CONFIG_VALUE_CHARS)


def _check_phase(run: Run, field: str) -> None:
    if not is_managed(run) and run.run_phase not in _TRACKED_PHASES:
        raise InvalidArgument(field, "a tracked run is ACTIVE, COMPLETED, FAILED or CANCELLED.")


def _check_orchestrator(run: Run, field: str) -> None:
    if run.orchestrator not in Run.Orchestrator.values():
        raise InvalidArgument(field, suggest("", Run.Orchestrator.keys()))


def _check_workload(run: Run, _: str) -> None:
    for field, value in run.workload_details.gke.ListFields():
        path = f"workload_details.gke.{field.name}"
        if isinstance(value, str):
            check_text(path, value, limits.LABEL_VALUE_CHARS)
        elif field.name == "labels":
            check_map(path, value, limits.LABELS, limits.LABEL_VALUE_CHARS)
        elif not (0 <= value.seconds < 2**37 and 0 <= value.nanos < 1e9):
            raise InvalidArgument(path, "it is out of range. Use a time after 1970.")


def _check_heartbeat(run: Run, field: str) -> None:
    if run.HasField("heartbeat_timeout"):
        if is_managed(run):
            raise InvalidArgument(field, "it is for tracked runs. Use spec.stall_timeout.")
        check_duration(field, run.heartbeat_timeout)


def _check_parallelism(run: Run, field: str) -> None:
    check_range(field, run.run_set_parallelism, 0, 100_000)
    if run.run_set_parallelism and not (run.run_set and is_managed(run)):
        raise InvalidArgument(field, "it needs a spec and a run_set. Give both, or omit it.")


_CHECKS: Mapping[str, Callable[[Run, str], None]] = {
    "display_name": _check_short_text,
    "run_set": _check_short_text,
    "run_group": _check_short_text,
    "configs": _check_configs,
    "run_phase": _check_phase,
    "orchestrator": _check_orchestrator,
    "workload_details": _check_workload,
    "heartbeat_timeout": _check_heartbeat,
    "run_set_parallelism": _check_parallelism,
    "tools": lambda run, field: check_count(field, len(run.tools), limits.TOOLS),
    "labels": lambda run, field: check_map(
        field, run.labels, limits.LABELS, limits.LABEL_VALUE_CHARS
    ),
    "annotations": lambda run, field: check_map(
        field, run.annotations, limits.ANNOTATIONS, limits.ANNOTATION_VALUE_CHARS
    ),
    "error_details": lambda run, field: check_text(
        field, run.error_details, limits.ERROR_DETAILS_CHARS
    ),
    "artifacts": lambda run, _: check_text(
        "artifacts.gcs_path", run.artifacts.gcs_path, limits.LABEL_VALUE_CHARS
    ),
}
