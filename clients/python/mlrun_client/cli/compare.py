"""mlrunctl compare"""

import json
import math
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

import click

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.outcome import phase_of
from mlrun_client.cli.output import print_json, print_table, printable, say, shorten, width
from mlrun_client.marked_lines import SYSTEM_PREFIX

_MOST_RUNS = 1000
_METRICS_UNASKED = 20
_CELL_LENGTH = 40


class Goal(NamedTuple):
    metric: str
    maximize: bool = False

    def score(self, run: Run) -> float:
        """Lower is better. A run with no finite result scores infinity."""
        value = _result(run, self.metric)
        if value is None or not math.isfinite(value):
            return math.inf
        return -value if self.maximize else value


class Comparison:
    """Runs, the best first if there is a goal, and the settings in which they differ."""

    def __init__(
        self,
        runs: Sequence[Run],
        metrics: Sequence[str] = (),
        goal: Goal | None = None,
        *,
        hardware: bool = False,
    ) -> None:
        self.runs = sorted(runs, key=goal.score) if goal else list(runs)
        has_best = goal and self.runs and goal.score(self.runs[0]) < math.inf
        self.best = self.runs[0] if has_best else None
        self.goal = goal
        self.settings = [_settings(run, hardware) for run in self.runs]
        keys = dict.fromkeys(key for each in self.settings for key in each)
        differing = (key for key in keys if len(self._values_of(key)) > 1)
        self.differing = sorted(differing, key=lambda key: (key.startswith(_NOT_USERS), key))
        logged = {name for run in runs for name in run.metrics.series}
        usual = sorted(name for name in logged if not name.startswith(SYSTEM_PREFIX))
        self.metrics = list(dict.fromkeys([*([goal.metric] if goal else []), *(metrics or usual)]))

    def _values_of(self, key: str) -> set[str | None]:
        """A run that reported no software, say, does not differ from the rest in every package."""
        kind = key.partition(".")[0] + "." if key.startswith(_NOT_USERS) else ""
        return {
            each.get(key)
            for each in self.settings
            if not kind or any(other.startswith(kind) for other in each)
        }

    def table(self, metrics: Sequence[str], *, exact: bool = False) -> list[list[str]]:
        """Headings, then a row for each run."""
        rows = [["ID", "PHASE", *self.differing, *metrics]]
        for run, settings in zip(self.runs, self.settings, strict=True):
            results = (_result(run, name) for name in metrics)
            missing, show = ("", repr) if exact else ("-", format_number)
            rows.append(
                [
                    names.id_of(run),
                    phase_of(run),
                    *(settings.get(key, missing) for key in self.differing),
                    *(missing if value is None else show(value) for value in results),
                ]
            )
        return rows

    def as_dict(self) -> dict[str, object]:
        runs = []
        for run, settings in zip(self.runs, self.settings, strict=True):
            results = ((name, _result(run, name)) for name in self.metrics)
            runs.append(
                {
                    "name": run.name,
                    "runPhase": Run.RunPhase.Name(run.run_phase),
                    "configs": {key: settings[key] for key in self.differing if key in settings},
                    "metrics": {
                        name: value if math.isfinite(value) else json.dumps(value)
                        for name, value in results
                        if value is not None
                    },
                }
            )
        return {"runs": runs, **({"best": self.best.name} if self.best else {})}


_NOT_USERS = ("spec.", "software.", "hardware.")


def _settings(run: Run, hardware: bool) -> dict[str, str]:
    configs, spec = run.configs, run.spec
    found = {f"software.{key}": value for key, value in configs.software_configs.items()}
    if hardware:
        found |= {f"hardware.{key}": value for key, value in configs.hardware_configs.items()}
    if run.HasField("spec"):
        found |= {f"spec.env.{key}": value for key, value in spec.env.items()}
        found |= {f"spec.replicas.{key}": str(role.replicas) for key, role in spec.roles.items()}
        found |= {"spec.command": shlex.join(spec.command), "spec.image": spec.image}
        found["spec.code"] = spec.code.snapshot
    return {key: value for key, value in found.items() if value} | dict(configs.user_configs)


def _result(run: Run, metric: str) -> float | None:
    return run.metrics.series[metric].last if metric in run.metrics.series else None


def format_number(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.6g}"


