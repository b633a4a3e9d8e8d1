"""`why` under torchrun, whose own traceback hides the real one, and the Optuna example."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.explanations import Explanation, why
from tests.support.service import Run

pytestmark = pytest.mark.frameworks

ROOT = Path(__file__).resolve().parents[2]
TRAINER = """
import ctypes, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    exec(sys.argv[1])
dist.all_reduce(torch.ones(1))
"""


def fail(client, fault, *launcher, **role):
    Path("train.py").write_text(TRAINER)
    command = [*launcher, "train.py", fault]
    return client.wait(client.create(command=command, framework="pytorch", roles={"worker": role}))


def test_the_exception_of_the_rank_at_fault_shows_through_torchrun(client, service):
    run = fail(client, "torch.ones(2, 3) @ torch.ones(4, 5)", "torchrun", processes_per_replica=2)

    explanation = why(service, run)

    assert explanation.finding == "SHAPE_MISMATCH"
    assert "Rank 1 raised RuntimeError: mat1 and mat2" in explanation.summary
    assert "ChildFailedError" not in explanation.text
    assert "[rank" not in explanation.traceback + explanation.text


def test_a_rank_that_crashed_under_torchrun(client, service):
    run = fail(client, "ctypes.string_at(0)", "torchrun", processes_per_replica=2)

    explanation = why(service, run)

    assert (explanation.cause, explanation.error) == (Explanation.SIGNAL, "")
    assert "rank 1 was killed by SIGSEGV" in explanation.summary
    assert "by peer" not in explanation.text


def test_a_peer_that_left_early(client, service):
    explanation = why(service, fail(client, "import os; os._exit(0)", "python", replicas=2))

    assert explanation.finding == "PEER_UNREACHABLE"
    assert "worker-1 had exited with code 0" in explanation.summary


def test_the_optuna_example(client):
    command = [sys.executable, ROOT / "examples/optuna_search.py", "--trials=3", "--name=study"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    sweep = client.sweeps.get("study", maximize="accuracy")
    assert [run.run_phase for run in sweep.runs] == [Run.COMPLETED] * 3
    assert f"Best accuracy: {sweep.value(sweep.best)}" in done.stdout
    assert len({run.spec.code.snapshot for run in sweep.runs}) == 1
