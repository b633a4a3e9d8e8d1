"""mlrunctl cancel, suspend, resume, delete, undelete and expunge"""

import sys
from collections.abc import Callable

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.outcome import phase_of
from mlrun_client.cli.output import print_json, printable

Runs = tuple[str, ...]


def _for_each(
    session: Session, runs: Runs, act: Callable[[str], Run | None], done: str = ""
) -> int:
    """One run's refusal does not keep the others from their turn."""
    code = 0
    for run in runs:
        try:
            changed = act(run)
        except (errors.Unavailable, errors.Unauthenticated):
            raise
        except errors.Error as error:
            code = options.report_error(session, error)
            continue
        if session.as_json:
            print_json(changed or {}, one_line=len(runs) > 1)
        else:
            state = phase_of(changed) if changed and not done else done
            click.echo(printable(f"Run {session.ref(run)} is {state}."))
    return code


@options.command()
@options.runs_argument
@options.etag_option
def cancel(session: Session, runs: Runs, etag: str) -> int:
    """Stop runs for good.

    Replicas get SIGTERM, then SIGKILL after the stop grace. `wait` returns once they are gone.
    """
    return _for_each(session, runs, lambda run: session.client.cancel(run, etag=etag))


@options.command()
@options.runs_argument
@options.etag_option
def suspend(session: Session, runs: Runs, etag: str) -> int:
    """Stop runs until they are resumed."""
    return _for_each(session, runs, lambda run: session.client.suspend(run, etag=etag))


@options.command()
@options.runs_argument
@options.etag_option
def resume(session: Session, runs: Runs, etag: str) -> int:
    """Continue suspended runs."""
    return _for_each(session, runs, lambda run: session.client.resume(run, etag=etag))


@options.command()
@options.runs_argument
@click.option("--force", is_flag=True, help="Cancel a run that is still live.")
@options.etag_option
def delete(session: Session, runs: Runs, force: bool, etag: str) -> int:
    """Hide runs from lists, and keep their data."""
    return _for_each(
        session, runs, lambda run: session.client.delete(run, force=force, etag=etag), "deleted"
    )


@options.command()
@options.runs_argument
@options.etag_option
def undelete(session: Session, runs: Runs, etag: str) -> int:
    """Bring deleted runs back."""
    return _for_each(session, runs, lambda run: session.client.undelete(run, etag=etag), "restored")


@options.command()
@options.runs_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@options.etag_option
def expunge(session: Session, runs: Runs, yes: bool, etag: str) -> int:
    """Remove finished runs and all their data for good."""
    if not yes:
        if not sys.stdin.isatty():
            raise errors.invalid("--yes", "expunging cannot be undone. Pass --yes to confirm.")
        listed = printable(", ".join(runs))
        question = f"Remove {listed} with all logs, metrics, artifacts and checkpoints?"
        click.confirm(question, abort=True, err=True)
    return _for_each(session, runs, lambda run: session.client.expunge(run, etag=etag), "expunged")
