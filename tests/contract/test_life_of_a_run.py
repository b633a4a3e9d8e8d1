"""How runs start, fail, restart and end, on every backend."""

import uuid

import pytest

from mlrun_api.v1.runs_pb2 import CreateMachineLearningRunRequest
from tests.contract.programs import CONNECT, HANG, causes, outcomes
from tests.support.service import Run


def test_a_run_completes_only_when_every_replica_has(backend):
    """Promise true-state: rank 0's exit does not cut off a rank that is still saving."""
    program = CONNECT + "if rank: peers[0].recv(1); time.sleep(0.5); print('saved')"

    run = backend.finish(backend.python(program), roles={"worker": 2})

    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["SUCCEEDED"])
    assert backend.service.log_lines(run) == ["saved"]
    attempt = run.status.attempts[0]
    assert causes(attempt) == {"worker-0": "EXITED", "worker-1": "EXITED"}
    for replica in attempt.replicas:
        assert replica.HasField("exit_code")
        assert replica.exit_code == 0
        assert replica.host
        assert replica.workload
        assert 0 < replica.start_time.ToNanoseconds() <= replica.end_time.ToNanoseconds()
    backend.assert_nothing_left(run)


def test_a_failure_is_not_retried_by_default(backend):
    run = backend.finish("echo last words >&2; exit 3")

    assert (run.run_phase, outcomes(run)) == (Run.FAILED, ["FAILED"])
    assert run.status.attempts[0].replicas[0].exit_code == 3
    assert "worker-0" in run.error_details
    assert backend.service.log_lines(run) == ["last words"]


def test_when_one_rank_dies_its_blocked_peers_are_stopped_and_all_restart(backend):
    program = """
print("joined")
if os.environ["MLRUN_ATTEMPT"] == "1":
    if rank == 0:
        for peer in peers:
            peer.recv(1)
        peers[0].send(b"!")
    else:
        peers[0].send(b"!")
        peers[0].recv(1) and sys.exit(7)
    time.sleep(600)
"""
    run = backend.finish(backend.python(CONNECT + program), roles={"worker": 2}, retries=1)

    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["FAILED", "SUCCEEDED"])
    first, second = run.status.attempts
    assert first.blamed_replica == "worker-1"
    assert causes(first) == {"worker-0": "STOPPED", "worker-1": "EXITED"}
    assert first.end_time.ToNanoseconds() <= second.launch_time.ToNanoseconds()
    for attempt in (1, 2):
        assert backend.service.log_lines(run, attempt=attempt) == ["joined", "joined"]


def test_retries_run_out_and_checkpoints_last_across_them(backend):
    script = 'cd "$MLRUN_CHECKPOINT_DIR"; echo $MLRUN_ATTEMPT >> seen; echo $(cat seen); exit 1'

    run, other = backend.launch(script, retries=1), backend.finish(script)
    run = backend.service.wait_until_finished(run)

    assert (run.run_phase, outcomes(run)) == (Run.FAILED, ["FAILED", "FAILED"])
    assert backend.service.log_lines(run) == ["1", "1 2"]
    assert backend.service.log_lines(other) == ["1"]


def test_the_chief_completes_the_run_and_its_helpers_are_stopped(backend):
    roles = {"chief": {"replicas": 1, "command": ["true"]}, "ps": 1, "evaluator": 1}

    run = backend.finish(HANG, framework="TENSORFLOW", roles=roles)

    assert run.run_phase == Run.COMPLETED
    expected = {"chief-0": "EXITED", "evaluator-0": "STOPPED", "ps-0": "STOPPED"}
    assert causes(run.status.attempts[0]) == expected
    backend.assert_nothing_left(run)


def test_a_command_that_does_not_exist_fails_the_run_and_is_named(backend):
    run = backend.finish(["no-such-trainer"])

    assert run.run_phase == Run.FAILED
    assert causes(run.status.attempts[0]) == {"worker-0": "NOT_STARTED"}
    assert "no-such-trainer" in run.error_details
    backend.assert_nothing_left(run)


def test_cancel_gives_a_trainer_time_to_save(backend):
    script = "trap 'sleep 0.3; echo saved; exit 0' TERM; echo ready; sleep 600 & wait"
    run = backend.launch(script, stop_grace={"seconds": 60})
    backend.wait_for_lines(run, "ready")

    backend.service.call("Cancel", run)

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.CANCELLED, ["CANCELLED"])
    assert causes(run.status.attempts[0]) == {"worker-0": "STOPPED"}
    assert backend.service.log_lines(run) == ["ready", "saved"]


