"""mlrunctl metrics"""

import json
import math
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import SeriesSummary
from mlrun_client import errors, names
from mlrun_client.cli import chart, options
from mlrun_client.cli.compare import format_number
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import as_dict, print_table, printable, say, wants_colour
from mlrun_client.history import CSV_HEADER, Series
from mlrun_client.marked_lines import SYSTEM_PREFIX

_CHARTS_UNASKED = 4
_CHART_ROWS = 10
_REDRAW_SECONDS = 1.0
_COUNT = click.IntRange(0, 2**31 - 1)
_STEP = click.IntRange(-(2**63), 2**63 - 1)

_Key = tuple[str, str, int]  # a series' run, name and rank


@options.command()
@click.argument(
    "words",
    metavar="RUN... [NAME...]",
    nargs=-1,
    required=True,
    shell_complete=options.complete_run,
)
@click.option("--rank", metavar="N", type=_COUNT, multiple=True, help="[default: the lowest]")
@click.option("--all-ranks", is_flag=True, help="Show every rank's series.")
@click.option("--attempt", metavar="N", type=_COUNT, default=0, help="Only this attempt's points.")
@click.option("--min-step", metavar="N", type=_STEP, help="Leave out lower steps.")
@click.option("--max-step", metavar="N", type=_STEP, help="Leave out higher steps.")
@click.option("--max-points", metavar="N", type=_COUNT, default=0, help="Thin --csv or --json.")
@click.option("--csv", "as_csv", is_flag=True, help="Print every point as CSV.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the run finishes.")
def metrics(
    session: Session,
    words: tuple[str, ...],
    rank: tuple[int, ...],
    all_ranks: bool,
    as_csv: bool,
    follow: bool,
    **window: Any,
) -> None:
    """Show runs' metrics, and draw their curves.

    In a NAME, `*` is any text. CPU, memory and GPU use are under 'system/*'.
    """
    if as_csv and session.as_json:
        raise errors.invalid("--csv", "it cannot go with --json. Choose one.")
    runs, wanted = _runs_and_names(session, words)
    selection: dict[str, Any] = {"names": wanted, "rank": rank, "all_ranks": all_ranks}
    if follow:
        if len(runs) > 1 or window["max_points"] or _is_narrowed(window):
            raise errors.invalid("--follow", "it takes one run, and only --rank or --all-ranks.")
        _follow(session, runs[0], selection, as_csv)
        return
    _check_names(runs, wanted)
    if as_csv:
        _print_csv(session.client.metrics.read(runs, **selection, **window))
    elif session.as_json:
        history = session.client.metrics.history(runs, **selection, **window)
        summaries = _summaries(session, runs, bool(rank or all_ranks))
        found = [_as_dict(each, _summary_of(each, summaries)) for each in history]
        click.echo(json.dumps({"series": found}))
    else:
        _show(session, runs, selection | window)


def _is_narrowed(window: dict[str, Any]) -> bool:
    bounds = window.get("min_step"), window.get("max_step")
    return bool(window.get("attempt")) or bounds != (None, None)


def _runs_and_names(session: Session, words: Sequence[str]) -> tuple[list[Run], list[str]]:
    """After the first word, one that is a series so far or is no run is a name."""
    runs, wanted = [session.client.get(words[0])], []
    for word in words[1:]:
        if word and not any(word in run.metrics.series for run in runs):
            try:
                runs.append(session.client.get(word))
                continue
            except (errors.NotFound, errors.InvalidArgument):
                pass
        wanted.append(word)
    return list({run.name: run for run in runs}.values()), wanted


def _check_names(runs: list[Run], wanted: list[str]) -> None:
    known = {name for run in runs for name in run.metrics.series}
    for name in wanted:
        if "*" not in name and not known & {name, SYSTEM_PREFIX + name}:
            hint = errors.suggest(name, known) if known else "No metrics have been recorded."
            raise errors.NotFound(f"There is no run or series {errors.quoted(name)}. {hint}")


def _summaries(session: Session, runs: list[Run], by_rank: bool) -> dict[_Key, SeriesSummary]:
    """Those of the lowest ranks have -1 for a rank."""
    if by_rank:
        listed = ((run, each) for run in runs for each in session.client.metrics.list(run))
        return {(run.name, each.name, each.rank): each.summary for run, each in listed}
    return {(run.name, name, -1): each for run in runs for name, each in run.metrics.series.items()}


