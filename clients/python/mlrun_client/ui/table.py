"""A dense table, and the cells that runs have in one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.outcome import phase_of
from mlrun_client.cli.output import printable, shorten
from mlrun_client.ui.page import Page
from mlrun_client.ui.widgets import Component

_CELL_LENGTH = 2000
_MOST_CHIPS = 12
_TONES = {Run.ACTIVE: "live", Run.COMPLETED: "good", Run.FAILED: "bad", Run.CANCELLED: "off"}


class Cell(TypedDict, total=False):
    text: str
    note: str
    href: str
    hint: str
    tone: str
    swatch: int
    chips: list[str]


class Column(TypedDict, total=False):
    title: str
    kind: str  # a CSS class: number, mono or wrap
    above: str
    order: str  # what the `sort` event carries
    sorted: str  # ascending or descending


class Table(Component, component="table.js"):
    """Emits `sort` with a column's order, and `pick` with the keys of the ticked rows."""

    def __init__(self, label: str, *, empty: str = "", pickable: bool = False) -> None:
        super().__init__()
        self.give(label=label, empty=empty, pickable=pickable, columns=[], rows=[])

    def fill(
        self,
        columns: Iterable[Column | str],
        rows: Iterable[Sequence[Cell | str]],
        keys: Sequence[str] = (),
    ) -> None:
        self.give(
            columns=[_safe("title", column) for column in columns],
            rows=[
                {"id": keys[at] if keys else at, "cells": [_safe("text", cell) for cell in row]}
                for at, row in enumerate(rows)
            ],
        )


def _safe(field: str, given: Mapping[str, object] | str) -> dict[str, object]:
    fields = {field: given} if isinstance(given, str) else given
    return {
        key: _line(value) if isinstance(value, str) and key in (field, "note", "hint") else value
        for key, value in fields.items()
    }


def _line(text: str) -> str:
    return printable(shorten(text, _CELL_LENGTH))


def tone_of(run: Run) -> str:
    return _TONES.get(run.run_phase, "warn")


def name_cell(page: Page, run: Run) -> Cell:
    return {"text": names.id_of(run), "href": page.link_to_run(run.name), "note": run.display_name}


def phase_cell(run: Run) -> Cell:
    reason = (
        "" if names.is_finished(run) or run.status.reason == phase_of(run) else run.status.reason
    )
    return {
        "text": phase_of(run).capitalize(),
        "tone": tone_of(run),
        "note": "deleted" if run.HasField("delete_time") else reason.replace("_", " ").lower(),
        "hint": run.error_details or run.status.message,
    }


def chips(pairs: Mapping[str, str]) -> list[str]:
    shown = [_line(f"{key}={value}") for key, value in sorted(pairs.items())[:_MOST_CHIPS]]
    return shown + [f"+{len(pairs) - len(shown)}"] * (len(pairs) > len(shown))
