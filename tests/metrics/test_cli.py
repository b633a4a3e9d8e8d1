"""mlrunctl metrics and mlrunctl compare."""

import csv
import io
import json
import math
import os
import pty

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client.cli import chart
from mlrun_client.history import Series


def words(result):
    return [line.split() for line in result.stdout.splitlines()]


@pytest.fixture
def sweep(client):
    for name, lr, losses in (
        ("nan", "1", [1, math.nan]),
        ("high", "0.1", [2, 0.5]),
        ("low", "0.01", [3, 0.25]),
    ):
        configs = {"user_configs": {"lr": lr, "batch": "32"}, "hardware_configs": {"host": name}}
        if name == "high":
            configs["software_configs"] = {"torch": "2"}
        client.create(run_id=name, run_set='grid "1"', configs=configs)
        client.metrics.write(name, {"loss": losses, "system/cpu_cores": 1}, time=5)


def test_metrics_shows_a_summary_and_a_falling_curve(client, ctl, run):
    client.metrics.write(run, {"loss": np.linspace(8, 0, 1001), "system/cpu_cores": 1})

    lines = words(ctl("metrics", run.name))

    assert lines[:2] == [
        ["METRIC", "LAST", "MIN", "MAX", "MEAN", "POINTS", "STEP"],
        ["loss", "0", "0", "8", "4", "1001", "1000"],
    ]
    drawn = [line for line in ctl("metrics", run.name).stdout.splitlines() if "|" in line]
    starts = [len(line) - len(line.partition("|")[2].lstrip()) for line in drawn]
    assert starts == sorted(set(starts))
    assert (drawn[0].split()[0], drawn[-1].split()[0]) == ("8", "0")
    assert lines[-1] == ["step", "0", "1000"]
    assert words(ctl("metrics", run.name, "system/*"))[1][0] == "system/cpu_cores"
    described = ctl("get", run.name).stdout
    assert "CPU 1.0 cores" in described
    assert "system/" not in described


def test_metrics_tells_runs_from_names_and_plots_nan_as_such(ctl, sweep):
    lines = words(ctl("metrics", "nan", "low", "loss"))
    assert [line[:3] for line in lines[1:3]] == [["loss", "nan", "NaN"], ["loss", "low", "0.25"]]
    assert ["not", "finite", "|", "N"] in lines
    assert lines[-1] == ["N", "NaN", "*", "nan", "o", "low"]
    assert "Did you mean 'loss'?" in ctl("metrics", "low", "los", code=1).stderr


def test_metrics_says_how_to_start(ctl, run):
    assert "mlrun-metric step=" in ctl("metrics", run.name).stderr


def test_metrics_prints_json_and_csv(ctl, client, sweep, tmp_path):
    [series] = json.loads(ctl("metrics", "nan", "loss", "--json").stdout)["series"]
    assert (series["steps"], series["values"]) == ([0, 1], [1, "NaN"])
    assert series["summary"]["last"] == "NaN"

    client.metrics.write("nan", {'=HYPERLINK("x",1)': -1 / 3}, time=5)
    printed = ctl("metrics", "nan", "loss", "=*", "--csv").stdout
    assert list(csv.reader(io.StringIO(printed))) == [
        ["run", "name", "rank", "step", "time", "value"],
        ["nan", '\'=HYPERLINK("x",1)', "0", "0", "5.000", repr(-1 / 3)],
        ["nan", "loss", "0", "0", "5.000", "1.0"],
        ["nan", "loss", "0", "1", "5.000", "nan"],
    ]
    client.metrics.history("nan", ["loss", "=*"]).to_csv(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == printed


def test_follow_prints_points_or_redraws_until_the_run_ends(client, spawn, run):
    client.metrics.write(run, {"loss": 1})
    ours, theirs = pty.openpty()
    piped = spawn("metrics", run.name, "--follow")
    on_terminal = spawn("metrics", run.name, "--follow", stdout=theirs)
    assert piped.stdout.readline() == "step=0 loss=1\n"
    screen = os.read(ours, 1 << 16)

    client.metrics.write(run, {"loss": 0.125})
    client.update(Run(name=run.name, run_phase=Run.COMPLETED))

    assert piped.stdout.read() == "step=1 loss=0.125\n"
    while b"0.125" not in screen:
        screen += os.read(ours, 1 << 16)
    assert (piped.wait(60), on_terminal.wait(60)) == (0, 0)
    os.close(ours)
    os.close(theirs)


@given(st.lists(st.lists(st.floats(), min_size=1), min_size=1, max_size=3), st.booleans())
def test_any_values_can_be_drawn_within_the_width(columns, braille):
    curves = [
        ("c", Series("r", "n", 0, np.arange(len(values)) * 1000, np.array(values), None))
        for values in columns
    ]
    lines = list(chart.draw(curves, 80, 10, colour=False, braille=braille))
    assert max(map(len, lines)) <= 80
    has_nan = any(math.isnan(value) for values in columns for value in values)
    assert ("N NaN" in lines[-1]) == has_nan


def test_compare_shows_only_the_configs_that_differ(ctl, sweep):
    assert words(ctl("compare", "high", "nan")) == [
        ["ID", "PHASE", "lr", "loss"],
        ["high", "ACTIVE", "0.1", "0.5"],
        ["nan", "ACTIVE", "1", "NaN"],
    ]
    assert "hardware.host" in ctl("compare", "high", "nan", "--hardware").stdout


@pytest.mark.parametrize(
    ("goal", "order"), [("--minimize", ["low", "high"]), ("--maximize", ["high", "low"])]
)
def test_nan_is_never_best(ctl, sweep, goal, order):
    lines = words(ctl("compare", "--run-set", 'grid "1"', goal, "loss"))
    assert [line[0] for line in lines[1:4]] == [*order, "nan"]
    assert lines[4][:2] == ["Best:", order[0]]
    assert "best" not in json.loads(ctl("compare", "nan", goal, "loss", "--json").stdout)


def test_compare_takes_a_filter_and_prints_json_and_csv(ctl, client, sweep):
    found = json.loads(ctl("compare", "--filter", "metrics.loss < 1", "--json").stdout)["runs"]
    assert [(each["configs"], each["metrics"]) for each in found] == [
        ({"lr": "0.1"}, {"loss": 0.5}),
        ({"lr": "0.01"}, {"loss": 0.25}),
    ]
    client.create(run_id="odd", configs={"user_configs": {"lr": "-1e-3", "batch": "-1+cmd()"}})
    assert ctl("compare", "low", "odd", "--csv").stdout.splitlines() == [
        "ID,PHASE,batch,lr,loss",
        "low,ACTIVE,32,0.01,0.25",
        "odd,ACTIVE,'-1+cmd(),-1e-3,",
    ]


def test_compare_turns_a_wide_table(ctl, client):
    for name in "ab":
        client.create(run_id=name, configs={"user_configs": {f"key{n}": name for n in range(40)}})
    assert words(ctl("compare", "a", "b"))[:3:2] == [["ID", "a", "b"], ["key0", "a", "b"]]


def test_compare_explains_bad_input(ctl, sweep):
    assert "--run-set" in ctl("compare", code=2).stderr
    assert "Did you mean 'loss'?" in ctl("compare", "low", "--minimize", "los", code=1).stderr
    assert "No runs match" in ctl("compare", "--run-set", "absent", code=1).stderr
