"""Logged values and configs, before they leave the process."""

import argparse
import dataclasses
import enum
import json
import math
import struct
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_client.tracking import Config, facts, notices
from mlrun_client.tracking.config import as_texts, flatten, with_launch_configs
from mlrun_client.tracking.points import PointBuffer


@pytest.fixture(autouse=True)
def nothing_said_yet(monkeypatch):
    monkeypatch.setattr(notices, "_said", set())


def series(blocks):
    found = {}
    for block in blocks:
        for step, _, *values in struct.iter_unpack(f"<{block.width}d", block.rows):
            for name, value in zip(block.names, values, strict=True):
                found.setdefault(name, []).append((None if math.isnan(step) else step, value))
    return found


def test_scalars_of_every_kind_and_nested_dicts_are_taken():
    buffer = PointBuffer()
    scalars = [2, 2.0, np.float32(2), np.int64(2), np.array(2.0), np.array([[2]]), Decimal(2)]
    for value in scalars * 2:
        buffer.add({"x": value}, np.int32(3))
    buffer.add({"val": {"top": {1: True}}, "loss": -math.inf}, 4.0)

    assert series(buffer.take()) == {
        "x": [(3, 2)] * 14,
        "val/top/1": [(4, 1)],
        "loss": [(4, -math.inf)],
    }


@pytest.mark.parametrize(
    "bad", ["0.5", np.str_("1"), None, [1.0], np.zeros(3), 1j, np.complex64(1), 10**400, object()]
)
def test_a_bad_value_is_named_once_and_its_neighbours_are_kept(bad, capsys):
    buffer = PointBuffer()
    for step, value in enumerate([1, bad, bad]):
        buffer.add({"a": 1, "odd": value, "b": 2}, step)

    found = series(buffer.take())
    assert [len(found[name]) for name in ("a", "odd", "b")] == [3, 1, 3]
    assert capsys.readouterr().err.count("The metric 'odd' is left out") == 1


def test_bad_names_steps_and_arguments_never_raise(capsys):
    buffer, loop = PointBuffer(), {}
    loop["self"] = loop
    buffer.add({"": 1, "two\nlines": 1, "x" * 300: 1, "loop": loop, "a": 1}, 0)
    for step in (0.5, math.nan, 2**60, "3"):
        buffer.add({"a": 2}, step)
    buffer.add("loss", 0.3)

    assert series(buffer.take()) == {"a": [(0, 1)] + [(None, 2)] * 4}
    said = capsys.readouterr().err
    assert all(part in said for part in ("printable", "not a whole number", "takes a dict"))


@given(st.lists(st.tuples(st.lists(st.sampled_from("abc"), unique=True), st.booleans())))
def test_grouping_keeps_each_series_in_order(calls):
    buffer, expected = PointBuffer(), {}
    for number, (names, has_step) in enumerate(calls):
        step = number % 3 if has_step else None
        buffer.add(dict.fromkeys(names, number), step)
        for name in names:
            expected.setdefault(name, []).append((step, number))

    assert series(buffer.take()) == expected


def test_threads_log_while_rows_are_taken():
    buffer, blocks = PointBuffer(), []

    def work(name):
        for step in range(20_000):
            buffer.add({name: step}, step)

    threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        blocks += buffer.take()

    in_order = [(step, step) for step in range(20_000)]
    assert series(blocks + buffer.take()) == dict.fromkeys("abc", in_order)


class Mode(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


@dataclasses.dataclass
class Optimizer:
    lr: float = 0.1
    betas: tuple = (0.9, 0.99)


def test_configs_are_flattened_and_secrets_are_not_recorded():
    namespace = argparse.Namespace(
        optim=Optimizer(),
        data={"path": Path("/d"), "seed": np.int64(3), "aug": None},
        mode=Mode.FAST,
        loss=math.hypot,
        hf_token="hf_abc",
        eos_token="</s>",
    )

    config = Config(flatten(namespace))

    assert config.optim.lr == config["optim"]["lr"] == config.get("optim.lr") == 0.1
    assert as_texts(config) == {
        "optim.lr": "0.1",
        "optim.betas": "[0.9, 0.99]",
        "data.path": "/d",
        "data.seed": "3",
        "data.aug": "null",
        "mode": "fast",
        "loss": "hypot",
        "hf_token": "***",
        "eos_token": "</s>",
    }


@pytest.mark.parametrize(
    ("default", "text", "expected"),
    [
        (0.1, "1", 1.0),
        (1, "1e3", 1000),
        (0, "0.5", 0.5),
        (1, str(2**70 + 1), 2**70 + 1),
        (True, "False", False),
        (False, "YES", True),
        ("a", "007", "007"),
        (None, "3e-4", 3e-4),
        (None, "adam", "adam"),
        (5, "None", None),
        ((1,), "[2, 3]", (2, 3)),
        ([1], "64,32", [64, 32]),
        (Path("a"), "b", Path("b")),
        (Mode.FAST, "slow", Mode.SLOW),
    ],
)
def test_launch_configs_take_the_defaults_types(monkeypatch, default, text, expected):
    monkeypatch.setenv("MLRUN_CONFIG", json.dumps({"k": text, "extra": "2"}))

    merged = with_launch_configs({"k": default, "kept": 1})

    assert merged == {"k": expected, "kept": 1, "extra": 2}
    assert type(merged["k"]) is type(expected)


def test_a_launch_config_that_does_not_fit_is_refused(monkeypatch):
    monkeypatch.setenv("MLRUN_CONFIG", json.dumps({"lr": "0,1"}))
    with pytest.raises(ValueError, match=r"lr='0,1' does not fit .* float"):
        with_launch_configs({"lr": 0.1})


def test_a_retry_gets_back_the_defaults_that_were_recorded(monkeypatch):
    defaults = {"api_key": "k", "prompt": "p" * 20_000, "loss": math.hypot, "ids": {1, 2}}
    monkeypatch.setenv("MLRUN_CONFIG", json.dumps(as_texts(defaults)))

    assert with_launch_configs(defaults) == defaults


def test_gpus_are_named_from_a_stand_in_for_nvidia_smi(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\n" + "echo 'NVIDIA H100 80GB HBM3, 550.54.15'\n" * 2)
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    found = facts.hardware()

    assert (found["gpu"], found["gpu_count"]) == ("NVIDIA H100 80GB HBM3", "2")
    assert found["gpu_driver"] == "550.54.15"
