"""mlrunctl tokens create, list and revoke"""

import time
from datetime import timedelta

import click

from mlrun_api.v1.tokens_pb2 import ListTokensResponse, Token
from mlrun_client import errors
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, print_table, say
from mlrun_client.tokens import ALL_PROJECTS


@options.command()
@click.argument("name")
@click.option(
    "--role",
    "roles",
    multiple=True,
    required=True,
    metavar="[PROJECT=]ROLE",
    help="viewer, editor or admin, in PROJECT or else the current project. May be repeated.",
)
@click.option("--all-projects", is_flag=True, help="A bare ROLE holds in every project.")
@click.option(
    "--expires",
    type=options.duration,
    metavar="DURATION",
    help="How long it works, such as 12h or 30d. [default: 90d]",
)
def create(
    session: Session,
    name: str,
    roles: tuple[str, ...],
    all_projects: bool,
    expires: timedelta | None,
) -> None:
    """Make a token and print its secret, which is never shown again."""
    usual = ALL_PROJECTS if all_projects else session.client.connection.parent.split("/")[1]
    by_project: dict[str, str] = {}
    for text in roles:
        project, role = text.split("=", 1) if "=" in text else (usual, text)
        if by_project.setdefault(project, role) != role:
            raise errors.invalid("--role", f"{errors.quoted(project)} has two roles. Give it one.")
    if all_projects and ALL_PROJECTS not in by_project:
        raise errors.invalid("--all-projects", "it needs a role. Add one, as in --role viewer.")
    token = session.client.tokens.create(name, by_project, lifetime=expires)
    if session.as_json:
        print_json(token)
    else:
        say(
            f"Made token {token.name} ({_roles(token)}), which expires {_expiry(token)}."
            " Its holder sets MLRUN_TOKEN to this, which is not shown again:"
        )
        click.echo(token.secret)


@options.command("list")
def list_tokens(session: Session) -> None:
    """List your own token and those that you manage."""
    found = list(session.client.tokens.list())
    if session.as_json:
        print_json(ListTokensResponse(tokens=found))
    elif found:
        rows = [(each.name, _roles(each), each.creator, _expiry(each)) for each in found]
        print_table(("NAME", "ROLES", "CREATOR", "EXPIRES"), rows)
    else:
        say("There is only the data dir's token. Make another with `mlrunctl tokens create`.")


@options.command()
@click.argument("name")
def revoke(session: Session, name: str) -> None:
    """Stop a token from working, and end its streams. Its runs go on."""
    session.client.tokens.revoke(name)
    if session.as_json:
        print_json({})
    else:
        click.echo(f"Revoked token {name}.")


def _roles(token: Token) -> str:
    return ", ".join(
        f"{project}={Token.Role.Name(role).lower()}"
        for project, role in sorted(token.roles.items())
    )


def _expiry(token: Token) -> str:
    seconds = token.expire_time.seconds
    moment = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))
    return f"{moment} (expired)" if seconds < time.time() else moment


tokens = click.Group("tokens", [create, list_tokens, revoke], help="Manage tokens and their roles.")
