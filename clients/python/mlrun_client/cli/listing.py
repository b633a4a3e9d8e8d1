"""mlrunctl list"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.outcome import elapsed, phase_of
from mlrun_client.cli.output import as_dict, print_table, say, shorten

_TABLE_ROWS = 100
_CELL_LENGTH = 60

COLUMNS: Mapping[str, Callable[[Run, str], str]] = {
    "labels.": lambda run, key: run.labels.get(key, ""),
    "configs.user_configs.": lambda run, key: run.configs.user_configs.get(key, ""),
    "metrics.": lambda run, key: (
        f"{run.metrics.series[key].last:.6g}" if key in run.metrics.series else ""
    ),
}


@options.command("list")
@click.option("--filter", default="", help="Such as 'labels.team = vision AND metrics.loss < 1'.")
@click.option("--order-by", metavar="FIELDS", default="", help="Such as 'metrics.loss desc'.")
@click.option(
    "--limit",
    "-n",
    metavar="N",
    type=click.IntRange(0),
    help=f"0 is all. [default: {_TABLE_ROWS}; all with --json or --quiet]",
)
@click.option(
    "--show",
    metavar="PATH",
    multiple=True,
    help="Add a column: labels.K, configs.user_configs.K or metrics.K.",
)
@click.option("--show-deleted", "--deleted", is_flag=True, help="Include deleted runs.")
@click.option("--all-projects", "-A", is_flag=True, help="List every project's runs.")
@click.option("--quiet", "-q", is_flag=True, help="Print only ids.")
def list_runs(
    session: Session,
    filter: str,
    order_by: str,
    limit: int | None,
    show: tuple[str, ...],
    show_deleted: bool,
    all_projects: bool,
    quiet: bool,
) -> None:
    """List runs, newest first."""
    for path in show:
        if not path.startswith(tuple(COLUMNS)):
            choices = ", ".join(f"{prefix}KEY" for prefix in COLUMNS)
            raise errors.invalid("--show", f"{errors.quoted(path)} is none of {choices}.")
    capped = limit is None and not (session.as_json or quiet)
    runs = session.client.list(
        filter,
        order_by=order_by,
        limit=_TABLE_ROWS + 1 if capped else limit or None,
        show_deleted=show_deleted,
        project="-" if all_projects else None,
    )
    if session.as_json:
        _print_json(runs)
    elif quiet:
        for run in runs:
            print(session.ref(run))
    else:
        sorted_by = (word for word in order_by.replace(",", " ").split())
        paths = [*show, *(word for word in sorted_by if word.startswith(tuple(COLUMNS)))]
        shown = itertools.islice(runs, _TABLE_ROWS if capped else None)
        _print_table(shown, list(dict.fromkeys(paths)), all_projects)
        if next(runs, None):
            say(f"These are the first {_TABLE_ROWS} runs. Use --filter, or --limit 0 for all.")


def _print_json(runs: Iterator[Run]) -> None:
    """One list reply with a run on each line, printed as the pages arrive."""
    # Fetched before anything is printed, so that an error leaves no half document.
    first = list(itertools.islice(runs, 1))
    print('{"machineLearningRuns": [', end="")
    for index, run in enumerate(itertools.chain(first, runs)):
        print("," if index else "", json.dumps(as_dict(run)), sep="\n", end="")
    print("\n]}" if first else "]}")


def _print_table(runs: Iterable[Run], paths: list[str], with_project: bool) -> None:
    headings = ["PROJECT", "ID", "PHASE", "ON", "AGE", "TOOK", *paths, "LABELS"]
    rows = [_row(run, paths) for run in runs]
    if not rows:
        say("No runs match.")
        return
    first = 0 if with_project else 1
    print_table(headings[first:], [row[first:] for row in rows])


def _row(run: Run, paths: list[str]) -> list[str]:
    phase = phase_of(run)
    if run.status.reason and not names.is_finished(run) and run.status.reason != phase:
        phase += f" ({run.status.reason})"
    labels = ",".join(f"{key}={value}" for key, value in sorted(run.labels.items()))
    return [
        run.name.split("/")[1],
        names.id_of(run),
        phase + (" (deleted)" if run.HasField("delete_time") else ""),
        Run.Orchestrator.Name(run.orchestrator).lower() if run.HasField("spec") else "tracked",
        elapsed(run.create_time),
        elapsed(run.start_time, run.end_time),
        *(shorten(_cell(run, path), _CELL_LENGTH) for path in paths),
        shorten(labels, _CELL_LENGTH),
    ]


def _cell(run: Run, path: str) -> str:
    prefix = next(each for each in COLUMNS if path.startswith(each))
    return COLUMNS[prefix](run, path.removeprefix(prefix).strip('`"'))
