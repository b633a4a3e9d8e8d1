"""What container runtimes and kubelets do to logs. Promise whole-logs."""

import asyncio
import uuid

import pytest

from mlrun_service.backends.base import AttemptKey, AttemptPlan, BackendHost, LaunchInputs
from mlrun_service.backends.kubernetes import KubernetesBackend
from tests.contract.programs import outcomes
from tests.kubernetes.support import INSTALLATION, RUN, away, gaps, open_gate, spec_of
from tests.support.cluster import HELPER_IMAGE, IMAGE
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes

# 12 MB makes the kubelet rotate the log file, at its next check.
FLOOD = """
import os, sys, time
def wait():
    while not os.path.exists("/tmp/go"):
        time.sleep(0.05)
    os.remove("/tmp/go")
print("ready")
wait()
for start in range(0, 120_000, 1000):
    sys.stdout.write("".join(f"{n:099}\\n" for n in range(start, start + 1000)))
    time.sleep(0.02)
wait()
print("end")
"""


def wait_for_rotation(admin, run):
    def first_line():
        with admin.open("GET", f"pods/{admin.pod(run)}/log", limitBytes=100) as log:
            return log.read()

    wait_for(lambda: b"ready" not in first_line(), "the log to rotate")


def test_a_log_that_rotates_while_it_is_followed_is_whole_or_says_where_not(backend, admin):
    run = backend.launch(backend.python(FLOOD))
    backend.wait_for_lines(run, "ready")

    open_gate(backend, run)
    wait_for_rotation(admin, run)
    open_gate(backend, run)

    backend.service.wait_until_finished(run)
    _, *numbers, last = backend.service.log_lines(run)
    assert last == "end"
    assert numbers == [f"{n:099}" for n in range(120_000)] or gaps(backend, run)


def test_a_rotation_while_the_service_is_away_leaves_a_gap_in_its_place(backend, admin):
    run = backend.launch(backend.python(FLOOD))
    backend.wait_for_lines(run, "ready")

    with away(backend.service):
        open_gate(backend, run)
        wait_for_rotation(admin, run)
        open_gate(backend, run)

    backend.service.wait_until_finished(run)
    ready, gap, *rest = backend.service.stream_logs(run)
    assert (ready.text, "rotated" in gap.gap) == ("ready\n", True)
    assert "".join(each.text for each in rest).endswith("end\n")
    assert not any(each.gap for each in rest)


def test_followers_see_a_small_progress_bar_that_the_runtime_would_hold_back(backend):
    script = r"""printf '\r 10%%'; until [ -e /tmp/go ]; do sleep 0.1; done; printf '\r100%%\n'"""
    run = backend.launch(script)
    stream = backend.service.stream_logs(run, follow=True)

    assert next(each.text for each in stream if each.partial) == " 10%\r"
    open_gate(backend, run)

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
    assert backend.service.log_lines(run) == ["100%"]
    stream.cancel()


async def test_150_open_follows_hold_up_no_other_call(harness, monkeypatch):
    """A node holds 110 pods, so the follows share one. Calls that queued behind them would hang."""
    monkeypatch.setenv("MLRUN_HELPER_IMAGE", HELPER_IMAGE)
    host = BackendHost(INSTALLATION, harness.scratch, lambda uid: None, None)
    backend = KubernetesBackend(
        host, kubeconfig=harness.kubeconfig, context=None, namespaces=[], policy_file=None
    )
    spec = spec_of(image=IMAGE, command=["sh", "-c", "echo ready; sleep 600"])
    followed, other = (AttemptPlan(AttemptKey(uuid.uuid4().hex, 1), RUN, spec, {}) for _ in "12")

    async def rest(reads):
        return [each.data or each.gap async for each in reads if each.data or each.gap]

    try:
        async with asyncio.timeout(150):
            await backend.launch(followed, LaunchInputs())
            follows = [backend.read_logs(followed, "worker-0", "") for _ in range(150)]
            firsts = await asyncio.gather(*map(anext, follows))
            await backend.launch(other, LaunchInputs())
            await backend.release(other.key)
            await backend.stop(followed)
            rests = await asyncio.gather(*map(rest, follows))
    finally:
        await backend.close()

    assert [each.data for each in firsts] == [b"ready\n"] * 150
    assert rests == [[]] * 150
