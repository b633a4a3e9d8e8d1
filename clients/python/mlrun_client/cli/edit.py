"""mlrunctl label and update"""

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, spec_files
from mlrun_client.cli import options, outcome
from mlrun_client.cli.launch import Launch, launch_options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, print_table


def label_change(text: str) -> tuple[str, str | None]:
    if "=" not in text and len(text) > 1 and text.endswith("-"):
        return text[:-1], None
    return options.pair(text)


@options.command()
@options.run_argument
@click.argument("changes", metavar="[KEY=VALUE | KEY-]...", nargs=-1, type=label_change)
@options.etag_option
def label(
    session: Session, run: str, changes: tuple[tuple[str, str | None], ...], etag: str
) -> None:
    """Set or remove labels, and print them.

    KEY=VALUE sets a label and KEY- removes one. Other labels stay.
    """
    labelled = session.client.label(run, dict(changes), etag=etag)
    if session.as_json:
        print_json(labelled)
    else:
        print_table([], [[f"{key}={value}"] for key, value in sorted(labelled.labels.items())])


@options.command()
@options.run_argument
@launch_options
@options.etag_option
def update(session: Session, run: str, launch: Launch, etag: str) -> None:
    """Change a run, with the file and flags of `run`.

    What they do not mention stays. A new spec restarts a live run without spending a retry.
    """
    document = launch.read_file()
    expected = etag or document.get("etag")
    before = Run()

    def change(current: Run) -> None:
        if expected and expected != current.etag:
            raise errors.Aborted(
                f"Run {session.ref(run)} has changed since it had the etag {expected}."
                " Get it again and redo the edit."
            )
        before.CopyFrom(current)
        spec_files.apply(current, document)
        launch.override(current, session)

    updated = session.client.modify(run, change)
    outcome.print_warnings(updated)
    if session.as_json:
        print_json(updated)
    elif updated.etag == before.etag:
        click.echo(f"Run {session.ref(run)} is unchanged.")
    elif updated.spec == before.spec and updated.configs != before.configs and updated.spec.command:
        click.echo(f"Run {session.ref(run)} is updated. Only a later attempt gets the new configs.")
    else:
        click.echo(f"Run {session.ref(run)} is updated, and {outcome.phase_of(updated)}.")
