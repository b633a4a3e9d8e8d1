"""What only local runs do, as callers of the service see it."""

import contextlib
import os

import grpc
import psutil
import pytest

from tests.contract.harness import Backend, LocalHarness
from tests.contract.programs import CONNECT, HANG, causes, outcomes
from tests.support.service import Run


def test_a_rank_killed_for_memory_is_blamed_rather_than_the_peers_that_then_fail(backend):
    program = """
import select
if rank == 3:
    peers[0].recv(1)
    hoard = b"x" * (200 << 20)
elif rank == 0:
    for peer in peers:
        peer.send(b"!")
else:
    peers[0].recv(1)
select.select(peers, [], [])
raise ConnectionError("a peer has gone")
"""
    run = backend.finish(
        backend.python(CONNECT + program), roles={"worker": 4}, resources={"memory": "100Mi"}
    )

    attempt = run.status.attempts[0]
    assert (run.run_phase, attempt.blamed_replica) == (Run.FAILED, "worker-3")
    assert causes(attempt)["worker-3"] == "OUT_OF_MEMORY"
    assert "worker-3" in run.error_details
    assert "memory" in run.error_details


def test_a_killed_supervisor_costs_a_retry_and_leaves_nothing(backend):
    """Promises true-state and no-orphans."""
    run = backend.launch(f"[ $MLRUN_ATTEMPT = 2 ] && exit; {HANG}", retries=1)
    backend.wait_for_lines(run, "ready")
    active = backend.service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)

    psutil.Process(int(active.status.attempts[0].replicas[0].workload)).parent().kill()

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["LOST", "SUCCEEDED"])
    assert "supervisor" in run.status.attempts[0].message
    backend.assert_nothing_left(run)


def test_runs_queue_oldest_first_across_a_restart_and_followers_are_told_why(start_service):
    service = start_service()
    backend = Backend(service, LocalHarness())
    whole_machine = {"cpu": str(os.cpu_count() + 1)}
    holder = backend.launch(HANG, resources=whole_machine)
    backend.wait_for_lines(holder, "ready")
    waiters = [backend.launch("echo ran", resources=whole_machine) for _ in range(3)]
    for run in waiters:
        service.wait_until(run, lambda now: now.status.reason == "QUEUED")

    service.kill()
    service.start()
    follower = service.stream_logs(waiters[0], follow=True)
    notice = next(follower).notice
    service.call("Cancel", holder)

    assert "CPUs" in holder.status.warnings[0]
    assert "other runs hold" in notice
    assert "".join(each.text for each in follower) == "ran\n"
    finished = [service.wait_until_finished(run) for run in (holder, *waiters)]
    assert [outcomes(run) for run in finished[1:]] == [["SUCCEEDED"]] * 3
    replicas = [run.status.attempts[0].replicas[0] for run in finished]
    times = [t.ToNanoseconds() for each in replicas for t in (each.start_time, each.end_time)]
    assert times == sorted(times)


def test_a_gpu_that_does_not_exist_is_refused(backend):
    with pytest.raises(grpc.RpcError) as refusal:
        backend.launch("true", resources={"gpu": "999"})

    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert "999 GPUs" in refusal.value.details()


def test_the_callers_directory_and_environment_reach_the_run_and_no_reply(backend, tmp_path):
    options = {"working_dir": str(tmp_path), "environment": {"PATH": os.defpath, "MINE": "private"}}

    run = backend.finish('pwd; echo "$MINE"', local=options)

    assert backend.service.log_lines(run) == [str(tmp_path), "private"]
    assert "private" not in str(run).replace(str(tmp_path), "")


def test_samples_are_hidden_from_logs_and_do_not_hide_a_stall(backend):
    """The timeout is longer than the time between two samples."""
    run = backend.finish(HANG, stall_timeout={"seconds": 6})

    assert outcomes(run) == ["STALLED"]
    assert backend.service.log_lines(run) == ["ready"]


def test_calls_are_answered_while_150_replicas_are_followed(backend):
    service = backend.service
    script = 'while :; do echo "tick $MLRUN_INDEX"; sleep 1; done'
    run = backend.launch(script, roles={"worker": 150})
    names = [f"worker-{index}" for index in range(150)]

    with contextlib.ExitStack() as stack:
        followers = [service.stream_logs(run, follow=True, replica=name) for name in names]
        for index, follower in enumerate(followers):
            stack.callback(follower.cancel)
            assert next(each.text for each in follower if each.text).startswith(f"tick {index}\n")
        assert backend.finish("true").run_phase == Run.COMPLETED
        service.call("Cancel", run)
        for follower in followers:
            assert not any(each.gap for each in follower)

    assert set(causes(service.get(run).status.attempts[0]).values()) == {"STOPPED"}
    backend.assert_nothing_left(run)
