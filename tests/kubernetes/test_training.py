"""Real training through a real eviction."""

import pytest

from tests.contract.programs import causes, outcomes
from tests.frameworks.test_examples import load_example, numbers_after
from tests.support.service import Run

pytestmark = [pytest.mark.kubernetes, pytest.mark.frameworks, pytest.mark.timeout(600)]

# Runs a script unchanged, and holds rank 1 of the first attempt when it reports its fifth epoch.
HOLD_MID_RUN = """
import os, runpy, sys, time

def print_and_hold(line):
    print(line)
    if "step=5 " in line and (os.environ["MLRUN_ATTEMPT"], os.environ["RANK"]) == ("1", "1"):
        print("held")
        time.sleep(600)

del sys.argv[0]
runpy.run_path(sys.argv[0], {"print": print_and_hold}, "__main__")
"""


def test_pytorch_resumes_from_its_checkpoint_after_an_eviction_with_no_retry(backend, admin):
    example = load_example(backend, "pytorch")
    python, *script = example.spec.command
    example.spec.command[:] = [python, "-c", HOLD_MID_RUN, *script]
    example.spec.retries = 0
    run = backend.service.create(spec=example.spec, configs=example.configs)
    backend.wait_for_lines(run, "held")

    admin.evict(admin.pod(run, "worker-1"))

    run = backend.service.wait_until_finished(run, timeout=400)
    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["PREEMPTED", "SUCCEEDED"])
    assert causes(run.status.attempts[0])["worker-1"] == "EVICTED"
    assert numbers_after("resuming after epoch ", backend, run, attempt=2) in ([4, 4], [5, 5])
    assert min(numbers_after("final accuracy: ", backend, run, attempt=2)) >= 95
