"""The table of runs. The service filters, sorts and pages it."""

import shlex
from collections.abc import Awaitable, Callable, Sequence

from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli.get import local_time
from mlrun_client.cli.outcome import elapsed
from mlrun_client.cli.output import shorten
from mlrun_client.ui import columns
from mlrun_client.ui.actions import confirm
from mlrun_client.ui.page import Page, Value, project_of_run
from mlrun_client.ui.table import Cell, Column, Table, chips, name_cell, phase_cell
from mlrun_client.ui.widgets import Notice, Redrawn, box, button, search_box, text

_PAGE_SIZE = 50
_USUAL_ORDER = "create_time desc"
_KEYS = {"/": "filter", "j": "down", "k": "up", "x": "select", "Enter": "open"}
_SHOWN = {
    "": ("All", ""),
    "live": ("Live", "state = STATE_ACTIVE"),
    "completed": ("Completed", "run_phase = COMPLETED"),
    "failed": ("Failed", "run_phase = FAILED"),
    "deleted": ("Deleted", "delete_time:*"),
}


class RunsPage:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._jobs = page.jobs.child()
        self._earlier_pages: list[str] = []
        self._next_page = ""
        self._suggested: list[str] = []
        self._runs: Sequence[Run] = []
        ui.page_title("Runs · mlrun-service")
        with box("title-row"):
            text("Runs", tag="h1")
            self._count = text("", "muted count")
            ui.space()
            self._selection = Redrawn("controls")
        self._toolbar()
        self._problem = Notice()
        with box("card"):
            self._table = Table("Runs", pickable=True)
            self._table.on("sort", lambda event: self._sort(event.args))
            self._table.on("pick", lambda event: self._pick(event.args["ids"]))
            self._nothing = Redrawn()
        with box("controls"):
            _list_keys()
            ui.space()
            with box("controls") as self._pager:
                self._previous = button("Previous", self._go_back, icon="chevron_left")
                self._next = button("Next", self._go_on).props("icon-right=chevron_right")
        self._pager.set_visibility(False)
        self._load()

    def _toolbar(self) -> None:
        page = self._page
        with box("controls"):
            search = search_box("Filter", page.get("filter"), lambda to: self._ask(filter=to))
            search.props["placeholder"] = "A name, or labels.team = vision AND metrics.loss < 0.5"
            ui.toggle(
                {key: title for key, (title, _) in _SHOWN.items()},
                value=page.get("show") if page.get("show") in _SHOWN else "",
                on_change=lambda event: self._ask(show=event.value),
            ).props("flat dense no-caps no-wrap :ripple=false").classes("segments")
            self._chooser = ui.select(
                self._paths(),
                value=self._paths(),
                multiple=True,
                with_input=True,
                new_value_mode="add-unique",
                on_change=lambda event: self._choose(event.value),
            )
            self._chooser.props("aria-label=Columns placeholder=Columns hide-selected")
            self._chooser.classes("chooser")

    def _paths(self) -> list[str]:
        chosen = self._page.get_all("column")
        return [*filter(columns.is_path, dict.fromkeys(chosen))] if chosen else self._suggested

    def _choose(self, paths: list[str]) -> None:
        if paths == self._paths():
            return
        if not all(map(columns.is_path, paths)):
            ui.notify("A column is labels.KEY, configs.user_configs.KEY or metrics.NAME.")
        self._page.set(column=[*filter(columns.is_path, paths)] or "none")
        self._draw()

    def _sort(self, field: str) -> None:
        is_rising = self._page.get("order") == field
        self._ask(order=f"{field} desc" if is_rising else field)

    def _ask(self, **changes: Value) -> None:
        self._earlier_pages.clear()
        self._page.set(**changes, page="")
        self._load()

    def _go_on(self) -> None:
        self._earlier_pages.append(self._page.get("page"))
        self._turn_to(self._next_page)

    def _go_back(self) -> None:
        self._turn_to(self._earlier_pages.pop() if self._earlier_pages else "")

    def _turn_to(self, token: str) -> None:
        self._next.disable()
        self._page.set(page=token)
        self._load()

    def _load(self) -> None:
        page = self._page
        # AND binds loosest, so the user's filter needs no brackets, and errors point into it.
        terms = (page.get("filter").strip(), _SHOWN.get(page.get("show"), ("", ""))[1])
        query, show_deleted = " AND ".join(filter(None, terms)), page.get("show") == "deleted"
        self._previous.set_enabled(bool(page.get("page")))

        async def count() -> None:
            reply = await page.client.list_page(
                query, page_size=1, show_deleted=show_deleted, count_total=True
            )
            self._count.set_text(f"{reply.total_size:,}")

        async def refresh() -> None:
            reply = await page.client.list_page(
                query,
                order_by=page.get("order"),
                page_size=_PAGE_SIZE,
                page_token=page.get("page"),
                show_deleted=show_deleted,
            )
            self._runs, self._next_page = reply.machine_learning_runs, reply.next_page_token
            self._next.set_enabled(bool(self._next_page))
            self._pager.set_visibility(bool(self._next_page or page.get("page")))
            self._draw()
            state = (not self._runs, bool(query or page.get("page")))
            self._nothing.show(state, lambda: self._say_if_empty(*state))

        self._jobs.stop()
        self._count.set_text("")
        self._jobs.every(1, refresh, self._problem.say)
        self._jobs.every(2, count, lambda _: None, awaited=False)

    def _draw(self) -> None:
        if not self._page.get_all("column"):
            self._suggested = columns.suggested(self._runs)
        paths = self._paths()
        options = list(dict.fromkeys([*paths, *columns.offered(self._runs)]))
        if set(options) != set(self._chooser.options) or paths != self._chooser.value:
            self._chooser.set_options(options, value=paths)
        headings: list[Column] = [
            {"title": "Run", "order": "run_id", "kind": "name"},
            *([Column(title="Project")] if self._page.project == "-" else []),
            {"title": "Phase", "order": "run_phase"},
            {"title": "Created", "order": "create_time", "kind": "number"},
            {"title": "Duration", "kind": "number"},
            *map(columns.heading, paths),
            {"title": "Run set", "order": "run_set"},
            {"title": "Labels", "kind": "chips"},
        ]
        order = self._page.get("order") or _USUAL_ORDER
        for heading in headings:
            if heading.get("order") == order.removesuffix(" desc"):
                heading["sorted"] = "descending" if order.endswith(" desc") else "ascending"
        rows = [self._row(run, paths) for run in self._runs]
        self._table.fill(headings, rows, [run.name for run in self._runs])

    def _row(self, run: Run, paths: list[str]) -> list[Cell | str]:
        sweep = self._page.link_beside(run.name, "/compare", run_set=run.run_set)
        return [
            name_cell(self._page, run),
            *([project_of_run(run.name)] if self._page.project == "-" else []),
            phase_cell(run),
            {"text": f"{elapsed(run.create_time)} ago", "hint": local_time(run.create_time)},
            elapsed(run.start_time, run.end_time),
            *(columns.value(run, path) for path in paths),
            {"text": run.run_set, "href": sweep} if run.run_set else "",
            {"chips": chips(run.labels)},
        ]

    def _say_if_empty(self, is_empty: bool, is_narrowed: bool) -> None:
        if is_empty and is_narrowed:
            text("No runs match.", "nothing")
        elif is_empty:
            project = self._page.project
            flag = "" if project in ("default", "-") else f" -p {shlex.quote(project)}"
            with box("nothing"):
                text("No runs yet", tag="h2")
                text("Launch one, and it appears here.")
                text(f"mlrunctl run{flag} -- python train.py", "command", "code")

    def _pick(self, picked: list[str]) -> None:
        self._selection.show(picked, lambda: self._offer_actions(picked))

    def _unpick(self) -> None:
        self._table.run_method("untick")
        self._pick([])

    def _offer_actions(self, picked: list[str]) -> None:
        if not picked:
            return
        client = self._page.client
        listed = shorten(", ".join(map(names.id_of, picked)), 600)
        prefix = f"{client.connection.parent}/machineLearningRuns/"
        comparison = self._page.link("/compare", run=[name.removeprefix(prefix) for name in picked])
        text(f"{len(picked)} selected", "muted")
        button("Clear", self._unpick, kind="quiet")
        button(
            "Compare", lambda: ui.navigate.to(comparison), icon="stacked_line_chart", kind="primary"
        )
        button(
            "Cancel runs",
            lambda: confirm(
                f"Cancel {_counted(picked)}?",
                f"{listed} cannot be resumed afterwards.",
                "Cancel runs",
                lambda: self._change_each(client.cancel, picked),
            ),
        )
        if self._page.get("show") == "deleted":
            button("Undelete", lambda: self._change_each(client.undelete, picked))
        else:
            button("Delete", lambda: self._delete(picked), kind="danger")

    async def _delete(self, picked: list[str]) -> None:
        client = self._page.client

        def offer_undo() -> None:
            text(f"Deleted {_counted(deleted)}.", "muted")
            button("Undo", lambda: self._change_each(client.undelete, deleted), icon="undo")

        if deleted := await self._change_each(client.delete, picked):
            self._selection.show(("deleted", deleted), offer_undo)

    async def _change_each(
        self, change: Callable[[str], Awaitable[object]], run_names: list[str]
    ) -> list[str]:
        """Returns the runs that changed."""
        changed, problems = [], []
        for name in run_names:
            try:
                await change(name)
                changed.append(name)
            except errors.Error as error:
                problems.append((name, error))
        with self._page.body:
            if problems:
                name, first = problems[0]
                count = _counted([name for name, _ in problems])
                ui.notify(f"{count} did not change. {names.id_of(name)}: {first}", type="negative")
            self._unpick()
            self._load()
        return changed


def _list_keys() -> None:
    with box("keys"):
        for key, meaning in _KEYS.items():
            text(key, tag="kbd")
            text(meaning, tag="span")


def _counted(run_names: list[str]) -> str:
    return f"{len(run_names)} run{'' if len(run_names) == 1 else 's'}"
