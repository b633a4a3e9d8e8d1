"""What a managed run's attempts add up to."""

from typing import NamedTuple

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs import limits

RETRIED = (Attempt.FAILED, Attempt.LOST, Attempt.STALLED)
_FATAL = (Attempt.TIMED_OUT, Attempt.START_FAILED)


class Ending(NamedTuple):
    phase: Run.RunPhase.ValueType
    message: str = ""


def seconds(value: Timestamp | Duration) -> float:
    return value.seconds + value.nanos / 1e9


def format_duration(length: float) -> str:
    if length < 60:
        return f"{length:.3g} s"
    return f"{length / 60:.3g} min" if length < 3600 else f"{length / 3600:.4g} h"


def current_attempt(run: Run) -> Attempt:
    return run.status.attempts[-1]


def is_prepared(attempt: Attempt) -> bool:
    """Whether its spec is fixed. Only then may a backend have heard of it."""
    return attempt.HasField("spec")


def is_launched(attempt: Attempt) -> bool:
    return attempt.HasField("launch_time")


def is_closed(attempt: Attempt) -> bool:
    return attempt.HasField("end_time")


def count_outcomes(run: Run, *outcomes: int) -> int:
    return sum(attempt.outcome in outcomes for attempt in run.status.attempts)


def time_left(run: Run, now: float) -> float | None:
    """The seconds for which the run may still run, if it has a timeout."""
    if not run.spec.HasField("timeout"):
        return None
    used = sum(
        (seconds(attempt.end_time) if is_closed(attempt) else now) - seconds(attempt.start_time)
        for attempt in run.status.attempts
        if attempt.HasField("start_time")
    )
    return seconds(run.spec.timeout) - used


def earned_ending(run: Run) -> Ending | None:
    """How the run ends, if the current attempt's outcome leaves no other to come."""
    attempt = current_attempt(run)
    outcome = attempt.outcome
    if outcome == Attempt.SUCCEEDED:
        return Ending(Run.COMPLETED)
    if outcome in _FATAL:
        return Ending(Run.FAILED, attempt.message)
    if outcome in RETRIED and count_outcomes(run, *RETRIED) > run.spec.retries:
        spent = f" No retries are left after {attempt.number} attempts." if run.spec.retries else ""
        return Ending(Run.FAILED, attempt.message + spent)
    if outcome and run.run_phase == Run.CANCELLING:
        return Ending(Run.CANCELLED)
    if outcome == Attempt.PREEMPTED and count_outcomes(run, outcome) > limits.PREEMPTIONS:
        return Ending(
            Run.FAILED, f"{attempt.message} It was preempted over {limits.PREEMPTIONS} times."
        )
    if outcome and attempt.number >= limits.ATTEMPTS:
        return Ending(
            Run.FAILED, f"{attempt.message} A run has at most {limits.ATTEMPTS} attempts."
        )
    return None
