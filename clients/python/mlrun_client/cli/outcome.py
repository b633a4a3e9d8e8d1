"""Says what became of a run."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors
from mlrun_client.cli.options import FAILURE, Session
from mlrun_client.cli.output import printable, say
from mlrun_client.durations import format_duration


def phase_of(run: Run) -> str:
    return Run.RunPhase.Name(run.run_phase)


def elapsed(start: Timestamp, end: Timestamp | None = None) -> str:
    """The time from `start` until `end` or now; empty if `start` is unset."""
    if not start.seconds:
        return ""
    until = end.ToNanoseconds() if end and end.seconds else time.time_ns()
    return format_duration((until - start.ToNanoseconds()) / 1e9)


def report_end(session: Session, run: Run) -> int:
    """Say how a finished run ended, and return the exit code that it earned."""
    if run.run_phase == Run.FAILED:
        print_why(session, run)
        return FAILURE
    ended = "completed" if run.run_phase == Run.COMPLETED else "was cancelled"
    took = elapsed(run.start_time, run.end_time)
    say(f"Run {session.ref(run)} {ended}{f' after {took}' if took else ''}.")
    return 0 if run.run_phase == Run.COMPLETED else FAILURE


def print_why(session: Session, run: Run) -> None:
    try:
        say(session.client.explain(run).text)
    except errors.Error:
        say(f"Run {session.ref(run)} failed. {run.error_details}")


def print_warnings(run: Run) -> None:
    for warning in run.status.warnings:
        say(f"Warning: {printable(warning)}")


def say_it_goes_on(session: Session, run: Run | str) -> None:
    ref = session.ref(run)
    say(
        f"Run {ref} goes on. Follow it with `mlrunctl logs -f {ref}`,"
        f" or stop it with `mlrunctl cancel {ref}`."
    )
