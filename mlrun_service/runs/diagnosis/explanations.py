"""Puts together what is known about a run, in any phase, as an Explanation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlrun_api.v1.diagnostics_pb2 import Explanation, MonitoredEvent
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_service.runs.attempts import RETRIED, format_duration, seconds
from mlrun_service.runs.diagnosis import remedies
from mlrun_service.runs.diagnosis.failures import Failure, advise, cause_of, replica_named
from mlrun_service.runs.diagnosis.screen import clip, render
from mlrun_service.runs.diagnosis.tracebacks import Ending
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed
from mlrun_service.runs.replicas import replica_names

_TRACEBACK_LINES = 200
_LAST_LINES = 20
# More than this after a traceback may be telling another story.
_LINES_THAT_ADD_NOTHING = 3

_STATES = {
    Run.ACTIVE: "is running",
    Run.COMPLETED: "completed",
    Run.FAILED: "failed",
    Run.ACCEPTED: "has not started",
    Run.CREATED: "is starting",
    Run.RESTARTING: "is restarting",
    Run.SUSPENDED: "is suspended",
    Run.CANCELLING: "is being cancelled",
    Run.CANCELLED: "was cancelled",
}


@dataclass
class Evidence:
    """What the log and the monitors add to a run's status."""

    # The attempt that `subject_attempt` chose, or a tracked run's own failure.
    failure: Failure | None = None
    # For a stalled run, a replica and how its output ends.
    last_words: tuple[str, Ending] = ("", Ending([]))
    earlier: dict[int, Failure] = field(default_factory=dict)
    events: Sequence[MonitoredEvent] = ()


def subject_attempt(run: Run) -> Attempt | None:
    """The attempt whose failure explains the run's phase, if one does."""
    attempts = run.status.attempts
    if not attempts or run.run_phase in (Run.CANCELLED, Run.CANCELLING, Run.SUSPENDED):
        return None
    if cause_of(attempts[-1]):
        return attempts[-1]
    backing_off = run.run_phase == Run.RESTARTING and run.status.reason in ("BACKOFF", "")
    return attempts[-2] if backing_off and len(attempts) > 1 and cause_of(attempts[-2]) else None


def earlier_attempts(run: Run) -> Sequence[Attempt]:
    subject = subject_attempt(run)
    return run.status.attempts[: subject.number - 1 if subject else -1]


def explain(run: Run, evidence: Evidence, now: float) -> Explanation:
    result = Explanation(monitored_events=evidence.events)
    subject = subject_attempt(run)
    result.attempt = subject.number if subject else len(run.status.attempts)
    if failure := evidence.failure:
        sentences, advice = _add_failure(result, run, failure)
    else:
        sentences, advice = _add_state(result, run)
        result.replica = evidence.last_words[0]
    if _is_waiting(run):
        result.waiting_for = run.status.reason
    for attempt in earlier_attempts(run):
        known = evidence.earlier.get(attempt.number)
        result.earlier_attempts.add(
            number=attempt.number,
            cause=known.cause if known else cause_of(attempt),
            replica=known.replica.name if known else attempt.blamed_replica,
            message=clip(known.sentence if known else attempt.message, 300),
            error=known.error if known else "",
        )
    result.summary = " ".join([_headline(run, now), *filter(None, sentences)])
    result.suggestions.extend(advice)
    for event in evidence.events:
        if not event.HasField("end_time") or (failure and event.attempt == (result.attempt or 1)):
            first = event.analyzer_reports[0].recommended_actions[0].description
            if first not in result.suggestions:
                result.suggestions.append(first)
    ending = failure.ending if failure else evidence.last_words[1]
    _quote(result, ending)
    host = replica_named(subject, result.replica).host if subject else ""
    result.text = render(result, ending, host, run.status.warnings, now)
    return result


def _headline(run: Run, now: float) -> str:
    state, attempts = _STATES[run.run_phase], len(run.status.attempts)
    if run.run_phase == Run.ACTIVE and attempts and run.status.attempts[-1].outcome:
        state = "is ending"
    elif run.HasField("start_time") and (is_finished(run) or run.run_phase == Run.ACTIVE):
        took = format_duration(max((seconds(run.end_time) or now) - seconds(run.start_time), 0))
        state = f"{state} after {took}" if is_finished(run) else f"has been running for {took}"
    elif run.run_phase in (Run.ACCEPTED, Run.CREATED) and run.status.reason and attempts == 1:
        state = f"has been waiting for {format_duration(max(now - seconds(run.create_time), 0))}"
    where = f", in attempt {attempts}" if attempts > 1 and run.run_phase != Run.RESTARTING else ""
    return f"Run {RunName.parse(run.name).id} {state}{where}."


