"""Several runs side by side, or a run set as a leaderboard. The SDK compares and ranks them."""

import asyncio
from collections.abc import Sequence

from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli.compare import Comparison, format_number
from mlrun_client.cli.outcome import elapsed
from mlrun_client.sweeps import Sweep, filter_literal
from mlrun_client.ui import parallel
from mlrun_client.ui.charts import COLOURS, ParallelChart, preload
from mlrun_client.ui.curves import Curves
from mlrun_client.ui.page import Page
from mlrun_client.ui.table import Cell, Column, Table, name_cell, phase_cell
from mlrun_client.ui.widgets import Notice, Redrawn, box, card, text

_MOST_RUNS = 1000
_MOST_METRICS = 8
_MOST_SETTINGS = 50


class ComparePage:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._jobs = page.jobs.child()
        self._run_set = page.get("run_set")
        self._drawn: list[Run] = []
        ui.page_title(f"{self._run_set or 'Compare'} · mlrun-service")
        preload()
        with box("title-row"):
            ui.link("Runs", page.link("/")).classes("crumb")
            text(self._run_set or "Compare", tag="h1")
            self._summary = text("", "muted")
            ui.space()
            self._goal = Redrawn("controls")
        self._problem = Notice()
        title = "Leaderboard" if self._run_set else "What differs"
        with box("side-by-side" if self._run_set else ""):
            with card(title, "capped"):
                self._table = Table(title)
            if self._run_set:
                with card("Settings and result") as head:
                    with head:
                        self._hint = text("", "muted")
                    self._parallel = ParallelChart()
                    self._parallel.give(axes=[], lines=[])
        self._curves = Redrawn("comparison")
        self._load()

    def _load(self) -> None:
        self._jobs.stop()
        self._jobs.every(
            2, self._show_sweep if self._run_set else self._show_runs, self._problem.say
        )

    async def _show_runs(self) -> None:
        wanted = list(dict.fromkeys(self._page.get_all("run")))
        if not 0 < len(wanted) <= _MOST_RUNS:
            raise errors.InvalidArgument(f"Select 1 to {_MOST_RUNS:,} runs in the table of runs.")
        runs = await asyncio.gather(*map(self._page.client.get, wanted))
        self._show(runs)
        self._summary.set_text(_summary(runs))

    async def _show_sweep(self) -> None:
        page, query = self._page, f"run_set = {filter_literal(self._run_set)}"
        size = (await page.client.list_page(query, page_size=1, count_total=True)).total_size
        if size > _MOST_RUNS:
            # A part of them could name the wrong run as the best.
            raise errors.InvalidArgument(
                f"This run set has over {_MOST_RUNS:,} runs. Sort the table of runs by a metric."
            )
        sweep = await page.client.sweeps.get(
            self._run_set, minimize=page.get("minimize"), maximize=page.get("maximize")
        )
        comparison = self._show(sweep.runs, sweep)
        goal = (sweep.metric, sweep.maximize, comparison.metrics)
        self._goal.show(goal, lambda: self._offer_goals(*goal))
        axes, lines = parallel.plot(page, sweep)
        self._parallel.give(axes=axes, lines=lines)
        self._hint.set_text(
            "drag along an axis to pick lines" if lines else "No run has a result to rank by yet."
        )
        best = f" · best: {names.id_of(sweep.best)}" if sweep.best else ""
        self._summary.set_text(_summary(sweep.runs) + best)

    def _offer_goals(self, metric: str, maximize: bool, metrics: list[str]) -> None:
        def rank() -> None:
            self._page.set(**{"minimize": "", "maximize": "", str(direction.value): chosen.value})
            self._load()

        text("Rank by", "muted")
        direction = ui.toggle(
            {"minimize": "Lowest", "maximize": "Highest"},
            value="maximize" if maximize else "minimize",
            on_change=rank,
        )
        direction.props("flat dense no-caps no-wrap :ripple=false").classes("segments")
        chosen = ui.select([*dict.fromkeys([metric, *metrics])], value=metric, on_change=rank)
        chosen.props('aria-label="Rank by"')

    def _show(self, runs: Sequence[Run], sweep: Sweep | None = None) -> Comparison:
        comparison = Comparison(runs)
        goal = [sweep.metric] if sweep else []
        metrics = list(dict.fromkeys([*goal, *comparison.metrics]))[:_MOST_METRICS]
        settings = comparison.differing[:_MOST_SETTINGS]
        # Oldest first, so that a run keeps its colour while the ranks change.
        self._drawn = sorted(runs[:COLOURS], key=lambda run: run.create_time.ToNanoseconds())
        colours = {run.name: at for at, run in enumerate(self._drawn)}
        results: list[Column] = [
            {"title": name, "above": "metric", "kind": "number"} for name in metrics
        ]
        configs: list[Column] = [{"title": key, "above": "config"} for key in settings]
        rank: list[Column] = [{"title": "Rank", "kind": "number rank"}] * len(goal)
        rows = []
        for place, (run, own) in enumerate(zip(runs, comparison.settings, strict=True), 1):
            name, series = name_cell(self._page, run), run.metrics.series
            if run.name in colours:
                name["swatch"] = colours[run.name]
            values = [format_number(series[key].last) if key in series else "" for key in metrics]
            row: list[Cell | str] = [str(place) if sweep.is_ranked(run) else ""] if sweep else []
            row += [name, phase_cell(run), *values[: len(goal)]]
            row += [*(own.get(key, "") for key in settings), *values[len(goal) :]]
            rows.append([*row, elapsed(run.start_time, run.end_time)])
        took: Column = {"title": "Duration", "kind": "number"}
        headings: list[Column | str] = [*rank, {"title": "Run", "kind": "name"}, "Phase"]
        headings += [*results[: len(goal)], *configs, *results[len(goal) :], took]
        self._table.fill(headings, rows, [run.name for run in runs])
        self._curves.show(True, lambda: Curves(self._page, self._page.jobs, lambda: self._drawn))
        return comparison


def _summary(runs: Sequence[Run]) -> str:
    live = sum(not names.is_finished(run) for run in runs)
    parts = [f"{len(runs):,} run{'s' * (len(runs) != 1)}", f"{live} live" * bool(live)]
    parts.append(f"curves of the first {COLOURS}" * (len(runs) > COLOURS))
    return " · ".join(filter(None, parts))
