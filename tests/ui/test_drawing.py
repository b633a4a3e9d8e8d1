"""Terminal colours as CSS, and the axes of a sweep."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_client.ui.ansi import Painter
from mlrun_client.ui.parallel import axis


@pytest.mark.parametrize(
    ("line", "pieces"),
    [
        (
            "a\x1b[1;31mb\x1b[22mc\x1b[md",
            [
                ("a", ""),
                ("b", "font-weight:700;color:var(--ansi-1)"),
                ("c", "color:var(--ansi-1)"),
                ("d", ""),
            ],
        ),
        ("\x1b[92;104mx", [("x", "color:var(--ansi-2);background:var(--ansi-4)")]),
        ("\x1b[38;5;208mx", [("x", "color:rgb(255 135 0)")]),
        ("\x1b[48;5;232mx", [("x", "background:rgb(8 8 8)")]),
        ("\x1b[38;2;1;2;3;4mx", [("x", "color:rgb(1 2 3);text-decoration:underline")]),
        ("\x1b[38:2::1:2:3mx", [("x", "color:rgb(1 2 3)")]),
        ("\x1b[38;2mx", [("x", "color:rgb(0 0 0)")]),
        ("\x1b[2K\x1b[A\x1b]0;title\x0750%|██ |\r", [("50%|██ |", "")]),
    ],
)
def test_colours_become_styles_and_other_controls_vanish(line, pieces):
    assert Painter().paint(line) == pieces


def test_a_colour_lasts_into_the_next_line():
    painter = Painter()
    painter.paint("\x1b[31mfirst")
    assert painter.paint("second") == [("second", "color:var(--ansi-1)")]


codes = st.text("0123456789;:", max_size=30).map(lambda parameters: f"\x1b[{parameters}m")
words = st.text(st.characters(categories=["L", "N", "P", "S"]))


@given(st.lists(codes | words))
def test_any_codes_keep_the_text_and_make_only_known_styles(parts):
    pieces = Painter().paint("".join(parts))
    assert "".join(text for text, _ in pieces) == "".join(p for p in parts if "\x1b" not in p)
    value = r"700|0\.65|italic|underline|var\(--ansi-[0-7]\)|rgb\(\d+ \d+ \d+\)"
    assert all(re.fullmatch(rf"([a-z-]+:({value});?)*", style) for _, style in pieces)


@pytest.mark.parametrize(
    ("values", "kind", "places"),
    [
        ("1 2 3 4 5 6", "value", [1, 2, 3, 4, 5, 6]),
        ("1e-3 2 3 4 5 6", "log", [0.001, 2, 3, 4, 5, 6]),
        ("0 2 3 4 5 600", "value", [0, 2, 3, 4, 5, 600]),
        ("256 16 64 16", "category", [2, 0, 1, 0]),
        ("sgd 1 adam nan", "category", [3, 0, 1, 2]),
    ],
)
def test_an_axis_suits_its_values(values, kind, places):
    described, found = axis("x", values.split())
    assert (described["type"], found) == (kind, places)