def print_comparison(
    runs: Sequence[Run],
    metrics: Sequence[str] = (),
    goal: Goal | None = None,
    *,
    hardware: bool = False,
) -> None:
    """A row for each run, or a column for each if that fits the terminal better."""
    comparison = Comparison(runs, metrics, goal, hardware=hardware)
    shown = comparison.metrics if metrics else comparison.metrics[:_METRICS_UNASKED]
    table = [[*row[:1], *map(_cell, row[1:])] for row in comparison.table(shown)]
    turned = [list(column) for column in zip(*table, strict=True)]
    if _width(table) > max(shutil.get_terminal_size().columns, _width(turned)):
        table = turned
    print_table(table[0], table[1:])
    if len(shown) < len(comparison.metrics):
        say(f"These are {len(shown)} of {len(comparison.metrics):,} metrics. Choose with --metric.")
    if goal and comparison.best:
        value = format_number(comparison.best.metrics.series[goal.metric].last)
        click.echo(f"Best: {names.id_of(comparison.best)} ({printable(goal.metric)} {value})")
    elif goal:
        say(f"No run has a finite {goal.metric}, so none is best.")


def _cell(text: str) -> str:
    """Long values, such as paths and commands, tend to differ at one end or the other."""
    half = _CELL_LENGTH // 2
    return text if len(text) <= _CELL_LENGTH else shorten(text, half) + text[-half:]


def _width(table: list[list[str]]) -> int:
    return sum(max(map(width, column)) + 2 for column in zip(*table, strict=True))


@options.command()
@click.argument("runs", metavar="[RUN...]", nargs=-1, shell_complete=options.complete_run)
@click.option("--run-set", default="", help="Compare the runs of this set, such as a sweep.")
@click.option("--filter", default="", help="Compare the runs that match, as in `list`.")
@click.option("--metric", "-m", metavar="NAME", multiple=True, help="Show only these results.")
@click.option("--minimize", metavar="NAME", help="Rank by this metric, lowest first.")
@click.option("--maximize", metavar="NAME", help="Rank by this metric, highest first.")
@click.option("--hardware", is_flag=True, help="Show hardware configs that differ, too.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
def compare(
    session: Session,
    runs: tuple[str, ...],
    run_set: str,
    filter: str,
    metric: tuple[str, ...],
    minimize: str | None,
    maximize: str | None,
    hardware: bool,
    as_csv: bool,
) -> None:
    """Show the configs that differ between runs, beside each metric's last value."""
    if minimize and maximize:
        raise errors.invalid("--maximize", "it cannot go with --minimize. Choose one.")
    if as_csv and session.as_json:
        raise errors.invalid("--csv", "it cannot go with --json. Choose one.")
    found = _find(session, runs, run_set, filter)
    goal = Goal(maximize, True) if maximize else Goal(minimize) if minimize else None
    known = {name for run in found for name in run.metrics.series}
    for name in (*metric, *([goal.metric] if goal else [])):
        if name not in known:
            hint = errors.suggest(name, known) if known else "They have no metrics yet."
            raise errors.NotFound(f"None of the runs has a metric {errors.quoted(name)}. {hint}")
    if session.as_json:
        print_json(Comparison(found, metric, goal, hardware=hardware).as_dict())
    elif as_csv:
        from mlrun_client.history import csv_line

        comparison = Comparison(found, metric, goal, hardware=hardware)
        table = comparison.table(comparison.metrics, exact=True)
        click.echo("".join(map(csv_line, table)), nl=False)
    else:
        print_comparison(found, metric, goal, hardware=hardware)


def _find(session: Session, ids: Sequence[str], run_set: str, filter: str) -> list[Run]:
    terms = [f"run_set = {json.dumps(run_set, ensure_ascii=False)}"] * bool(run_set)
    terms += [f"({filter})" if run_set else filter] * bool(filter)
    if not (ids or terms):
        raise errors.invalid("RUN", "name the runs to compare, or give --run-set or --filter.")
    runs = [session.client.get(each) for each in ids]
    if terms:
        query = " AND ".join(terms)
        matching = list(session.client.list(query, order_by="create_time", limit=_MOST_RUNS + 1))
        if len(matching) > _MOST_RUNS:
            # A part of them could name the wrong run as the best.
            raise errors.invalid(
                "--filter",
                f"over {_MOST_RUNS:,} runs match. Narrow it, or use `mlrunctl list --order-by`.",
            )
        runs += matching
    if not runs:
        raise errors.NotFound("No runs match.")
    return list({run.name: run for run in runs}.values())
