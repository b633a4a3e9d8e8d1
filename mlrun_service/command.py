"""The `mlrun-service` command."""

import contextlib
import gc
import os
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from mlrun_client.durations import parse_duration
from mlrun_client.home import DEFAULT_ADDRESS, default_home
from mlrun_service.log_format import configure_logging
from mlrun_service.runs.quantity import parse_quantity
from mlrun_service.settings import CannotStart, Settings

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_DIRECTORY = click.Path(file_okay=False, resolve_path=True, path_type=Path)


class _Words(click.Choice[str]):
    envvar_list_splitter = ","


class _Names(click.types.StringParamType):
    envvar_list_splitter = ","


def _size(text: str) -> int:
    return int(parse_quantity(str(text)))


def _age(text: str) -> float:
    if (seconds := parse_duration(text).total_seconds()) < 1:
        raise ValueError("give 1s or more, or omit the flag to keep runs for ever.")
    return seconds


def _aliases(
    _context: click.Context, _flag: click.Parameter, texts: list[str]
) -> list[tuple[str, str]]:
    pairs = [(name, image) for name, _, image in (text.partition("=") for text in texts)]
    if not all(name and image for name, image in pairs):
        raise click.BadParameter("write each as NAME=IMAGE.")
    return pairs


def _option(flag: str, *name: str, **attributes: Any) -> Callable[[Any], Any]:
    variable = "MLRUN_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, *name, envvar=variable, show_envvar=True, show_default=True, **attributes
    )


@click.group(
    invoke_without_command=True,
    subcommand_metavar="[COMMAND]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="mlrun-service")
@_option("--listen", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="Port 0 picks a free one.")
@_option(
    "--data-dir",
    type=_DIRECTORY,
    default=default_home,
    help="Where everything is kept. The default is MLRUN_HOME, or ~/.mlrun-service.",
)
@_option(
    "--backend",
    "backends",
    type=_Words(["local", "kubernetes"], case_sensitive=False),
    multiple=True,
    default=["local"],
    help="Repeat it for both. The first is the default.",
)
@_option("--tls-cert", type=_FILE, help="A PEM certificate chain; turns TLS on.")
@_option("--tls-key", type=_FILE, help="Its PEM private key.")
@_option(
    "--tls-ca", type=_FILE, help="What replicas trust each other by. The default is --tls-cert."
)
@_option("--behind-tls-proxy", is_flag=True, help="Listen beyond loopback without TLS.")
@_option("--database", metavar="URL", help="Use postgresql://USER@HOST/NAME, not SQLite files.")
@_option("--advertise", metavar="HOST:PORT", help="Run as one of several replicas, reached here.")
@_option("--admin-token-file", type=_FILE, help="The default is made in the data dir.")
@_option(
    "--secret-key-file", type=_FILE, help="Encrypts secrets. The default is made in the data dir."
)
@_option(
    "--log-cap",
    type=_size,
    default="16Gi",
    metavar="SIZE",
    help="Output archived per attempt. Past it, the head and the tail are kept.",
)
@_option(
    "--blob-store",
    metavar="URL",
    help="Keep snapshots and artifacts at s3://, gs:// or az://BUCKET/PREFIX, or file:///DIR.",
)
@_option(
    "--snapshot-limit",
    type=_size,
    default="512Mi",
    metavar="SIZE",
    help="The most that a code snapshot's files may add up to.",
)
@_option(
    "--git-timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    metavar="SECONDS",
    help="How long fetching a run's repository may take.",
)
@_option(
    "--git-service-credentials",
    is_flag=True,
    help="Let runs' git URLs use this account's ssh keys and git credentials.",
)
@_option(
    "--gang-timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=600,
    metavar="SECONDS",
    help="How long a gang may hold only part of its room before it makes way.",
)
@_option(
    "--image-alias",
    "image_aliases",
    type=_Names(),
    callback=_aliases,
    multiple=True,
    metavar="NAME=IMAGE",
    help="Lets specs name an image, as Submarine's environments do. Repeat it for more.",
)
@_option("--kubeconfig", type=_FILE, help="The default is KUBECONFIG, ~/.kube/config or the pod's.")
@_option("--kube-context", help="The default is the current context.")
@_option(
    "--namespace",
    "namespaces",
    type=_Names(),
    multiple=True,
    help="A namespace that runs may use; repeat it for more. The default is the context's.",
)
@_option("--kubernetes-policy", type=_FILE, help="YAML with defaults and limits for pods.")
@_option(
    "--metrics-listen",
    metavar="HOST:PORT",
    help="Serve /metrics, /healthz and /readyz here, over plain HTTP and with no token.",
)
@_option("--log-format", type=_Words(["text", "json"], case_sensitive=False), default="text")
@_option(
    "--log-level",
    type=_Words(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
)
@_option(
    "--keep-finished",
    type=_age,
    metavar="AGE",
    help="Expunge a run this long after it ends, such as 90d. The default is never.",
)
@_option(
    "--keep-deleted",
    type=_age,
    metavar="AGE",
    help="Expunge a run this long after it is deleted. The default is never.",
)
@click.pass_context
def main(context: click.Context, /, log_format: str, log_level: str, **options: Any) -> None:
    """Launch training runs, and keep their records, logs, metrics and artifacts.

    Without a command, it serves.
    """
    if context.invoked_subcommand:
        return
    # gRPC reads it at import. Its fork handlers break child processes under load.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    # What the imports make lasts, so looking for garbage in it would only slow the start.
    gc.disable()
    import uvloop

    from mlrun_service.server import serve

    gc.freeze()
    # The default would trace every batch of calls several times while it is in flight.
    gc.set_threshold(20_000)
    gc.enable()
    configure_logging(log_format, log_level)
    _allow_more_open_files()
    with _refusals_shown():
        uvloop.run(serve(Settings(**options)))


@main.command()
@click.argument("directory", type=_DIRECTORY)
@click.option("--data-dir", type=_DIRECTORY, help="The default is the service's.")
def backup(directory: Path, data_dir: Path | None) -> None:
    """Back up to a new DIRECTORY, even while the service runs."""
    from mlrun_service.backup import back_up

    with _refusals_shown():
        notes = back_up(_sqlite_data_dir(data_dir), directory)
    click.echo("\n".join([f"The backup is in {directory}.", *notes]))


@main.command()
@click.argument("directory", type=_DIRECTORY)
@click.option("--data-dir", type=_DIRECTORY, help="The default is the service's.")
def restore(directory: Path, data_dir: Path | None) -> None:
    """Restore the backup in DIRECTORY. Stop the service first."""
    from mlrun_service.backup import restore_backup

    with _refusals_shown():
        aside = restore_backup(directory, _sqlite_data_dir(data_dir))
    replaced = f" The files that it replaced are in {aside}." if aside else ""
    click.echo(f"It is restored, and the service can start.{replaced}")


def _sqlite_data_dir(given: Path | None) -> Path:
    options = click.get_current_context().find_root().params
    if options["database"]:
        raise CannotStart("--database: for PostgreSQL, use pg_dump and pg_restore.")
    return given or Path(options["data_dir"])


@contextlib.contextmanager
def _refusals_shown() -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        raise click.ClickException(str(error)) from None


def _allow_more_open_files() -> None:
    """Each followed replica takes some, and macOS starts at 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
