"""Editing a run's labels under its etag."""

from collections.abc import Callable, Mapping

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors, names
from mlrun_client.cli.outcome import phase_of
from mlrun_client.ui.page import Page
from mlrun_client.ui.pairs_editor import PairsEditor
from mlrun_client.ui.widgets import Notice, box, button, dialog


def edit_labels(page: Page, opened: Run, show: Callable[[Run], object]) -> None:
    """Only the labels that the user changed are sent, so saving again keeps the other edits."""
    seen = opened

    async def store() -> None:
        nonlocal seen
        edits = _changes(opened.labels, editor.pairs())
        try:
            show(await page.client.label(opened, edits, etag=seen.etag))
            editing.close()
        except errors.Aborted:
            seen = await page.client.get(opened)
            problem.say(_conflict(opened, seen))
            save_button.set_text("Save anyway")

    async def save() -> None:
        try:
            await store()
        except errors.Error as error:
            problem.say(str(error))

    with dialog(f"Labels of {names.id_of(opened)}") as editing:
        editor = PairsEditor("label", opened.labels, save)
        problem = Notice("warn")
        with box("controls end"):
            button("Discard", editing.close)
            save_button = button("Save", save, kind="primary")


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    keys = sorted({*before, *after})
    return {key: after.get(key) for key in keys if after.get(key) != before.get(key)}


def _conflict(opened: Run, now: Run) -> str:
    theirs = [
        f"{key} was removed" if value is None else f"{key} is now {value}"
        for key, value in _changes(opened.labels, now.labels).items()
    ]
    if now.run_phase != opened.run_phase:
        theirs.append(f"its phase is now {phase_of(now).lower()}")
    return "\n".join(
        [
            "Nothing was saved: the run changed while you were editing.",
            *(f"  • {change}" for change in theirs or ["its labels are as they were"]),
            "Saving again puts your edits on top of that.",
        ]
    )
