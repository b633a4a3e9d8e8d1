"""mlrunctl run"""

import contextlib
import sys
from collections.abc import Callable

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors
from mlrun_client.cli import options, outcome
from mlrun_client.cli.interrupts import interrupt_deferred
from mlrun_client.cli.launch import COMMAND_SETTINGS, Launch, launch_options
from mlrun_client.cli.log_printer import LogPrinter
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, printable_lines, say

detach_option = click.option(
    "--detach", "-d", is_flag=True, help="Print the run's id and return at once."
)


@options.command(context_settings=COMMAND_SETTINGS)
@click.option("--name", metavar="ID", default="", help="The run's id. [default: a new one]")
@launch_options
@detach_option
@click.option("--dry-run", is_flag=True, help="Check the run and show what would be started.")
def run(session: Session, launch: Launch, name: str, detach: bool, dry_run: bool) -> int:
    """Launch a run and follow its logs.

    It exits 0 only if the run completes. Ctrl-C cancels the run.

    \b
    mlrunctl run --framework pytorch --replicas worker=2 -- python train.py
    mlrunctl run -f spec.yaml --config lr=0.01 --detach
    """
    wanted = launch.build(session)
    client = session.client
    if dry_run:
        _print_preview(session, client.create(wanted, run_id=name, validate_only=True))
        return 0
    return create_and_see_through(
        session, lambda: client.create(wanted, run_id=name), detach=detach
    )


def create_and_see_through(session: Session, create: Callable[[], Run], *, detach: bool) -> int:
    created = None
    try:
        # Without the reply there would be no name to cancel the run by.
        with interrupt_deferred():
            created = create()
    except KeyboardInterrupt:
        if created:
            return _cancel(session, created, _printer(session))
        say("\nThe run may have been created. Look for it with `mlrunctl list`.")
        raise
    return see_through(session, created, detach=detach)


def see_through(session: Session, run: Run, *, detach: bool) -> int:
    """Announce a new run, follow it to its end unless `detach`, and return the exit code."""
    outcome.print_warnings(run)
    if detach:
        if session.as_json:
            print_json(run)
        else:
            click.echo(session.ref(run))
        return 0
    printer = _printer(session)
    try:
        say(f"Started run {session.ref(run)}.")
        return _follow(session, run, printer)
    except KeyboardInterrupt:
        return _cancel(session, run, printer)


def _printer(session: Session) -> LogPrinter:
    """With --json, standard output holds only the run."""
    return LogPrinter(sys.stderr if session.as_json else sys.stdout)


def _follow(session: Session, run: Run, printer: LogPrinter) -> int:
    printer.print_all(session.client.logs(run, follow=True, cursor=printer.cursor))
    finished = session.client.wait(run)
    if session.as_json:
        print_json(finished)
    return outcome.report_end(session, finished)


def _cancel(session: Session, run: Run, printer: LogPrinter) -> int:
    ref = session.ref(run)
    try:
        with contextlib.suppress(BrokenPipeError):
            say(f"\nCancelling run {ref}. Press Ctrl-C again to stop waiting.")
        with contextlib.suppress(errors.FailedPrecondition):  # It has just finished.
            session.client.cancel(run)
    except (KeyboardInterrupt, errors.Error) as failure:
        say(f"{failure}\nRun {ref} may still be running. Stop it with `mlrunctl cancel {ref}`.")
        return options.INTERRUPTED
    try:
        return _follow(session, run, printer) and options.INTERRUPTED
    except KeyboardInterrupt:
        say(f"\nRun {ref} is still stopping. `mlrunctl wait {ref}` returns when it has.")
        return options.INTERRUPTED


def _print_preview(session: Session, run: Run) -> None:
    outcome.print_warnings(run)
    if session.as_json:
        print_json(run)
    else:
        click.echo(printable_lines(run.status.preview.rstrip("\n")))
        say("The run is valid. Nothing was started.")
