"""mlrunctl completion"""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS), case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, flags and run ids.

    \b
    bash, zsh:  eval "$(mlrunctl completion bash)"
    fish:       mlrunctl completion fish | source
    """
    script = _SHELLS[shell](context.find_root().command, {}, "mlrunctl", "_MLRUNCTL_COMPLETE")
    click.echo(script.source())
