"""`make demo`'s script, run in a copy of `examples/`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import clean_environment

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def demo(tmp_path):
    shutil.copytree(CHECKOUT / "examples", tmp_path / "examples")
    env = clean_environment()
    env["PATH"] += f":{CHECKOUT / '.tools' / 'bin'}"

    def shell(command=f"{sys.executable} examples/demo.py"):
        result = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    yield shell
    shell("MLRUN_HOME=.demo mlrunctl server stop")


def accuracies(output):
    return dict(re.findall(r"(worker-\d).*final accuracy: ([0-9.]+)%", output))


def test_the_demo_trains_on_two_workers_and_says_how_to_stop(demo, tmp_path):
    output = demo()

    assert accuracies(output).keys() == {"worker-0", "worker-1"}
    assert all(float(percent) > 93 for percent in accuracies(output).values())
    assert (tmp_path / ".demo" / "token").read_text().strip() not in output
    assert "Stopped" in demo(re.search("To stop it: +(.*)", output)[1])


@pytest.mark.tools
def test_a_second_demo_gives_the_same_result_and_its_grpcurl_line_fetches_the_run(demo):
    first, second = demo(), demo()

    run = json.loads(demo(re.search("grpcurl -.*", second)[0]))

    assert accuracies(first) == accuracies(second) != {}
    assert run["run_phase"] == "COMPLETED"
    assert f"--name {run['name'].rpartition('/')[2]}" in second
