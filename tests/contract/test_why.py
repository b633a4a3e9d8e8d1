"""Real failures, induced on each backend, and the cause that `why` names for them."""

import pytest

from tests.contract.programs import HANG
from tests.support.explanations import Explanation, why

SECOND = {"seconds": 1}

# A Python program, its cause and finding, and what the text must name.
PYTHON_FAILURES = {
    "exception": ("def f(): 1 / 0\nf()", "EXIT_CODE", "", "ZeroDivisionError: division by zero"),
    "missing-module": ("import no_such", "EXIT_CODE", "MISSING_MODULE", "provides no_such"),
    "missing-file": ("open('gone.csv')", "EXIT_CODE", "FILE_NOT_FOUND", "'gone.csv' exists"),
    "missing-variable": ("import os; os.environ['NO']", "EXIT_CODE", "MISSING_VARIABLE", "--env"),
    "syntax": ("def f(:\n  pass", "EXIT_CODE", "SYNTAX_ERROR", "def f(:"),
    "allocation": ("bytearray(1 << 60)", "EXIT_CODE", "ALLOCATION_FAILED", "MemoryError"),
    "disk-full": (
        "open('/dev/full', 'wb', 0).write(b'x')",
        "EXIT_CODE",
        "DISK_FULL",
        "Free some disk space",
    ),
    "arguments": (
        "import argparse; argparse.ArgumentParser().parse_args(['--lr'])",
        "EXIT_CODE",
        "BAD_ARGUMENTS",
        "unrecognized arguments: --lr",
    ),
    "port-in-use": (
        "import socket; s = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_server(s.getsockname())",
        "EXIT_CODE",
        "PORT_IN_USE",
        "MASTER_PORT",
    ),
    "segfault": ("import ctypes; ctypes.string_at(0)", "SIGNAL", "", "PYTHONFAULTHANDLER"),
    "killed": ("import os; os.kill(os.getpid(), 9)", "SIGNAL", "", "did not send SIGKILL"),
    "exit-code": ("print('bad shard 7'); exit(3)", "EXIT_CODE", "", "bad shard 7"),
}
OTHER_FAILURES = {
    "no-command": (["no-such-program"], {}, "COULD_NOT_START", "COMMAND_NOT_FOUND", "no-such-pro"),
    "shell": ("no-such-program", {}, "EXIT_CODE", "COMMAND_NOT_FOUND", "Install no-such-program"),
    "timeout": (HANG, {"timeout": {"seconds": 2}}, "TIMEOUT", "", "--timeout"),
    "stall": (HANG, {"stall_timeout": {"seconds": 2}}, "STALL", "", "--stall-timeout"),
}


@pytest.fixture(scope="module")
def launched(backend):
    """All at once, since most of the time is waiting."""
    runs = {kind: backend.launch(case[0], **case[1]) for kind, case in OTHER_FAILURES.items()}
    return runs | {
        kind: backend.launch(backend.python(case[0])) for kind, case in PYTHON_FAILURES.items()
    }


def test_each_kind_of_failure_is_named(backend, launched, subtests):
    for kind, (*_, cause, finding, named) in (PYTHON_FAILURES | OTHER_FAILURES).items():
        with subtests.test(kind):
            run = backend.service.wait_until_finished(launched[kind], timeout=170)

            explanation = why(backend.service, run)

            assert Explanation.Cause.Name(explanation.cause) == cause
            assert explanation.finding == finding
            assert named in explanation.text
            assert explanation.suggestions


def test_the_first_replica_to_fail_is_quoted_with_its_chained_traceback(backend):
    program = """
import os, time
if os.environ["MLRUN_INDEX"] != "1":
    print("all is well"); time.sleep(600)
try:
    {}["lr"]
except KeyError as error:
    raise ValueError("bad config") from error
"""
    run = backend.finish(backend.python(program), roles={"worker": 3})

    explanation = why(backend.service, run)

    assert (explanation.replica, explanation.exit_code) == ("worker-1", 1)
    assert explanation.error == "ValueError: bad config"
    assert "KeyError: 'lr'" in explanation.text
    assert explanation.traceback.count("Traceback (most recent call last):") == 2
    assert "all is well" not in explanation.text


def test_each_earlier_attempt_says_what_it_died_of(backend):
    program = """
import os
attempt = int(os.environ["MLRUN_ATTEMPT"])
if attempt == 1: raise OSError("flaky disk")
os.abort()
"""
    run = backend.finish(backend.python(program), retries=1)

    explanation = why(backend.service, run)

    assert (explanation.attempt, explanation.cause) == (2, Explanation.SIGNAL)
    assert "SIGABRT" in explanation.summary
    assert "No retries are left" in explanation.summary
    [first] = explanation.earlier_attempts
    assert (first.number, first.cause) == (1, Explanation.EXIT_CODE)
    assert "1: worker-0 exited with code 1. OSError: flaky disk" in explanation.text
