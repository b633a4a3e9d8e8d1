"""mlrunctl logs"""

import contextlib
import sys
from datetime import datetime, timedelta
from typing import Any

import click

from mlrun_client import errors
from mlrun_client.cli import options, outcome
from mlrun_client.cli.log_printer import LogPrinter
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json

_COUNT = click.IntRange(0, 2**31 - 1)


def moment(text: str) -> timedelta | datetime:
    with contextlib.suppress(ValueError):
        return options.duration(text)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone()
    raise ValueError(f"write {errors.quoted(text)} like 10m or 2027-01-31T09:00:00Z.")


@options.command()
@options.run_argument
@click.option("--follow", "-f", is_flag=True, help="Go on until the run finishes.")
@click.option("--tail", "-n", metavar="N", type=_COUNT, help="Start N lines before the end.")
@click.option("--since", metavar="TIME", type=moment, help="Such as 10m, or a date and time.")
@click.option("--attempt", metavar="N", type=_COUNT, default=0, help="Only this attempt.")
@click.option("--role", default="", help="Only this role's replicas.")
@click.option("--replica", metavar="ROLE-INDEX", default="", help="Only this replica.")
@click.option("--contains", "--grep", default="", help="Only lines with this exact text.")
@click.option("--cursor", default="", help="Resume after a message that --json printed.")
@click.option("--no-prefix", is_flag=True, help="Leave out the replica's name.")
def logs(session: Session, run: str, no_prefix: bool, **selection: Any) -> int:
    """Print a run's output."""
    messages = session.client.logs(run, **selection)
    try:
        if session.as_json:
            for message in messages:
                print_json(message, one_line=True)
        else:
            LogPrinter(sys.stdout, prefix=not no_prefix).print_all(messages)
    except KeyboardInterrupt:
        if selection["follow"]:
            outcome.say_it_goes_on(session, run)
        raise
    return 0
