"""mlrunctl. To add a command, write it with `cli.options.command` and name it in COMMANDS."""

import importlib

import click

# Each is imported only when it is used, so that no command pays for another's libraries.
COMMANDS = {
    "run": "run:run",
    "list": "listing:list_runs",
    "get": "get:get",
    "logs": "logs:logs",
    "wait": "wait:wait",
    "why": "why:why",
    "sweep": "sweep:sweep",
    "rerun": "rerun:rerun",
    "label": "edit:label",
    "update": "edit:update",
    "cancel": "lifecycle:cancel",
    "suspend": "lifecycle:suspend",
    "resume": "lifecycle:resume",
    "delete": "lifecycle:delete",
    "undelete": "lifecycle:undelete",
    "expunge": "lifecycle:expunge",
    "metrics": "metrics:metrics",
    "compare": "compare:compare",
    "artifacts": "artifacts:artifacts",
    "sync": "sync:sync",
    "tokens": "tokens:tokens",
    "ui": "ui:ui",
    "server": "server:server",
    "completion": "completion:completion",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            from mlrun_client.errors import quoted, suggest

            ctx.fail(f"{quoted(cmd_name)} is not a command. {suggest(cmd_name, COMMANDS)}")
        module, _, name = COMMANDS[cmd_name].partition(":")
        found: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return found


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mlrun-service")
@click.option("--project", "-p", help="The project. [default: MLRUN_PROJECT, or default]")
@click.option("--json", "as_json", is_flag=True, help="Print proto JSON.")
def mlrunctl(project: str | None, as_json: bool) -> None:
    """Launch training runs, follow them and keep their records.

    It talks to the service at MLRUN_ADDRESS with MLRUN_TOKEN. Without an address it uses the
    local service in MLRUN_HOME, and starts it if need be.
    """


def main() -> None:
    mlrunctl(prog_name="mlrunctl")
