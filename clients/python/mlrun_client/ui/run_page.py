"""One run: what it is, why it failed or waits, its timeline, and tabs for the rest."""

import shlex
from collections.abc import Callable

from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.get import local_time
from mlrun_client.cli.outcome import elapsed, phase_of
from mlrun_client.cli.output import shorten
from mlrun_client.ui import details
from mlrun_client.ui.actions import Actions
from mlrun_client.ui.cause import Cause
from mlrun_client.ui.curves import Curves
from mlrun_client.ui.jobs import Jobs
from mlrun_client.ui.labels import edit_labels
from mlrun_client.ui.log_panel import LogPanel
from mlrun_client.ui.page import Page
from mlrun_client.ui.table import chips, tone_of
from mlrun_client.ui.timeline import Timeline
from mlrun_client.ui.widgets import Notice, Redrawn, box, button, text

Latest = Callable[[], Run]


def _overview(page: Page, jobs: Jobs, run: Latest) -> None:
    Curves(page, jobs, lambda: [run()])
    LogPanel(page, jobs, run)


_TABS: dict[str, Callable[[Page, Jobs, Latest], object]] = {
    "overview": _overview,
    "logs": LogPanel,
    "attempts": details.attempts,
    "configs": details.configs,
    "spec": details.spec,
    "events": details.events,
    "artifacts": details.artifacts,
}


class RunPage:
    def __init__(self, page: Page, run_id: str) -> None:
        self._page = page
        self._run_id = run_id
        self._run = Run()
        self._changes = 0
        self._tab_jobs = page.jobs.child()
        ui.page_title(f"{run_id} · mlrun-service")
        with box("heading"):
            with box("title-row"):
                ui.link("Runs", page.link("/")).classes("crumb")
                text(run_id, tag="h1")
                self._state = Redrawn("controls state")
                self._actions = Actions(page, self._show_change)
            with box("controls facts"):
                self._duration = text("")
                self._facts = Redrawn("contents")
                with box("controls labels"):
                    self._labels = Redrawn("contents")
                    self._edit = button("Edit labels", self._edit_labels, icon="edit", kind="quiet")
                    self._edit.set_visibility(False)
        self._problem = Notice()
        self._cause = Cause(page)
        self._timeline = Timeline()
        self._tabs = Redrawn("stack")
        page.jobs.every(1, self._refresh, self._problem.say)

    async def _refresh(self) -> None:
        changes = self._changes
        run = await self._page.client.get(self._run_id)
        # A reply from before the user's change must not undo it on screen.
        if changes == self._changes:
            self._show(run)
            await self._cause.refresh(run)

    def _show_change(self, run: Run) -> None:
        self._changes += 1
        self._show(run)

    def _show(self, run: Run) -> None:
        self._run = run
        self._state.show((run.run_phase, run.display_name), self._draw_state)
        self._actions.show(run)
        took = elapsed(run.start_time, run.end_time)
        duration = f"Took {took}" if names.is_finished(run) else f"Started {took} ago"
        self._duration.set_text(took and duration)
        self._facts.show((run.uid, run.run_set, [*run.spec.command]), self._draw_facts)
        labels = chips(run.labels)
        self._labels.show(labels, lambda: [text(label, "chip", "span") for label in labels])
        self._edit.set_visibility(True)
        self._timeline.show(run)
        self._tabs.show(run.uid, self._draw_tabs)

    def _draw_state(self) -> None:
        text(phase_of(self._run).capitalize(), f"phase badge {tone_of(self._run)}", "span")
        text(self._run.display_name, "muted ellipsis")

    def _draw_facts(self) -> None:
        page, run = self._page, self._run
        text(f"Created {local_time(run.create_time)}")
        text(Run.Orchestrator.Name(run.orchestrator).lower() if run.HasField("spec") else "tracked")
        if run.spec.command:
            text(shorten(shlex.join(run.spec.command), 60), "ellipsis", "code")
        if run.run_set:
            sweep = page.link_beside(run.name, "/compare", run_set=run.run_set)
            ui.link(f"Run set {shorten(run.run_set, 60)}", sweep)
        if run.rerun_of:
            ui.link(f"Rerun of {names.id_of(run.rerun_of)}", page.link_to_run(run.rerun_of))

    def _edit_labels(self) -> None:
        edit_labels(self._page, self._run, self._show_change)

    def _draw_tabs(self) -> None:
        def open_tab(name: str) -> None:
            self._tab_jobs.stop()
            content.clear()
            with content:
                _TABS[name](self._page, self._tab_jobs, lambda: self._run)

        def switch(name: str) -> None:
            self._page.set(tab="" if name == "overview" else name)
            open_tab(name)

        first = self._page.get("tab") if self._page.get("tab") in _TABS else "overview"
        with ui.tabs().props("dense no-caps align=left").classes("tabs") as tabs:
            for name in _TABS:
                ui.tab(name, name.capitalize()).props(":ripple=false")
        tabs.set_value(first)
        tabs.on_value_change(lambda event: switch(str(event.value)))
        content = box("stack")
        open_tab(first)
