"""mlrunctl rerun"""

import click

from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.run import create_and_see_through, detach_option


@options.command()
@options.run_argument
@click.option("--name", metavar="ID", default="", help="The new run's id. [default: a new one]")
@click.option(
    "--config",
    "configs",
    metavar="K=V",
    type=options.pair,
    multiple=True,
    help="Change this hyperparameter, and keep the others.",
)
@click.option("--on", metavar="BACKEND", help="local or kubernetes. [default: where it ran]")
@click.option("--image", default="", help="Another container image; implies Kubernetes.")
@detach_option
def rerun(
    session: Session,
    run: str,
    name: str,
    configs: tuple[tuple[str, str], ...],
    on: str | None,
    image: str,
    detach: bool,
) -> int:
    """Repeat a run, with its spec, code snapshot and secrets.

    It follows the new run's logs and exits 0 only if that completes. Ctrl-C cancels it.
    """
    client = session.client
    return create_and_see_through(
        session,
        lambda: client.rerun(run, configs=dict(configs), on=on, image=image, run_id=name),
        detach=detach,
    )
