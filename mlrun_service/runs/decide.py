"""Chooses a managed run's next step. The reconciler carries it out."""

from dataclasses import dataclass

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs.attempts import (
    current_attempt,
    earned_ending,
    format_duration,
    is_closed,
    is_launched,
    is_prepared,
    seconds,
    time_left,
)
from mlrun_service.runs.observation import Observation, Waiting
from mlrun_service.runs.verdicts import Verdict, judge

_DEFAULT_START_TIMEOUT = 900.0
_REPORT_STALL_AFTER = 900.0
_RECHECK_STALL_EVERY = 2.0


@dataclass(frozen=True)
class Circumstances:
    now: float
    # Seconds since any replica printed.
    silence: float = 0.0
    # Seconds for which the gang has held part of its room, with no younger gang doing the same.
    partly_placed_for: float = 0.0
    gang_timeout: float = 600.0
    # Why other runs must go first.
    queued: Waiting | None = None


@dataclass(frozen=True)
class Wait:
    """Look again when something changes, or at `until`."""

    until: float | None = None
    why: Waiting | None = None


@dataclass(frozen=True)
class Record:
    verdict: Verdict


class Prepare:
    """Fix the attempt's spec, configs and code."""


class Launch:
    pass


class Stop:
    pass


class Close:
    """Keep the ended attempt's logs and outputs."""


class Release:
    pass


class Advance:
    """Finish the run, or begin its next attempt."""


Action = Wait | Record | Prepare | Launch | Stop | Close | Release | Advance


def decide(run: Run, seen: Observation, circumstances: Circumstances) -> Action:
    """Choose the next step for an unfinished run whose status already reflects `seen`."""
    attempt = current_attempt(run)
    if is_closed(attempt):
        if not seen.absent:
            # A surviving rank could overwrite the next attempt's checkpoint.
            return Release()
        return Wait() if run.run_phase == Run.SUSPENDED and not earned_ending(run) else Advance()
    if attempt.outcome:
        return Close() if seen.all_ended else Stop()
    # Record before stopping, or the ranks that we kill would look like the cause.
    if not seen.absent and (verdict := judge(attempt.spec, seen.replicas)):
        return Record(verdict)
    if run.run_phase == Run.CANCELLING:
        return Record(Verdict(Attempt.CANCELLED, "It was cancelled."))
    if not is_launched(attempt):
        return _before_launch(run, seen, circumstances)
    if seen.all_ended:
        return Record(
            Verdict(Attempt.LOST, "Its replicas are gone, and how they ended is unknown.")
        )
    if not attempt.HasField("start_time"):
        return _while_starting(attempt, seen, circumstances)
    return _while_running(run, circumstances)


def _before_launch(run: Run, seen: Observation, circumstances: Circumstances) -> Action:
    attempt = current_attempt(run)
    if run.run_phase == Run.SUSPENDED:
        return Wait()
    if not seen.absent:
        # The service died while launching it. Launching again adopts it.
        return Launch()
    if seconds(attempt.due_time) > circumstances.now:
        previous = run.status.attempts[-2]
        why = f"Attempt {attempt.number} starts shortly. Before it: {previous.message}"
        return Wait(seconds(attempt.due_time), Waiting("BACKOFF", why))
    if (left := time_left(run, circumstances.now)) is not None and left <= 0:
        return _timed_out(run)
    if circumstances.queued:
        return Wait(why=circumstances.queued)
    return Launch() if is_prepared(attempt) else Prepare()


def _while_starting(attempt: Attempt, seen: Observation, circumstances: Circumstances) -> Action:
    detail = f" {seen.waiting.message}" if seen.waiting else ""
    if seen.partly_placed:
        left = circumstances.gang_timeout - circumstances.partly_placed_for
        if left > 0:
            return Wait(circumstances.now + left, seen.waiting)
        waited = format_duration(circumstances.gang_timeout)
        why = f"Only some replicas found room in {waited}, so they made way.{detail}"
        return Record(Verdict(Attempt.REQUEUED, why))
    if not attempt.HasField("placed_time"):
        return Wait(why=seen.waiting)
    limit = seconds(attempt.spec.start_timeout) or _DEFAULT_START_TIMEOUT
    deadline = seconds(attempt.placed_time) + limit
    if circumstances.now < deadline:
        return Wait(deadline, seen.waiting)
    why = f"Its replicas did not start within {format_duration(limit)}.{detail}"
    return Record(Verdict(Attempt.START_FAILED, why))


def _while_running(run: Run, circumstances: Circumstances) -> Action:
    now, silence = circumstances.now, circumstances.silence
    left = time_left(run, now)
    if left is not None and left <= 0:
        return _timed_out(run)
    stall_timeout = seconds(run.spec.stall_timeout) or float("inf")
    if silence >= stall_timeout:
        return Record(Verdict(Attempt.STALLED, _stall_message(stall_timeout)))
    report_after = min(_REPORT_STALL_AFTER, stall_timeout / 2)
    stalled = silence >= report_after
    delay = (
        min(stall_timeout - silence, _RECHECK_STALL_EVERY) if stalled else report_after - silence
    )
    return Wait(
        now + min(delay, left or delay),
        Waiting("STALLED", _stall_message(report_after)) if stalled else None,
    )


def _stall_message(silence: float) -> str:
    return f"It stalled: no replica printed anything for {format_duration(silence)}."


def _timed_out(run: Run) -> Record:
    limit = format_duration(seconds(run.spec.timeout))
    return Record(Verdict(Attempt.TIMED_OUT, f"It reached its timeout of {limit}."))
