"""Short campaigns. `make chaos` runs long ones."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.checker import PROMISES

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(900)]

REPLICAS = "--database postgres --backend kubernetes"


def campaign(flags, tmp_path, monkeypatch):
    """The names of the promises that it broke, and all that it printed."""
    # PostgreSQL's user cannot enter pytest's directories.
    if "postgres" not in flags:
        monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-m", "tests.chaos", *flags.split()],
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    broken = {name for name in PROMISES if f"\n{name}: BROKEN" in done.stdout}
    kept = {name for name in PROMISES if f"\n{name}: kept" in done.stdout}
    assert broken | kept == PROMISES.keys(), done.stdout
    assert done.returncode == bool(broken), done.stdout
    return broken, done.stdout


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--faults 12", id="sqlite"),
        pytest.param("--faults 10 --database postgres", id="postgres", marks=pytest.mark.postgres),
        pytest.param("--crash-points 20", id="crash-points"),
        pytest.param(
            f"--faults 4 {REPLICAS} --only kill --only kill-standby --only cut-link"
            " --only freeze-in-launch",
            id="two-replicas",
            marks=[pytest.mark.postgres, pytest.mark.kubernetes],
        ),
    ],
)
def test_faults_break_no_promise(flags, tmp_path, monkeypatch):
    """Promise durable, Promise no-lost-update, Promise launch-once, Promise no-orphans,
    Promise true-state, Promise whole-logs, Promise ordered-watch, Promise harmless-tracking."""
    broken, output = campaign(flags, tmp_path, monkeypatch)
    assert not broken, output


@pytest.mark.parametrize(
    ("flags", "promise"),
    [
        ("--without-guard etag --faults 1 --only kill", "no-lost-update"),
        ("--without-guard log-position --faults 4 --only kill", "whole-logs"),
    ],
)
def test_the_checker_notices_a_missing_guard(flags, promise, tmp_path, monkeypatch):
    broken, output = campaign(flags, tmp_path, monkeypatch)
    assert broken == {promise}, output
