"""The edits by which callers steer a run's life."""

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs.attempts import current_attempt, earned_ending, is_prepared
from mlrun_service.runs.errors import AlreadyExists, FailedPrecondition, NotFound
from mlrun_service.runs.phases import is_finished, is_managed, phase_name, set_time
from mlrun_service.runs.progress import record_outcome, show_waiting
from mlrun_service.runs.verdicts import Verdict


def cancel(run: Run) -> None:
    if run.run_phase == Run.CANCELLED:
        return
    if is_finished(run):
        raise _wrong_phase(run, "There is nothing to cancel.")
    run.run_phase = Run.CANCELLING if is_managed(run) else Run.CANCELLED


def suspend(run: Run) -> None:
    if not is_managed(run):
        raise FailedPrecondition(
            f"{run.name} is a tracked run, which the service cannot stop. Stop it where it runs.",
            reason="RUN_NOT_MANAGED",
        )
    _require_more_attempts(run, "It can no longer be suspended.")
    _interrupt(run, Verdict(Attempt.SUSPENDED, "It was suspended."))
    run.run_phase = Run.SUSPENDED
    run.status.reason, run.status.message = "SUSPENDED", "It is suspended until it is resumed."


def resume(run: Run) -> None:
    if run.run_phase != Run.SUSPENDED:
        raise _wrong_phase(run, "Only a suspended run can be resumed.")
    never_launched = len(run.status.attempts) == 1 and not is_prepared(current_attempt(run))
    run.run_phase = Run.ACCEPTED if never_launched else Run.RESTARTING
    run.status.reason = run.status.message = ""
    show_waiting(run, None)


def check_spec_may_change(run: Run) -> None:
    _require_more_attempts(run, "Its spec can no longer change. Create another run, or rerun it.")


def supersede(run: Run) -> None:
    _interrupt(run, Verdict(Attempt.SUPERSEDED, "Its spec changed."))


def delete(run: Run, force: bool) -> None:
    if is_deleted(run):
        raise NotFound(
            f"{run.name} is deleted already. Undelete or expunge it.",
            reason="RUN_DELETED",
            name=run.name,
        )
    if not is_finished(run):
        if not force:
            raise _wrong_phase(run, "Wait for it, or delete it with force to cancel it too.")
        cancel(run)
    set_time(run.delete_time)


def undelete(run: Run) -> None:
    if not is_deleted(run):
        raise AlreadyExists(f"{run.name} is not deleted.", reason="RUN_EXISTS", name=run.name)
    run.ClearField("delete_time")


def check_expungeable(run: Run) -> None:
    if not is_finished(run):
        raise _wrong_phase(run, "Cancel it and wait for it to end, then expunge it.")


def is_deleted(run: Run) -> bool:
    return run.HasField("delete_time")


def check_not_deleted(run: Run) -> None:
    if is_deleted(run):
        raise FailedPrecondition(f"{run.name} is deleted. Undelete it first.", reason="RUN_DELETED")


def _interrupt(run: Run, verdict: Verdict) -> None:
    if is_prepared(current_attempt(run)):
        record_outcome(run, verdict)


def _require_more_attempts(run: Run, remedy: str) -> None:
    if is_finished(run) or run.run_phase == Run.CANCELLING:
        raise _wrong_phase(run, remedy)
    if earned_ending(run):
        raise FailedPrecondition(f"{run.name} is finishing. {remedy}", reason="RUN_FINISHED")


def _wrong_phase(run: Run, remedy: str) -> FailedPrecondition:
    return FailedPrecondition(
        f"{run.name} is {phase_name(run)}. {remedy}",
        reason="RUN_FINISHED" if is_finished(run) else "WRONG_PHASE",
        run_phase=phase_name(run),
    )