def _summary_of(series: Series, summaries: dict[_Key, SeriesSummary]) -> SeriesSummary | None:
    """None for a series that began after the summaries were read."""
    return summaries.get(series[:3]) or summaries.get((series.run, series.name, -1))


def _show(session: Session, runs: list[Run], selection: dict[str, Any]) -> None:
    columns = min(shutil.get_terminal_size().columns, 160)
    wanted, by_rank = selection["names"], bool(selection["rank"] or selection["all_ranks"])
    selection = selection | {"max_points": 4 * columns}
    history = session.client.metrics.history(runs, **selection)
    shown = [each for each in history if wanted or not each.name.startswith(SYSTEM_PREFIX)]
    if not shown:
        if wanted or by_rank or _is_narrowed(selection):
            say("No points match.")
        else:
            say("No metrics yet. A run reports one by printing: mlrun-metric step=10 loss=0.31")
        return
    by_name: dict[str, list[tuple[str, Series]]] = {}
    summaries, rows = _summaries(session, runs, by_rank), []
    for each in sorted(shown, key=lambda each: each.name):
        run = [session.ref(each.run)] * (len(runs) > 1)
        label = " ".join(run + [f"rank {each.rank}"] * by_rank)
        by_name.setdefault(each.name, []).append((label, each))
        whose = run + [str(each.rank)] * by_rank
        if summary := _summary_of(each, summaries):
            numbers = map(format_number, (summary.last, summary.min, summary.max, summary.mean))
            rows.append([each.name, *whose, *numbers, str(summary.count), str(summary.last_step)])
    headings = ["METRIC", *["RUN"] * (len(runs) > 1), *["RANK"] * by_rank]
    print_table([*headings, "LAST", "MIN", "MAX", "MEAN", "POINTS", "STEP"], rows)
    drawn = sorted(by_name, key=lambda name: not wanted and "loss" not in name)
    if not wanted and len(drawn) > _CHARTS_UNASKED:
        drawn = drawn[:_CHARTS_UNASKED]
        say(f"Drawing {len(drawn)} of {len(by_name):,} metrics. Name the ones that you want.")
    for name in drawn:
        _draw(name, by_name[name], columns)


def _draw(name: str, curves: list[tuple[str, Series]], columns: int) -> None:
    colour, braille = wants_colour(sys.stdout), "utf" in (sys.stdout.encoding or "").lower()
    for start in range(0, len(curves), chart.MOST_CURVES):
        some = curves[start : start + chart.MOST_CURVES]
        title = f"{name} ({some[0][0]})" if len(some) == 1 and some[0][0] else name
        lines = chart.draw(some, columns, _CHART_ROWS, colour=colour, braille=braille)
        click.echo("\n".join(["", printable(title), *lines]))


def _follow(session: Session, run: Run, selection: dict[str, Any], as_csv: bool) -> None:
    if sys.stdout.isatty() and not (as_csv or session.as_json):
        _redraw_until_finished(session, run, selection)
        return
    pieces = session.client.metrics.follow(run, **selection)
    if as_csv:
        _print_csv(pieces)
        return
    for each in pieces:
        if session.as_json:
            click.echo(json.dumps(_as_dict(each, None)))
        elif selection["names"] or not each.name.startswith(SYSTEM_PREFIX):
            rank = f" rank={each.rank}" if each.rank else ""
            points = zip(each.steps.tolist(), map(format_number, each.values.tolist()), strict=True)
            name = printable(each.name)
            click.echo("\n".join(f"step={step}{rank} {name}={value}" for step, value in points))


def _redraw_until_finished(session: Session, run: Run, selection: dict[str, Any]) -> None:
    shown = None
    while True:
        if (now := run.metrics.SerializeToString(deterministic=True)) != shown:
            shown = now
            click.clear()
            _show(session, [run], selection)
        if names.is_finished(run):
            return
        time.sleep(_REDRAW_SECONDS)
        run = session.client.get(run)


def _print_csv(pieces: Iterable[Series]) -> None:
    click.echo(CSV_HEADER, nl=False)
    for each in pieces:
        click.echo(each.csv_rows(), nl=False)


def _as_dict(series: Series, summary: SeriesSummary | None) -> dict[str, Any]:
    # JSON has no such numbers, so they are spelled as in proto JSON.
    values = [each if math.isfinite(each) else json.dumps(each) for each in series.values.tolist()]
    return {
        "run": series.run,
        "name": series.name,
        "rank": series.rank,
        **({"summary": as_dict(summary)} if summary else {}),
        "steps": series.steps.tolist(),
        "values": values,
        "times": series.times.tolist(),
    }
