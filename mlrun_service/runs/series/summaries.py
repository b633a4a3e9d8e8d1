"""What a run's own record shows of its series, and of the rest that its replicas report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client.marked_lines import SYSTEM_PREFIX
from mlrun_service.runs import limits
from mlrun_service.runs.quantity import format_bytes
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.series.tally import Tally

CONFIG_FIELDS = ("user_configs", "software_configs", "hardware_configs")
MONITORED = [
    SYSTEM_PREFIX + name
    for name in ("cpu_cores", "memory_bytes", "gpu_utilization", "gpu_memory_bytes")
]

_DURATION_AVERAGES = {"step_time": "avg_step", "latency": "avg_latency"}
_NUMBER_AVERAGES = ("mfu", "throughput", "tpu_tensorcore_utilization", "hbm_utilization")


class Note(NamedTuple):
    """Configs or a warning, on their way to the run."""

    kind: str  # one of CONFIG_FIELDS, or "warning"
    pairs: dict[str, str]
    attempt: int = 0
    rank: int = 0

    @classmethod
    def warning(cls, topic: str, text: str) -> Self:
        """A run shows only the first warning whose text has this `topic` in it."""
        return cls("warning", {topic: text})


def show_series(run: Run, changed: Iterable[Series]) -> None:
    """`changed` are each the lowest rank of their name."""
    metrics = run.metrics
    for series in changed:
        summary = metrics.series[series.name]
        series.summarize(summary)
        standard_name = series.name.removeprefix(SYSTEM_PREFIX)
        if field := _DURATION_AVERAGES.get(standard_name):
            metrics.ClearField(field)  # type: ignore[arg-type]
            if abs(summary.mean) <= limits.DURATION_SECONDS:
                getattr(metrics, field).FromNanoseconds(round(summary.mean * 1e9))
        elif standard_name in _NUMBER_AVERAGES:
            setattr(metrics, f"avg_{standard_name}", summary.mean)


def show_monitoring(run: Run, monitored: Sequence[Series]) -> None:
    """`monitored` are every rank's MONITORED series."""
    if not (text := _describe_use(monitored)):
        return
    tools = [tool for tool in run.tools if tool.HasField("smon")]
    if not tools and len(run.tools) < limits.TOOLS:
        tools = [run.tools.add()]
    for tool in tools:
        tool.smon.monitoring_summary = text


def _describe_use(monitored: Sequence[Series]) -> str:
    means: dict[str, list[float]] = {}
    peaks: dict[str, float] = {}
    for series in monitored:
        _, peak, mean, _ = Tally.unpack(series.tally).statistics()
        if math.isfinite(mean):
            name = series.name.removeprefix(SYSTEM_PREFIX)
            means.setdefault(name, []).append(mean)
            peaks[name] = max(peak, peaks.get(name, 0))
    parts = []
    for name, label, unit in (("cpu_cores", "CPU", " cores"), ("gpu_utilization", "GPU", "%")):
        if each := means.get(name):
            mean = sum(each) / len(each)
            parts.append(f"{label} {mean:.1f}{unit} on average (peak {peaks[name]:.1f}{unit})")
    for name, label in (("memory_bytes", "memory"), ("gpu_memory_bytes", "GPU memory")):
        if name in peaks:
            parts.append(f"{label} up to {format_bytes(int(peaks[name]))}")
    if not parts:
        return ""
    replicas = len({series.rank for series in monitored})
    return f"{f'Each of {replicas} replicas' if replicas > 1 else 'Used'}: {', '.join(parts)}."


def apply_notes(run: Run, notes: Iterable[Note]) -> None:
    for note in notes:
        if note.kind in CONFIG_FIELDS:
            _merge_configs(run, note)
        else:
            _warn(run, note.pairs)


def _warn(run: Run, texts: Mapping[str, str]) -> None:
    for topic, text in texts.items():
        if not any(topic in warning for warning in run.status.warnings):
            run.status.warnings.append(text)


def _merge_configs(run: Run, note: Note) -> None:
    configs = getattr(run.configs, note.kind)
    # Only the first replica replaces values, or unlike replicas would take turns.
    kept = configs
    if note.rank == 0 and 0 < note.attempt <= len(run.status.attempts):
        launched_with = run.status.attempts[note.attempt - 1].user_configs
        kept = launched_with if note.kind == "user_configs" else {}
    # The summaries and the status have room of their own.
    room = limits.RUN_BYTES - run.ByteSize() + run.metrics.ByteSize() + run.status.ByteSize()
    for key, value in note.pairs.items():
        if key in kept or configs.get(key) == value:
            continue
        size = len(key.encode()) + len(value.encode()) + 16
        is_valid = 0 < len(key) <= limits.SHORT_TEXT_CHARS and "\0" not in key + value
        if is_valid and size <= room and (key in configs or len(configs) < limits.CONFIGS):
            configs[key] = value
            room -= size
        else:
            topic = "reported configs were left out"
            _warn(run, {topic: f"Some {topic}, being too many or not plain text."})
