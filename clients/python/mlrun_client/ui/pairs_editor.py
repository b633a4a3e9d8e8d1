"""Rows of keys and values to edit."""

from collections.abc import Callable, Mapping

from nicegui import ui

from mlrun_client import errors
from mlrun_client.cli.output import shorten
from mlrun_client.ui.widgets import box, button, text


class PairsEditor:
    """`submit` is called on Enter. `known` pairs are listed for reference."""

    def __init__(
        self,
        noun: str,
        pairs: Mapping[str, str],
        submit: Callable[[], object],
        known: Mapping[str, str] | None = None,
    ) -> None:
        self._noun = noun
        self._submit = submit
        self._rows: list[tuple[ui.input, ui.input]] = []
        if known:
            listed = "  ".join(f"{key}={value}" for key, value in sorted(known.items()))
            text(shorten(listed, 2000), "known", "code")
        self._list = box("pairs")
        for key, value in sorted(pairs.items()):
            self._add(key, value)
        self._add()
        button(f"Add a {noun}", lambda: self._add(), icon="add", kind="quiet")

    def pairs(self) -> dict[str, str]:
        """What is typed, less the empty rows."""
        found: dict[str, str] = {}
        for key_field, value_field in self._rows:
            key, value = key_field.value or "", value_field.value or ""
            if key in found:
                raise errors.invalid(f"{self._noun}s", f"{errors.quoted(key)} is there twice.")
            if value and not key:
                raise errors.invalid(f"{self._noun}s", f"{errors.quoted(value)} needs a key.")
            if key:
                found[key] = value
        return found

    def _add(self, key: str = "", value: str = "") -> None:
        def remove() -> None:
            self._rows.remove(fields)
            row.delete()

        with self._list, box("pair") as row:
            fields = (self._field("Key", key), self._field("Value", value))
            button("", remove, icon="close", kind="quiet").props("aria-label=Remove")
        if not key:
            fields[0].props("autofocus")
        self._rows.append(fields)

    def _field(self, label: str, value: str) -> ui.input:
        field = ui.input(placeholder=label, value=value).props(f"aria-label={label}")
        return field.on("keydown.enter", lambda: self._submit())
