"""The edits by which a managed run's record follows its attempts."""

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WorkloadDetails
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs.attempts import (
    RETRIED,
    count_outcomes,
    current_attempt,
    earned_ending,
    is_closed,
    is_launched,
    seconds,
)
from mlrun_service.runs.observation import Observation, Waiting
from mlrun_service.runs.phases import set_time
from mlrun_service.runs.verdicts import Verdict, judge

_LAUNCHABLE = (Run.ACCEPTED, Run.RESTARTING, Run.CREATED)
_LONGEST_BACKOFF = 60.0
# Well under gRPC's 4 MiB, with room for the caller's fields and the metrics.
_MOST_STATUS_BYTES = 1 << 20


def show_waiting(run: Run, why: Waiting | None) -> None:
    """Say why the run waits, unless it has an outcome or a suspension to tell of."""
    if not current_attempt(run).outcome and run.run_phase != Run.SUSPENDED:
        run.status.reason = why.reason if why else ""
        run.status.message = why.message if why else ""


def prepare(run: Run, snapshot: str, commit: str) -> None:
    attempt = current_attempt(run)
    attempt.spec.CopyFrom(run.spec)
    attempt.user_configs.update(run.configs.user_configs)
    attempt.snapshot = snapshot
    attempt.commit = commit


def mark_launched(run: Run, site: str, workload: WorkloadDetails | None, now: float) -> None:
    attempt = current_attempt(run)
    set_time(attempt.launch_time, now)
    attempt.site = site
    if workload:
        run.workload_details.CopyFrom(workload)
    if run.run_phase in _LAUNCHABLE and not attempt.outcome:
        run.run_phase = Run.CREATED
    show_waiting(run, None)


def reflect(run: Run, seen: Observation, now: float) -> None:
    """Copy what the backend sees into the status."""
    attempt = current_attempt(run)
    if seen.absent or is_closed(attempt):
        return
    del attempt.replicas[:]
    attempt.replicas.extend(seen.replicas)
    if not seen.all_placed:
        attempt.ClearField("placed_time")
    elif not attempt.HasField("placed_time"):
        set_time(attempt.placed_time, now)
    if seen.all_started and not attempt.HasField("start_time"):
        set_time(attempt.start_time, max(seconds(each.start_time) for each in seen.replicas))
    if attempt.HasField("start_time") and run.run_phase == Run.CREATED and not attempt.outcome:
        run.run_phase = Run.ACTIVE
        if not run.HasField("start_time"):
            run.start_time.CopyFrom(attempt.start_time)
        show_waiting(run, None)


def record_outcome(run: Run, verdict: Verdict) -> None:
    """The first outcome stands."""
    attempt = current_attempt(run)
    if attempt.outcome:
        return
    _set_verdict(run, verdict)
    if not earned_ending(run) and run.run_phase != Run.SUSPENDED:
        run.run_phase = Run.RESTARTING


def close(run: Run, output_error: str, now: float) -> None:
    attempt = current_attempt(run)
    # A peer's exit can be reported before the death that caused it.
    verdict = judge(attempt.spec, attempt.replicas) if attempt.blamed_replica else None
    if verdict and verdict.outcome in (attempt.outcome, Attempt.PREEMPTED):
        _set_verdict(run, verdict)
    ends = [seconds(replica.end_time) for replica in attempt.replicas]
    set_time(attempt.end_time, min(max(ends), now) if ends and all(ends) else now)
    attempt.output_error = output_error
    if output_error:
        run.status.warnings.append(f"Attempt {attempt.number} lost outputs: {output_error}")


def advance(run: Run, now: float) -> None:
    """Finish the run or begin its next attempt, once the current one is gone."""
    attempt = current_attempt(run)
    if ending := earned_ending(run):
        run.run_phase = ending.phase
        run.error_details = ending.message
        if ending.phase == Run.CANCELLED:
            run.status.reason, run.status.message = "CANCELLED", "It was cancelled."
        else:
            run.status.reason = Attempt.Outcome.Name(attempt.outcome)
            run.status.message = ending.message or attempt.message
            run.end_time.CopyFrom(attempt.end_time)
        return
    if run.run_phase == Run.SUSPENDED:
        return
    if is_launched(attempt) or attempt.replicas:
        delay = _backoff(run)
        following = run.status.attempts.add(number=attempt.number + 1)
        if delay:
            set_time(following.due_time, now + delay)
        _shed_old_detail(run)
    else:
        # Nothing ever ran under this number.
        attempt.CopyFrom(Attempt(number=attempt.number))
    run.run_phase = Run.RESTARTING if len(run.status.attempts) > 1 else Run.ACCEPTED
    show_waiting(run, None)


def _set_verdict(run: Run, verdict: Verdict) -> None:
    attempt = current_attempt(run)
    attempt.outcome, attempt.message, attempt.blamed_replica = verdict
    if run.run_phase != Run.SUSPENDED:
        run.status.reason = Attempt.Outcome.Name(verdict.outcome)
        run.status.message = verdict.message


def _backoff(run: Run) -> float:
    outcome = current_attempt(run).outcome
    if outcome in (Attempt.SUSPENDED, Attempt.SUPERSEDED):
        return 0.0
    alike = count_outcomes(run, *RETRIED) if outcome in RETRIED else count_outcomes(run, outcome)
    return min(2.0 ** min(alike - 1, 10), _LONGEST_BACKOFF)


def _shed_old_detail(run: Run) -> None:
    for attempt in run.status.attempts[:-2]:
        if run.status.ByteSize() <= _MOST_STATUS_BYTES:
            return
        blamed = [each for each in attempt.replicas if each.name == attempt.blamed_replica]
        for field in ("replicas", "spec", "user_configs"):
            attempt.ClearField(field)
        attempt.replicas.extend(blamed)
