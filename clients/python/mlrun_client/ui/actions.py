"""The buttons that change a run. The service decides what is allowed, and says why not."""

import uuid
from collections.abc import Awaitable, Callable

from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.ui.page import Page
from mlrun_client.ui.pairs_editor import PairsEditor
from mlrun_client.ui.widgets import Notice, box, button, dialog, text

_SUSPEND, _RESUME = ("Suspend", "pause", ""), ("Resume", "play_arrow", "primary")
_DELETE, _UNDO = ("Delete", "delete_outline", "danger"), ("Undo", "undo", "primary")


def confirm(title: str, detail: str, verb: str, act: Callable[[], Awaitable[object]]) -> None:
    async def go_ahead() -> None:
        asking.close()
        with asking.client:
            await act()

    with dialog(title) as asking:
        text(detail, "muted")
        with box("controls end"):
            button("Back", asking.close).props("autofocus")
            button(verb, go_ahead, kind="primary danger")


class Actions:
    """Buttons are hidden, not rebuilt, so a click or the focus outlasts a change of the run."""

    def __init__(self, page: Page, on_change: Callable[[Run], object]) -> None:
        self._page, self._on_change = page, on_change
        self._run = Run()
        with box("controls") as self._row:
            self._deleted = text("This run is deleted.", "muted")
            self._pause = button("", self._suspend_or_resume)
            self._cancel = button("Cancel", self._ask_to_cancel, icon="stop")
            self._rerun = button("Rerun", lambda: _ask_to_rerun(page, self._run), icon="replay")
            self._delete = button("", self._delete_or_undo)
        self._row.set_visibility(False)

    def show(self, run: Run) -> None:
        self._run = run
        is_deleted, is_suspended = run.HasField("delete_time"), run.run_phase == Run.SUSPENDED
        is_live = not (names.is_finished(run) or is_deleted)
        self._row.set_visibility(True)
        self._deleted.set_visibility(is_deleted)
        self._pause.set_visibility(is_live and (run.HasField("spec") or is_suspended))
        self._cancel.set_visibility(is_live)
        self._rerun.set_visibility(run.HasField("spec") and not is_deleted)
        _dress(self._pause, *(_RESUME if is_suspended else _SUSPEND))
        _dress(self._delete, *(_UNDO if is_deleted else _DELETE))

    async def _change(self, call: Callable[[Run], Awaitable[Run]]) -> None:
        with self._page.body:
            try:
                self._on_change(await call(self._run))
            except errors.Error as error:
                ui.notify(str(error), type="negative")

    async def _suspend_or_resume(self) -> None:
        client = self._page.client
        await self._change(
            client.resume if self._run.run_phase == Run.SUSPENDED else client.suspend
        )

    def _ask_to_cancel(self) -> None:
        confirm(
            f"Cancel {names.id_of(self._run)}?",
            "Its replicas are stopped, and it cannot be resumed.",
            "Cancel run",
            lambda: self._change(self._page.client.cancel),
        )

    async def _delete_or_undo(self) -> None:
        client = self._page.client
        if self._run.HasField("delete_time"):
            await self._change(client.undelete)
        elif names.is_finished(self._run):
            await self._change(client.delete)
        else:
            confirm(
                f"Delete {names.id_of(self._run)}?",
                "It is still live, so it will be cancelled. Undo brings back only its record.",
                "Cancel and delete",
                lambda: self._change(lambda run: client.delete(run, force=True)),
            )


def _dress(worn: ui.button, label: str, icon: str, kind: str) -> None:
    if worn.text != label:
        worn.set_text(label)
        worn.set_icon(icon)
        worn.classes(kind, remove="primary danger")


def _ask_to_rerun(page: Page, run: Run) -> None:
    # A double click, or a second try after a lost reply, launches one run.
    request_id = str(uuid.uuid4())

    async def launch() -> None:
        try:
            new = await page.client.rerun(run, configs=editor.pairs(), request_id=request_id)
        except errors.Error as error:
            problem.say(str(error))
        else:
            ui.navigate.to(page.link_to_run(new.name))

    with dialog(f"Rerun {names.id_of(run)}") as asking:
        text("A new run gets the same spec and configs, with any that you set here.", "muted")
        editor = PairsEditor("config", {}, launch, known=run.configs.user_configs)
        problem = Notice()
        with box("controls end"):
            button("Back", asking.close)
            button("Launch", launch, kind="primary")
