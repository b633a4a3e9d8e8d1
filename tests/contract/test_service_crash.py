"""The service is killed, and the runs neither notice nor lose anything, on every backend."""

import time

from tests.contract.programs import HANG, causes, outcomes
from tests.support.service import Run

COUNT_UNTIL_STOPPED = """
import itertools, os, signal, time
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
with open(os.environ["MLRUN_CHECKPOINT_DIR"] + "/" + os.environ["MLRUN_INDEX"], "a+") as launches:
    launches.write("x")
    launches.flush()
    for n in itertools.takewhile(lambda _: not stopping, itertools.count()):
        print("line", n)
        time.sleep(0.005)
    launches.seek(0)
    print("printed", n + 1, "launches", len(launches.read()))
"""


def test_training_goes_on_and_its_log_is_whole(backend):
    """Promises whole-logs and launch-once."""
    service = backend.service
    command = backend.python(COUNT_UNTIL_STOPPED)
    run = backend.launch(command, roles={"worker": 2}, stop_grace={"seconds": 60})
    for replica in ("worker-0", "worker-1"):
        backend.wait_for_lines(run, "line", replica=replica)
    before = service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)
    seen = list(service.stream_logs(run))

    service.kill()
    service.start()
    backend.wait_for_lines(run, "line", len(service.log_lines(run)) + 20)
    assert service.get(run).status.attempts == before.status.attempts
    service.call("Cancel", run)
    seen += service.stream_logs(run, follow=True, cursor=seen[-1].cursor)

    for replica in ("worker-0", "worker-1"):
        text = "".join(each.text for each in seen if each.replica == replica and not each.partial)
        *lines, last = text.splitlines()
        assert lines == [f"line {n}" for n in range(len(lines))]
        assert last == f"printed {len(lines)} launches 1"
    backend.assert_nothing_left(run)


def test_runs_that_end_while_the_service_is_away_get_the_phase_they_earned(backend):
    """Promises true-state and whole-logs."""
    service = backend.service
    runs = [backend.launch(f"echo ready; sleep 2; echo done; exit {code}") for code in (0, 5)]
    for run in runs:
        backend.wait_for_lines(run, "ready")

    service.kill()
    # No condition shows, on every backend, that they have ended.
    time.sleep(2.5)
    service.start()

    good, bad = map(service.wait_until_finished, runs)
    assert (good.run_phase, bad.run_phase) == (Run.COMPLETED, Run.FAILED)
    assert bad.status.attempts[0].replicas[0].exit_code == 5
    for run in runs:
        assert service.log_lines(run) == ["ready", "done"]
        backend.assert_nothing_left(run)


def test_creates_and_cancels_that_were_acknowledged_just_before_a_crash_happen_once(backend):
    """Promises durable and launch-once: the kill lands somewhere within their launches."""
    service = backend.service
    cancelled = backend.launch(HANG)
    backend.wait_for_lines(cancelled, "ready")
    script = 'cd "$MLRUN_CHECKPOINT_DIR"; echo launch >> launches; cat launches'
    runs = []
    for _ in range(4):
        runs.append(backend.launch(script))
        time.sleep(0.02)
    service.call("Cancel", cancelled)

    service.kill()
    service.start()

    for run in runs:
        assert outcomes(service.wait_until_finished(run)) == ["SUCCEEDED"]
        assert service.log_lines(run) == ["launch"]
    cancelled = service.wait_until_finished(cancelled)
    assert cancelled.run_phase == Run.CANCELLED
    assert causes(cancelled.status.attempts[0]) == {"worker-0": "STOPPED"}
    for run in (*runs, cancelled):
        backend.assert_nothing_left(run)
