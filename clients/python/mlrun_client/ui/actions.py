"""The buttons that change a run. The service decides what is allowed, and says why not."""

import uuid
from collections.abc import Awaitable, Callable

from nicegui import ui

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.ui.page import Page
from mlrun_client.ui.pairs_editor import PairsEditor
from mlrun_client.ui.widgets import Notice, box, button, dialog, text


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


def offer_actions(page: Page, run: Run, show: Callable[[Run], object]) -> None:
    """`show` gets the run as a change left it."""
    client, run_id = page.client, names.id_of(run)

    def action(change: Callable[[Run], Awaitable[Run]]) -> Callable[[], Awaitable[None]]:
        async def act() -> None:
            with page.body:
                try:
                    show(await change(run))
                except errors.Error as error:
                    ui.notify(str(error), type="negative")

        return act

    def cancel() -> None:
        detail = "Its replicas are stopped, and it cannot be resumed."
        confirm(f"Cancel {run_id}?", detail, "Cancel run", action(client.cancel))

    def cancel_and_delete() -> None:
        detail = "It is still live, so it will be cancelled. Undo brings back only its record."
        force = action(lambda run: client.delete(run, force=True))
        confirm(f"Delete {run_id}?", detail, "Cancel and delete", force)

    if run.HasField("delete_time"):
        text("This run is deleted.", "muted")
        button("Undo", action(client.undelete), icon="undo", kind="primary")
        return
    is_live, is_managed = not names.is_finished(run), run.HasField("spec")
    if run.run_phase == Run.SUSPENDED:
        button("Resume", action(client.resume), icon="play_arrow", kind="primary")
    elif is_live and is_managed:
        button("Suspend", action(client.suspend), icon="pause")
    if is_live:
        button("Cancel", cancel, icon="stop")
    if is_managed:
        button("Rerun", lambda: _ask_to_rerun(page, run), icon="replay")
    delete = cancel_and_delete if is_live else action(client.delete)
    button("Delete", delete, icon="delete_outline", kind="danger")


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
