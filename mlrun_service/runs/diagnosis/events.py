"""What monitored events say, and when they end."""

import math

from mlrun_api.v1.diagnostics_pb2 import AnalyzerReport, MonitoredEvent
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.attempts import seconds
from mlrun_service.runs.diagnosis import remedies
from mlrun_service.runs.diagnosis.pace import Began
from mlrun_service.runs.phases import set_time

_KINDS = {
    MonitoredEvent.STALL: ("stall", "Stall", remedies.WHILE_WAITING["STALLED"]),
    MonitoredEvent.NAN_LOSS: (
        "nan-loss",
        "NaN loss",
        (
            "Against the NaN loss, lower the learning rate, warm it up, or clip gradients.",
            "With float16, use loss scaling or bfloat16.",
            "Look for NaN in the inputs, and for a division by zero or the log of zero.",
        ),
    ),
    MonitoredEvent.PERFORMANCE_DEGRADATION: (
        "slowdown",
        "Slowdown",
        (
            "Against the slowdown, compare the system/ series before and after it began: growing"
            " memory suggests a leak or swapping, and an idle GPU a slow data loader.",
            "Look for other work on the same machines, a throttled GPU, or slow storage.",
        ),
    ),
}
# Clocks and units can be anything, and a Timestamp cannot.
_LATEST_TIME = 2.0**37


def stall(attempt: int, start: float) -> MonitoredEvent:
    return _new(MonitoredEvent.STALL, attempt, start, "No replica printed anything.")


def nan_loss(attempt: int, series: str, step: int, time_ms: int, value: float) -> MonitoredEvent:
    details = f"{series} became {'NaN' if math.isnan(value) else 'infinite'} at step {step:,}."
    return _new(MonitoredEvent.NAN_LOSS, attempt, time_ms / 1000, details, series, step)


def slowdown(attempt: int, series: str, began: Began) -> MonitoredEvent:
    usual, step = began.norm.usual, began.at.step
    details = (
        f"From step {step:,} a step took {began.seconds:.3g} s, {began.seconds / usual:.1f} times"
        f" the earlier {usual:.3g} s."
    )
    kind = MonitoredEvent.PERFORMANCE_DEGRADATION
    return _new(kind, attempt, began.at.time_ms / 1000, details, series, step)


def end(event: MonitoredEvent, time: float) -> None:
    set_time(event.end_time, min(max(time, seconds(event.start_time)), _LATEST_TIME))


def as_shown(event: MonitoredEvent, run: Run) -> MonitoredEvent:
    """Give a stored event its full name, and the end of its attempt if it lasted until then."""
    event.name = f"{run.name}/monitoredEvents/{event.name}"
    attempts = run.status.attempts
    owner = attempts[event.attempt - 1] if 0 < event.attempt <= len(attempts) else run
    if owner.HasField("end_time") and not event.HasField("end_time"):
        end(event, seconds(owner.end_time))
    return event


def _new(
    kind: MonitoredEvent.EventType.ValueType,
    attempt: int,
    start: float,
    details: str,
    series: str = "",
    step: int = 0,
) -> MonitoredEvent:
    """Its `name` is only the start of an id, to which `Episodes` adds a number."""
    analyzer, title, actions = _KINDS[kind]
    report = AnalyzerReport(
        analyzer=analyzer,
        detection_state=AnalyzerReport.DETECTED,
        details=details,
        recommended_actions=[AnalyzerReport.RecommendedAction(description=a) for a in actions],
    )
    event = MonitoredEvent(
        name=analyzer,
        type=kind,
        display_name=title,
        analyzer_reports=[report],
        analyzer_insight_found=True,
        attempt=attempt,
        series=series,
        start_step=step,
    )
    set_time(event.start_time, min(max(start, 0), _LATEST_TIME))
    return event
