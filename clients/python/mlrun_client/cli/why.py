"""mlrunctl why"""

import click

from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, printable_lines


@options.command()
@options.run_argument
def why(session: Session, run: str) -> None:
    """Say why a run failed or waits, and what to try."""
    explanation = session.client.explain(run)
    if session.as_json:
        print_json(explanation)
    else:
        click.echo(printable_lines(explanation.text))
