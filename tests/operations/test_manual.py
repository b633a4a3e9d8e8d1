from pathlib import Path

from mlrun_service.command import main

MANUAL = Path(__file__).parents[2] / "docs/operations.md"


def test_the_manual_has_every_flag():
    table = MANUAL.read_text().partition("## Flags")[2].partition("\n## ")[0]
    flags = {flag for option in main.params for flag in option.opts} - {"--version"}

    assert [flag for flag in flags if f"`{flag}" not in table] == []
