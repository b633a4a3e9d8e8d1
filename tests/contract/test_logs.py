"""What followers and later readers see of a run's output, on every backend."""

import itertools

from tests.contract.programs import HANG
from tests.support.service import Run


def lines_of(messages):
    return "".join(each.text for each in messages if not each.partial).splitlines()


def test_a_follower_that_keeps_dropping_gets_every_line_once(backend):
    """Promise whole-logs: each replica's lines arrive once and in order across reconnects."""
    program = "import time\nfor n in range(300): print(n); time.sleep(0.003)"
    run = backend.launch(backend.python(program), roles={"worker": 2})

    messages = []
    while True:
        cursor = messages[-1].cursor if messages else ""
        stream = backend.service.stream_logs(run, follow=True, cursor=cursor)
        batch = list(itertools.islice((each for each in stream if not each.notice), 2))
        stream.cancel()
        if not batch:
            break
        messages += batch

    for replica in ("worker-0", "worker-1"):
        own = [each for each in messages if each.replica == replica]
        assert lines_of(own) == [str(n) for n in range(300)]


def test_a_follower_waits_while_nothing_runs_and_is_told_why(backend):
    run = backend.launch(f"[ $MLRUN_ATTEMPT = 2 ] && echo started && exit; {HANG}")
    backend.wait_for_lines(run, "ready")
    backend.service.call("Suspend", run)
    backend.service.wait_until(run, lambda now: now.status.attempts[0].HasField("end_time"))

    stream = backend.service.stream_logs(run, follow=True, tail=0)
    notice = next(stream).notice
    backend.service.call("Resume", run)

    assert "suspended" in notice.lower()
    assert lines_of(stream) == ["started"]


def test_logs_outlive_the_replicas(backend):
    run = backend.finish("echo out; echo err >&2; printf 'no newline'")
    backend.assert_nothing_left(run)

    # A container's two streams are separate pipes, so their order is not promised.
    assert sorted(backend.service.log_lines(run)) == ["err", "no newline", "out"]


def test_odd_output_loses_nothing_after_it(backend):
    """Promise whole-logs."""
    program = r"""
import sys
out = sys.stdout.buffer
out.write(b"bad \xff byte\n\x1b[31mred\x1b[0m\n")
out.write("✓".encode() * 1_000_000 + b"\nafter\n")
"""
    run = backend.finish(backend.python(program))

    bad, red, *folded, after = backend.service.log_lines(run)
    assert (bad, red, after) == (r"bad \xff byte", "\x1b[31mred\x1b[0m", "after")
    assert "".join(folded) == "✓" * 1_000_000


def test_followers_see_a_progress_bar_move_and_the_archive_keeps_its_last_state(backend):
    program = r"""
import itertools, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (os.write(1, b"\rstopped!!!!\n"), os._exit(0)))
for n in itertools.count():
    # Container runtimes hold back an unfinished line until it fills 16 KiB.
    os.write(1, f"\rstep {n:6}".encode() * 300)
    time.sleep(0.05)
"""
    run = backend.launch(backend.python(program), stop_grace={"seconds": 30})
    stream = backend.service.stream_logs(run, follow=True)

    states = set()
    while len(states) < 2:
        if (message := next(stream)).partial:
            states.add(message.text)
    backend.service.call("Cancel", run)

    assert all(len(state) <= len("step 123456\r") for state in states)
    assert lines_of(stream) == backend.service.log_lines(run) == ["stopped!!!!"]


def test_a_flood_is_whole_or_has_gaps_and_a_stalled_viewer_slows_nobody(backend):
    """Promise whole-logs: 40 MB outgrows a pod's log file, and what gRPC will buffer."""
    count = 400_000
    program = f"""
import sys
for start in range(0, {count}, 1000):
    sys.stdout.write("".join(f"{{n:099}}\\n" for n in range(start, start + 1000)))
"""
    run = backend.launch(backend.python(program))
    stalled = backend.service.stream_logs(run, follow=True)
    next(each for each in stalled if each.text)

    expected, after_gap = 0, False
    for message in backend.service.stream_logs(run, follow=True):
        after_gap |= bool(message.gap)
        for line in lines_of([message]):
            if after_gap and len(line) != 99:
                continue
            assert int(line) == expected or (after_gap and int(line) > expected)
            expected, after_gap = int(line) + 1, False

    assert expected == count
    assert backend.service.get(run).run_phase == Run.COMPLETED
    stalled.cancel()
