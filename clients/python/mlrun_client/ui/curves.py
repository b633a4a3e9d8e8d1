"""A chart for each metric, of one run or of several overlaid. The service thins the points."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np
from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.compare import format_number
from mlrun_client.cli.output import printable
from mlrun_client.history import Series
from mlrun_client.marked_lines import SYSTEM_PREFIX
from mlrun_client.ui.charts import LineChart
from mlrun_client.ui.jobs import Jobs
from mlrun_client.ui.page import Page
from mlrun_client.ui.widgets import Notice, Redrawn, box, button, card, text

_POINTS = 600
_USUAL_CHARTS = 6
_MOST_CHARTS = 24
_MOST_OFFERED = 10_000
_MOST_RESTARTS = 10
_FEWEST_POINTS = 10


class Curves:
    """`runs` gives the runs as they were last read. Each takes the colour of its place."""

    def __init__(self, page: Page, jobs: Jobs, runs: Callable[[], Sequence[Run]]) -> None:
        self._page, self._runs = page, runs
        self._jobs = jobs.child()
        self._charts: dict[str, LineChart] = {}
        self._drawn: dict[str, object] = {}
        self._shown: list[str] = []
        with card("Curves") as head:
            with head:
                self._hint = text("", "muted")
                ui.space()
                self._controls()
            self._problem = Notice()
            self._grid = Redrawn("charts")
        self._load()

    def _controls(self) -> None:
        page = self._page
        with box("controls") as self._options:
            self._unzoom = button("All steps", lambda: self._zoom("", ""), icon="zoom_out")
            text("Smoothing", "muted")
            smoothing = ui.slider(min=0, max=0.99, step=0.01, value=self._smoothing())
            smoothing.props("dense label thumb-size=16px aria-label=Smoothing").classes("smoothing")
            smoothing.on_value_change(lambda event: self._restyle(smoothing=str(event.value or "")))
            ui.switch(
                "Log scale",
                value=bool(page.get("log")),
                on_change=lambda event: self._restyle(log="1" if event.value else ""),
            ).props("dense size=sm")
            self._chooser = ui.select(
                [],
                value=[],
                multiple=True,
                with_input=True,
                on_change=lambda to: self._choose(to.value),
            )
            self._chooser.props("aria-label=Metrics placeholder=Metrics hide-selected")
            self._chooser.classes("chooser")

    def _smoothing(self) -> float:
        with contextlib.suppress(ValueError):
            if 0 <= (weight := float(self._page.get("smoothing"))) <= 0.99:
                return weight
        return 0

    def _step(self, key: str) -> int | None:
        with contextlib.suppress(ValueError):
            if abs(step := int(self._page.get(key))) < 2**63:
                return step
        return None

    def _restyle(self, **changes: str) -> None:
        if changes:
            self._page.set(**changes)
        for chart in self._charts.values():
            chart.give(smoothing=self._smoothing(), log=bool(self._page.get("log")))

    def _zoom(self, first: str, last: str) -> None:
        self._page.set(min_step=first, max_step=last)
        self._load()

    def _choose(self, metrics: list[str]) -> None:
        if metrics != self._shown:
            self._page.set(metric=metrics)
            self._load()

    def _load(self) -> None:
        self._unzoom.set_visibility(bool(self._page.get("min_step") or self._page.get("max_step")))
        self._jobs.stop()
        self._jobs.every(1, self._refresh, self._problem.say, awaited=False)

    async def _refresh(self) -> None:
        runs = self._runs()
        logged = sorted({name for run in runs for name in run.metrics.series}, key=_prominence)
        usual = [name for name in logged if not name.startswith(SYSTEM_PREFIX)][:_USUAL_CHARTS]
        chosen = list(dict.fromkeys(self._page.get_all("metric")))
        self._shown = (chosen or usual)[:_MOST_CHARTS]
        options = list(dict.fromkeys([*logged[:_MOST_OFFERED], *self._shown]))
        if (options, self._shown) != (self._chooser.options, self._chooser.value):
            self._chooser.set_options(options, value=self._shown)
        self._hint.set_text(
            f"{len(self._shown)} of {len(logged):,} · drag across a chart to zoom"
            if self._shown
            else "None yet. A run records one by printing: mlrun-metric loss=0.31"
        )
        self._options.set_visibility(bool(logged))
        self._grid.show(self._shown, self._make_charts)
        for name in self._shown:
            await self._draw(name, runs)

    def _make_charts(self) -> None:
        self._drawn.clear()
        self._charts = {name: LineChart() for name in self._shown}
        for name, chart in self._charts.items():
            chart.give(name=printable(name))
            chart.on(
                "zoom", lambda event: self._zoom(str(event.args["from"]), str(event.args["to"]))
            )
        self._restyle()

    async def _draw(self, name: str, runs: Sequence[Run]) -> None:
        first, last = self._step("min_step"), self._step("max_step")
        colours = {run.name: at for at, run in enumerate(runs) if name in run.metrics.series}
        summaries = [run.metrics.series[name] for run in runs if run.name in colours]
        state = (first, last, colours, [each.SerializeToString() for each in summaries])
        if state == self._drawn.get(name):
            return
        history = await self._page.client.metrics.history(
            colours, name, max_points=_POINTS, min_step=first, max_step=last
        )
        # A star in the name matches other series too.
        found = [series for series in history if series.name == name]
        chart, marks = self._charts[name], []
        if len(runs) == 1 and found:
            marks = [*await self._restarts(runs[0], name), *_first_gap(found[0])]
            chart.give(latest=format_number(summaries[0].last))
        await chart.client.connected(timeout=None)
        chart.run_method("draw", [_curve(each, colours[each.run]) for each in found], marks)
        self._drawn[name] = state

    async def _restarts(self, run: Run, name: str) -> list[object]:
        """The step at which each later attempt took up the series."""
        metrics = self._page.client.metrics
        latest = (
            len(run.status.attempts) if run.HasField("spec") else await self._attempt(run, name)
        )
        attempts = range(2, latest + 1)[-_MOST_RESTARTS:]
        histories = await asyncio.gather(
            *(metrics.history(run, name, attempt=n, max_points=_FEWEST_POINTS) for n in attempts)
        )
        return [
            {"step": int(series.steps[0]), "label": f"attempt {attempt}", "tone": "warn"}
            for attempt, history in zip(attempts, histories, strict=True)
            for series in history
            if series.name == name and len(series.steps)
        ]

    async def _attempt(self, run: Run, name: str) -> int:
        """A tracked run's attempts are known only from its series."""
        async with contextlib.aclosing(self._page.client.metrics.list(run)) as every:
            async for series in every:
                if series.name == name:
                    return series.attempt
        return 1


def _prominence(name: str) -> tuple[bool, bool, str]:
    return name.startswith(SYSTEM_PREFIX), "loss" not in name, name


def _curve(series: Series, colour: int) -> object:
    return {
        "name": names.id_of(series.run),
        "colour": colour,
        "steps": series.steps.tolist(),
        "values": [value if math.isfinite(value) else None for value in series.values.tolist()],
    }


def _first_gap(series: Series) -> list[object]:
    gaps = np.flatnonzero(~np.isfinite(series.values))[:1]
    return [
        {"step": int(series.steps[at]), "label": format_number(series.values[at]), "tone": "bad"}
        for at in gaps
    ]
