"""mlrunctl artifacts list, upload, download and delete"""

import click

from mlrun_api.v1.artifacts_pb2 import ListArtifactsResponse
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, print_table, printable, say
from mlrun_client.progress import format_bytes


@options.command("list")
@options.run_argument
@click.argument("path", default="")
def list_files(session: Session, run: str, path: str) -> None:
    """List a run's files, or those at PATH."""
    files = list(session.client.artifacts.list(run, path))
    if session.as_json:
        print_json(ListArtifactsResponse(artifacts=files))
    elif files:
        rows = [
            (each.path, format_bytes(each.size_bytes), str(each.attempt or "-"), each.sha256[:12])
            for each in files
        ]
        print_table(("PATH", "SIZE", "ATTEMPT", "SHA256"), rows)
    else:
        say(f"Run {session.ref(run)} has no artifacts{f' at {path}' if path else ''}.")


@options.command()
@options.run_argument
@click.argument("source", type=click.Path(readable=False))
@click.argument("path", required=False)
def upload(session: Session, run: str, source: str, path: str | None) -> None:
    """Add the file or directory SOURCE to a run, under its own name or as PATH."""
    stored = session.client.artifacts.upload(run, source, path)
    if session.as_json:
        print_json(stored)
    else:
        say(f"Uploaded {_files(stored.count)}, {format_bytes(stored.size_bytes)}.")


@options.command()
@options.run_argument
@click.argument("path", default="")
@click.option(
    "--to",
    "-o",
    metavar="DIR",
    type=click.Path(file_okay=False),
    default=".",
    help="The directory to put it in. [default: the current one]",
)
@click.option("--overwrite", is_flag=True, help="Replace local files that have other content.")
def download(session: Session, run: str, path: str, to: str, overwrite: bool) -> None:
    """Download a run's files, or the file or directory PATH, and print where it is."""
    target = str(session.client.artifacts.download(run, path, to, overwrite=overwrite))
    print_json({"path": target}) if session.as_json else click.echo(printable(target))


@options.command()
@options.run_argument
@click.argument("path")
def delete(session: Session, run: str, path: str) -> None:
    """Remove a run's file or directory for good."""
    count = session.client.artifacts.delete(run, path)
    print_json({"count": count}) if session.as_json else say(f"Deleted {_files(count)}.")


def _files(count: int) -> str:
    return f"{count:,} file{'' if count == 1 else 's'}"


class _ListsByDefault(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return super().resolve_command(ctx, args if args[0] in self.commands else ["list", *args])


artifacts = _ListsByDefault(
    "artifacts",
    commands=[list_files, upload, download, delete],
    context_settings={"ignore_unknown_options": True},
    help="List, upload, download and delete a run's files. `artifacts RUN` lists them.",
)
