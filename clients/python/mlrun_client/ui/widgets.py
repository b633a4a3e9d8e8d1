"""Small pieces that pages are made of."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nicegui import ui
from nicegui.elements.mixins.text_element import TextElement

from mlrun_client.cli.output import printable_lines


def box(classes: str = "", tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def text(content: str, classes: str = "", tag: str = "div") -> TextElement:
    return TextElement(tag=tag, text=printable_lines(content)).classes(classes)


def button(
    label: str, on_click: Callable[[], Any] | None = None, *, icon: str = "", kind: str = ""
) -> ui.button:
    """`kind` is `primary`, `danger` or `quiet`."""
    made = ui.button(label, on_click=on_click, icon=icon or None, color=None)
    return made.props("flat dense no-caps no-wrap :ripple=false").classes(f"button {kind}")


def search_box(label: str, value: str, search: Callable[[str], object]) -> ui.input:
    """Searches on Enter, and when it is emptied."""
    field = ui.input(placeholder=label, value=value).classes("search")
    field.props["aria-label"] = label
    with field.add_slot("prepend"):
        ui.icon("search")
    field.on("keydown.enter", lambda: search(field.value or ""))
    return field.on_value_change(lambda event: event.value or search(""))


@contextmanager
def card(title: str, classes: str = "") -> Iterator[ui.element]:
    """Yields the card's head, to which controls may be added."""
    with box(f"card {classes}", "section"):
        with box("card-head") as head:
            text(title, tag="h2")
        yield head


@contextmanager
def dialog(title: str) -> Iterator[ui.dialog]:
    """Opens at once, and is gone when it is closed. A refresh of the page leaves it alone."""
    with ui.context.client.content, ui.dialog() as made, box("dialog"):
        made.props("no-backdrop-dismiss transition-duration=80").on("hide", made.delete)
        text(title, tag="h2")
        yield made
    made.open()


class Notice(TextElement):
    """A message that takes no room while there is none."""

    def __init__(self, classes: str = "bad") -> None:
        super().__init__(tag="div", text="")
        self.classes(f"notice {classes}").props("role=alert").set_visibility(False)

    def say(self, message: str) -> None:
        self.set_text(printable_lines(message))
        self.set_visibility(bool(message))


class Redrawn(ui.element):
    """A part of a page that is rebuilt only when what it shows changes, so focus is kept."""

    def __init__(self, classes: str = "") -> None:
        super().__init__("div")
        self.classes(f"redrawn {classes}")
        self._shown: object = object()

    def show(self, shown: object, draw: Callable[[], object]) -> None:
        if shown != self._shown:
            self._shown = shown
            self.clear()
            with self:
                draw()


class Component(ui.element):
    """An element drawn by a script of ours, from plain data."""

    def give(self, **props: object) -> None:
        if any(self.props.get(key) != value for key, value in props.items()):
            self.props.update(props)
            self.update()
