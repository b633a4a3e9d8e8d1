"""mlrunctl server start, status and stop"""

import os

import click

from mlrun_client.cli import local_service, options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, printable, say
from mlrun_client.endpoint import Address, Owner, find_owner
from mlrun_client.home import default_home


@options.command()
def start(session: Session) -> None:
    """Start the local service in the background, unless it runs."""
    _report(session, local_service.start(default_home()))


@options.command()
def status(session: Session) -> int:
    """Say whether the local service runs; exit 1 if not."""
    owner = find_owner(default_home())
    _report(session, owner)
    return 0 if owner else options.FAILURE


@options.command()
def stop(session: Session) -> None:
    """Stop the local service. Its runs go on."""
    stopped = local_service.stop(default_home())
    if stopped and not session.as_json:
        click.echo(
            f"Stopped the local service (pid {stopped.pid})."
            " Live runs go on, and it catches up with them when it starts again."
        )
    else:
        _report(session, None)


def _report(session: Session, owner: Owner | None) -> None:
    home = default_home().absolute()
    if session.as_json:
        found = {"address": str(owner.address), "pid": owner.pid} if owner else {}
        print_json({"running": bool(owner), "home": str(home)} | found)
    else:
        state = f"running at {owner.address} (pid {owner.pid})" if owner else "not running"
        click.echo(printable(f"The local service in {home} is {state}."))
    address = os.environ.get("MLRUN_ADDRESS")
    if address and not (owner and owner.listens_at(Address.parse(address))):
        say(f"Other commands use MLRUN_ADDRESS, which is {address}.")


server = click.Group(
    "server", [start, status, stop], help="Manage the local service in MLRUN_HOME."
)