def _add_failure(result: Explanation, run: Run, failure: Failure) -> tuple[list[str], list[str]]:
    replica = failure.replica
    result.cause, result.replica, result.error = failure.cause, replica.name, failure.error
    if replica.HasField("exit_code") and replica.cause != Replica.STOPPED:
        result.exit_code = replica.exit_code
    sentences = [clip(failure.sentence, 1000)]
    if failure.error and failure.error[:100] not in failure.sentence:
        who = failure.ending.traceback and failure.ending.traceback.rank
        raiser = "It" if who is None else f"Rank {who}"
        sentences.append(f"{raiser} raised {clip(failure.error, 300)}")
    if is_managed(run) and run.run_phase == Run.FAILED:
        # What the service added to the last attempt's own message, such as a limit reached.
        sentences.insert(1, run.error_details.removeprefix(run.status.attempts[-1].message).strip())
    advice = advise(failure, has_peers=not is_managed(run) or len(replica_names(run.spec)) > 1)
    result.finding = advice.finding
    suggestions = list(advice.suggestions)
    if not suggestions and failure.ending.lines:
        lead = "Fix the error shown. The" if failure.error else "The"
        suggestions.append(f"{lead} output before it: `{{logs}}`.")
    elif not suggestions:
        suggestions.append("It printed nothing. Run its command by hand, or make it print why.")
    if is_managed(run):
        suggestions += _about_retries(run, failure, result.attempt)
    return sentences, _filled(suggestions, run, replica.name, advice.captured)


def _about_retries(run: Run, failure: Failure, number: int) -> Sequence[str]:
    if run.run_phase == Run.RESTARTING:
        return remedies.WHILE_WAITING["BACKOFF"]
    may_pass = failure.cause in (Explanation.LOST, Explanation.STALL) or failure.blames_a_peer
    if may_pass and not run.spec.retries and run.status.attempts[number - 1].outcome in RETRIED:
        return ["If that was chance, `mlrunctl rerun {run}`; --retries N restarts a run by itself."]
    return []


def _add_state(result: Explanation, run: Run) -> tuple[list[str], list[str]]:
    reason, message = run.status.reason, clip(run.status.message, 1000)
    if run.run_phase == Run.CANCELLING:
        return ["Its replicas get SIGTERM, and then SIGKILL if they outlast the stop grace."], []
    if is_finished(run):
        return [clip(run.error_details, 1000)], []
    if not reason:
        if run.run_phase == Run.ACTIVE:
            lasting = any(not each.HasField("end_time") for each in result.monitored_events)
            return ["" if lasting else "Nothing is known to be wrong now."], []
        return [_unstarted(run)], []
    in_run_set = reason == "QUEUED" and run.run_set_parallelism and "run set" in message
    advice = remedies.WHILE_WAITING.get("RUN_SET" if in_run_set else reason, ())
    if reason == "SUSPENDED":
        message = ""
    return [message], _filled(advice, run, "", "")


def _is_waiting(run: Run) -> bool:
    unstarted = run.run_phase in (Run.ACCEPTED, Run.CREATED, Run.RESTARTING)
    return run.run_phase == Run.SUSPENDED or (unstarted and not run.status.attempts[-1].outcome)


def _unstarted(run: Run) -> str:
    replicas = run.status.attempts[-1].replicas
    if late := [each.name for each in replicas if not each.HasField("start_time")]:
        more = f" and {len(late) - 3} more" if len(late) > 3 else ""
        return f"It waits for {', '.join(late[:3])}{more} to start."
    return "It is about to be launched."


def _quote(result: Explanation, ending: Ending) -> None:
    if ending.traceback:
        result.traceback = "\n".join(list(ending.traceback.lines())[-_TRACEBACK_LINES:])
    if not result.error or ending.lines_after_traceback > _LINES_THAT_ADD_NOTHING:
        after = ending.traceback.end if ending.traceback else 0
        lines = [line for line in ending.lines[after:] if line]
        result.last_output = "\n".join(lines[-_LAST_LINES:])


def _filled(suggestions: Sequence[str], run: Run, replica: str, captured: str) -> list[str]:
    name = RunName.parse(run.name)
    if name.location != "default":
        ref = run.name
    else:
        ref = name.id if name.project == "default" else f"{name.id} -p {name.project}"
    in_image = run.orchestrator == Run.KUBERNETES
    if run.spec.HasField("code"):
        place = "the code snapshot, which leaves out what git ignores"
    elif in_image:
        place = "the image's working directory (--code DIR sends your files)"
    else:
        place = run.spec.local.working_dir or "its working directory"
    words = {
        "run": ref,
        "replica": replica,
        "logs": f"mlrunctl logs {ref}{f' --replica {replica}' if replica else ''} --tail 100",
        "environment": "in the image" if in_image else "in the environment that runs it",
        "place": place,
        "run_set": run.run_set,
    }
    return [each.format(captured, **words) for each in suggestions]
