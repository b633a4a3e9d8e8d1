"""`why` in every phase, through the SDK and the CLI."""

import json
import os
import signal

import psutil
import pytest

from mlrun_client import AsyncClient, errors
from tests.support.explanations import Explanation, why
from tests.support.service import Run
from tests.support.waiting import wait_for


def python(source):
    return ["python", "-c", source]


def running(client, command="sleep 600", **fields):
    run = client.create(command=command, stop_grace="1s", **fields)
    return client.wait(run, until=lambda now: now.run_phase == Run.ACTIVE)


def test_run_wait_and_why_print_the_text_of_the_api(client, ctl):
    ran = ctl("run", "--name", "broken", "--", *python("import no_such"), code=1)

    text = client.explain("broken").text
    assert "Run broken failed" in text
    assert text in ran.stderr
    assert text in ctl("wait", "broken", code=1).stderr
    assert ctl("why", "broken").stdout == text + "\n"
    as_json = json.loads(ctl("why", "broken", "--json").stdout)
    assert (as_json["cause"], as_json["finding"]) == ("EXIT_CODE", "MISSING_MODULE")
    assert "no run 'absent'" in ctl("why", "absent", code=1).stderr


def test_a_replica_over_its_memory_limit(client, service):
    hoard = "import time; hoard = b'x' * (200 << 20); time.sleep(600)"
    run = client.wait(client.create(command=python(hoard), resources={"memory": "64Mi"}))

    explanation = why(service, run)

    assert explanation.cause == Explanation.OUT_OF_MEMORY
    assert "64Mi" in explanation.summary
    assert "--resources memory=" in explanation.suggestions[0]


def test_a_run_whose_supervisor_was_killed(client, service):
    run = running(client)

    replica = psutil.Process(int(run.status.attempts[0].replicas[0].workload))
    os.kill(replica.ppid(), signal.SIGKILL)

    assert why(service, client.wait(run)).cause == Explanation.LOST


def test_the_peer_that_raised_is_named_though_its_victim_exited_first(client, service):
    program = """
import atexit, os, socket, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    peer, _ = socket.create_server(address).accept()
    atexit.register(time.sleep, 600)
    atexit.register(peer.close)
    raise ValueError("corrupt batch")
while (link := socket.socket()).connect_ex(address):
    time.sleep(0.05)
while True:
    link.send(b"gradients")
"""
    fields = {"framework": "pytorch", "roles": {"worker": 2}, "stop_grace": "1s"}
    run = client.wait(client.create(command=python(program), **fields))

    explanation = why(service, run)

    assert run.status.attempts[0].blamed_replica == "worker-1"
    assert (explanation.replica, explanation.error) == ("worker-0", "ValueError: corrupt batch")


def test_a_traceback_that_was_survived_is_not_called_the_cause(client, service):
    program = """
import traceback
try:
    import optional_speedup
except ImportError:
    traceback.print_exc()
for step in range(20):
    print("step", step)
exit(3)
"""
    explanation = why(service, client.wait(client.create(command=python(program))))

    assert (explanation.error, explanation.finding, explanation.exit_code) == ("", "", 3)
    assert "An earlier traceback" in explanation.text
    assert explanation.last_output.endswith("step 19")


def test_a_long_log_a_deep_stack_a_secret_and_terminal_codes_fit_one_safe_screen(client, service):
    program = """
import os
print("noise\\n" * 1_000_000, "y" * 600_000)
def even(n): return odd(n)
def odd(n):
    if n > 200: raise ValueError("\\x1b]0;title\\x07" + os.environ["KEY"] + "z" * 5000)
    return even(n + 1)
even(0)
"""
    run = client.wait(client.create(command=python(program), secrets={"KEY": "hunter2hunter2"}))

    explanation = why(service, run)

    assert explanation.error.startswith("ValueError")
    assert len(explanation.text) < 3000
    assert "\x1b" not in explanation.text
    assert "hunter2" not in str(explanation)


def test_waiting_running_suspended_cancelled_and_completed_runs(client, service):
    fields = {"run_set": "line", "run_set_parallelism": 1}
    first = running(client, **fields)
    second = client.create(command="true", **fields)
    client.wait(second, until=lambda now: now.status.reason)

    queued = why(service, second)
    assert queued.waiting_for == "QUEUED"
    assert "runs 1 at a time" in queued.summary
    assert "sweep show line" in queued.text
    assert "Nothing is known to be wrong" in why(service, first).text

    client.suspend(first)
    assert "mlrunctl resume" in why(service, first).suggestions[0]
    client.cancel(first)
    for run, told in ((first, "was cancelled"), (second, "completed after")):
        explanation = why(service, client.wait(run))
        assert told in explanation.summary
        assert (explanation.cause, list(explanation.suggestions)) == (0, [])


def test_between_attempts_the_last_failure_is_explained(client, service):
    run = client.create(command=python("raise KeyError('lr')"), retries=50)

    explanation = wait_for(lambda: (now := why(service, run)).waiting_for == "BACKOFF" and now)

    assert explanation.error == "KeyError: 'lr'"
    assert "starts again by itself" in explanation.text
    client.cancel(run)


async def test_a_tracked_runs_traceback_comes_from_its_log(client):
    async with AsyncClient() as aio:
        run = await aio.create()
        log = (
            'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
            "    loss.backward()\ntorch.OutOfMemoryError: CUDA out of memory. Tried 2 GiB\n"
        )
        await aio.append_logs(run, log)
        await aio.update(Run(name=run.name, run_phase=Run.FAILED))

        explanation = await aio.explain(run)

        assert explanation.cause == Explanation.REPORTED
        assert explanation.finding == "CUDA_OUT_OF_MEMORY"
        assert "loss.backward()" in explanation.text
        with pytest.raises(errors.NotFound):
            await aio.explain("absent")


def test_a_tracked_run_that_fell_silent(client, service):
    run = client.create(heartbeat_timeout="0.1s")

    explanation = why(service, client.wait(run))

    assert explanation.cause == Explanation.LOST
    assert "no heartbeat" in explanation.summary
