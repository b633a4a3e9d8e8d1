"""What all commands share: `--json`, `--project`, the client, and how errors end a command."""

import functools
import io
import logging
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click

from mlrun_client import errors, names
from mlrun_client.cli.output import print_json, say
from mlrun_client.client import Client
from mlrun_client.durations import parse_duration
from mlrun_client.endpoint import find_owner
from mlrun_client.home import default_home

FAILURE = 1
BAD_INPUT = 2
TIMED_OUT = 124
INTERRUPTED = 130
BROKEN_PIPE = 141


class Session:
    """One invocation. The first use of `client` starts the local service if it is needed."""

    def __init__(self, project: str | None, as_json: bool) -> None:
        self.project = project
        self.as_json = as_json

    @functools.cached_property
    def client(self) -> Client:
        if not os.environ.get("MLRUN_ADDRESS") and not find_owner(default_home()):
            from mlrun_client.cli import local_service

            local_service.start_unless_another_is_meant(default_home())
        return click.get_current_context().with_resource(Client(project=self.project))

    def ref(self, run: names.RunRef) -> str:
        """How to name the run in a later command: its id, if that is enough."""
        name = self.client.connection.name(run)
        usual = names.parent_of(os.environ.get("MLRUN_PROJECT") or "default")
        return name.removeprefix(f"{usual}/machineLearningRuns/")


def command(
    name: str | None = None, **settings: Any
) -> Callable[[Callable[..., int | None]], click.Command]:
    """Like `click.command`, for a function that takes a Session and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def invoke(project: str | None, as_json: bool, **arguments: Any) -> None:
            context = click.get_current_context()
            before = context.find_root().params
            session = Session(project or before.get("project"), as_json or before["as_json"])
            context.exit(_exit_code(session, lambda: function(session, **arguments)))

        made: click.Command = click.command(name, **settings)(invoke)
        click.option("--project", "-p", help="The project. [default: MLRUN_PROJECT]")(made)
        click.option("--json", "as_json", is_flag=True, help="Print proto JSON.")(made)
        return made

    return decorate


def _exit_code(session: Session, work: Callable[[], int | None]) -> int:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = work() or 0
        sys.stdout.flush()
    except errors.Error as error:
        return report_error(session, error)
    except UnicodeEncodeError:
        return report_error(session, errors.InvalidArgument("An argument is not valid UTF-8."))
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes again at exit, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except OSError as error:
        return report_error(session, errors.Error(str(error)))
    return code


def report_error(session: Session, error: errors.Error) -> int:
    """Print the error on standard error, and return its exit code."""
    if session.as_json:
        details = {"status": error.code, "reason": error.reason, "metadata": error.metadata}
        print_json({"error": {"message": str(error)} | details}, one_line=True, err=True)
    else:
        say(f"Error: {error}")
    if isinstance(error, errors.DeadlineExceeded):
        return TIMED_OUT
    return BAD_INPUT if isinstance(error, errors.InvalidArgument) else FAILURE


def complete_run(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Recent run ids. Completion never starts a service or waits long for one."""
    project = context.params.get("project") or context.find_root().params.get("project")
    deleted = context.info_name in ("undelete", "expunge")
    try:
        with Client(project=project, timeout=2, retry_for=0) as client:
            ids = [names.id_of(run) for run in client.list(limit=1000, show_deleted=deleted)]
    except errors.Error:
        return []
    return [each for each in ids if each.startswith(typed)]


run_argument = click.argument("run", shell_complete=complete_run)
runs_argument = click.argument(
    "runs", metavar="RUN...", nargs=-1, required=True, shell_complete=complete_run
)
etag_option = click.option("--etag", default="", help="Only if the run still has this etag.")


def duration(text: str) -> timedelta:
    """An option type: `90s`, `1h30m`, or a number of seconds."""
    return parse_duration(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)


def pair(text: str) -> tuple[str, str]:
    """An option type: KEY=VALUE."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ValueError(f"{errors.quoted(text)} is not KEY=VALUE.")
    return key, value
