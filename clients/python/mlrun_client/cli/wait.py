"""mlrunctl wait"""

import time
from datetime import timedelta

import click

from mlrun_client import errors, names
from mlrun_client.cli import options, outcome
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, say


@options.command()
@options.runs_argument
@click.option("--timeout", metavar="TIME", type=options.duration, help="Give up, and exit 124.")
def wait(session: Session, runs: tuple[str, ...], timeout: timedelta | None) -> int:
    """Wait until runs finish.

    It exits 0 only if all of them completed.
    """
    # A mistyped id fails now, not after the runs before it have finished.
    found = [session.client.get(run) for run in runs]
    deadline = None if timeout is None else time.monotonic() + timeout.total_seconds()
    code = 0
    for run in found:
        try:
            left = None if deadline is None else deadline - time.monotonic()
            finished = run if names.is_finished(run) else session.client.wait(run, timeout=left)
        except KeyboardInterrupt:
            outcome.say_it_goes_on(session, run)
            raise
        except errors.DeadlineExceeded:
            say("Time ran out.")
            outcome.say_it_goes_on(session, run)
            return options.TIMED_OUT
        if session.as_json:
            print_json(finished, one_line=len(runs) > 1)
        code = outcome.report_end(session, finished) or code
    return code