def test_cancel_kills_what_ignores_sigterm_once_the_grace_is_over(backend):
    """Promise no-orphans: not even a child that left its session and its parent remains."""
    program = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"ignored\\n"))
if not os.fork():
    os.setsid()
    os.fork() and os._exit(0)
    print("ready")
time.sleep(600)
"""
    run = backend.launch(backend.python(program), stop_grace={"seconds": 2})
    backend.wait_for_lines(run, "ready")

    cancelled = backend.service.call("Cancel", run)

    assert cancelled.run_phase == Run.CANCELLING
    run = backend.service.wait_until_finished(run)
    assert run.run_phase == Run.CANCELLED
    assert "ignored" in backend.service.log_lines(run)
    assert run.end_time.ToMilliseconds() - cancelled.update_time.ToMilliseconds() >= 1900
    backend.assert_nothing_left(run)


def test_deleting_a_live_run_by_force_leaves_nothing(backend):
    """Promise no-orphans."""
    run = backend.launch(HANG, roles={"worker": 2})
    backend.wait_for_lines(run, "ready", 2)
    assert backend.harness.leftovers(run)

    backend.service.call("Delete", run, force=True)

    assert backend.service.wait_until_finished(run).run_phase == Run.CANCELLED
    backend.assert_nothing_left(run)


def test_a_create_that_is_sent_twice_launches_once(backend):
    """Promise launch-once."""
    script = 'cd "$MLRUN_CHECKPOINT_DIR"; echo launch >> launches; cat launches'
    request = CreateMachineLearningRunRequest(
        machine_learning_run=backend.describe(script), request_id=uuid.uuid4().hex
    )
    create = backend.service.runs.CreateMachineLearningRun

    first, second = create(request), create(request)
    run = backend.service.wait_until_finished(first)

    assert first.uid == second.uid == create(request).uid
    assert outcomes(backend.service.get(run)) == ["SUCCEEDED"]
    assert backend.service.log_lines(run) == ["launch"]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        pytest.param({"timeout": {"seconds": 1}, "retries": 2}, "TIMED_OUT", id="timeout"),
        pytest.param({"stall_timeout": {"seconds": 1}}, "STALLED", id="stall"),
    ],
)
def test_a_time_limit_ends_a_run_that_hangs(backend, limits, expected):
    run = backend.finish(HANG, **limits)

    assert (run.run_phase, outcomes(run)) == (Run.FAILED, [expected])
    assert run.status.reason == expected
    backend.assert_nothing_left(run)


def test_a_suspended_run_holds_nothing_and_resumes_from_its_checkpoint(backend):
    script = f"""
        cd "$MLRUN_CHECKPOINT_DIR"; cat state 2> /dev/null && exit
        echo epoch 7 > state; {HANG}"""
    run = backend.launch(script)
    backend.wait_for_lines(run, "ready")

    assert backend.service.call("Suspend", run).run_phase == Run.SUSPENDED
    backend.service.wait_until(run, lambda now: now.status.attempts[0].HasField("end_time"))
    backend.assert_nothing_left(run)
    backend.service.call("Resume", run)

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["SUSPENDED", "SUCCEEDED"])
    assert backend.service.log_lines(run) == ["ready", "epoch 7"]


def test_a_changed_spec_starts_a_new_attempt_and_a_label_does_not(backend):
    run = backend.launch(
        f'[ "$FIXED" ] && echo "$FIXED $KEY" && exit; {HANG}', secrets={"KEY": "k"}
    )
    backend.wait_for_lines(run, "ready")

    labelled = backend.service.get(run)
    labelled.labels["team"], labelled.etag = "vision", ""
    assert outcomes(backend.service.update(labelled)) == ["OUTCOME_UNSPECIFIED"]
    labelled.spec.env["FIXED"] = "fixed"
    labelled.spec.roles["worker"].replicas = 2
    backend.service.update(labelled, "spec")

    run = backend.service.wait_until_finished(run)
    assert (run.run_phase, outcomes(run)) == (Run.COMPLETED, ["SUPERSEDED", "SUCCEEDED"])
    assert [dict(each.spec.env) for each in run.status.attempts] == [{}, {"FIXED": "fixed"}]
    assert backend.service.log_lines(run) == ["ready", "fixed k", "fixed k"]
    backend.assert_nothing_left(run)
