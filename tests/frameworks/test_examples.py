"""The examples train for real, from their own spec files, on each backend."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_client import load_run
from tests.support.service import Run

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]

# Runs a script unchanged, and kills rank 1 of the first attempt when it reports its fifth epoch.
KILL_MID_RUN = """
import os, runpy, signal, sys

def print_or_die(line):
    print(line)
    if "step=5 " in line and (os.environ["MLRUN_ATTEMPT"], os.environ["RANK"]) == ("1", "1"):
        os.kill(os.getpid(), signal.SIGKILL)

del sys.argv[0]
runpy.run_path(sys.argv[0], {"print": print_or_die}, "__main__")
"""


def load_example(backend, name):
    run = load_run(CHECKOUT / "examples" / f"{name}.yaml")
    program, script, *arguments = run.spec.command
    module = ["-m", "torch.distributed.run"] if program == "torchrun" else []
    run.spec.command[:] = [backend.harness.full_python, *module, str(CHECKOUT / script), *arguments]
    backend.harness.complete(run)
    return run


def train(backend, run):
    created = backend.service.create(
        spec=run.spec, configs=run.configs, orchestrator=run.orchestrator
    )
    finished = backend.service.wait_until_finished(created, timeout=500)
    log = "\n".join(backend.service.log_lines(finished))
    assert finished.run_phase == Run.COMPLETED, f"{finished.error_details}\n{log}"
    backend.assert_nothing_left(finished)
    return finished


def numbers_after(prefix, backend, run, **fields):
    log = "\n".join(backend.service.log_lines(run, **fields))
    return [float(number) for number in re.findall(rf"{prefix}([0-9.]+)", log)]


@pytest.mark.parametrize(
    ("name", "ranks", "world_size"),
    [
        ("xgboost", [0, 1], 2),
        ("torchrun", [0, 2], 4),
        ("jax", [0, 1], 2),
        ("tensorflow", [0, 1], 2),
    ],
)
def test_an_example_reaches_its_accuracy(backend, name, ranks, world_size):
    run = train(backend, load_example(backend, name))

    for index, rank in enumerate(ranks):
        replica = f"worker-{index}"
        assert numbers_after(f"rank {rank} of ", backend, run, replica=replica) == [world_size]
        [percent] = numbers_after("final accuracy: ", backend, run, replica=replica)
        assert percent >= 93
    others = run.status.attempts[0].replicas[2:]
    assert [(each.name, each.cause) for each in others] == (
        [("ps-0", Replica.STOPPED)] if name == "tensorflow" else []
    )


def test_pytorch_resumes_from_its_checkpoint_after_a_rank_is_killed(backend):
    example = load_example(backend, "pytorch")
    python, *script = example.spec.command
    # Under a shell, because the first process of a container cannot kill itself.
    example.spec.command[:] = ["sh", "-c", '"$@"; exit $?', "sh", python, "-c", KILL_MID_RUN]
    example.spec.command.extend(script)

    run = train(backend, example)

    first, second = run.status.attempts
    assert (first.outcome, second.outcome) == (Attempt.FAILED, Attempt.SUCCEEDED)
    assert first.replicas[1].exit_code == 137
    assert numbers_after("final accuracy: ", backend, run, attempt=1) == []
    assert numbers_after("resuming after epoch ", backend, run, attempt=2) in ([4, 4], [5, 5])
    accuracies = numbers_after("final accuracy: ", backend, run, attempt=2)
    assert len(accuracies) == 2
    assert min(accuracies) >= 95


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("stubs_first", [True, False], ids=["stubs-first", "stubs-last"])
def test_the_stubs_import_beside_a_framework(framework, stubs_first):
    imports = ["from mlrun_api.v1 import logs_pb2_grpc, runs_pb2, runs_pb2_grpc"]
    imports.insert(stubs_first, f"import {framework}")
    use = "print(runs_pb2.MachineLearningRun.FromString(b'\\n\\x02ok').name)"

    result = subprocess.run(
        [sys.executable, "-c", "\n".join([*imports, use])], capture_output=True, text=True
    )

    assert (result.returncode, result.stdout) == (0, "ok\n"), result.stderr
