"""The reading of tracebacks, on what Python really prints."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlrun_service.runs.diagnosis.tracebacks import read_ending


def output_of(program):
    command = [sys.executable, "-S", "-c", program]
    return subprocess.run(command, capture_output=True, text=True).stderr


def raising(error):
    return [
        "Traceback (most recent call last):",
        '  File "t.py", line 1, in <module>',
        "    f()",
        error,
    ]


@pytest.mark.parametrize(
    ("program", "error", "chain"),
    [
        ("assert False", "AssertionError", 1),
        ("raise ValueError('\\nfirst\\nsecond')", "ValueError: first", 1),
        ("try: 1 / 0\nexcept: raise KeyError(7)", "KeyError: 7", 2),
        ("try: raise OSError('a\\n\\nb\\n' * 9)\nexcept: {}[1]", "KeyError: 1", 2),
        ("def f(): f()\nf()", "RecursionError: maximum recursion depth exceeded", 1),
        ("x = (", "SyntaxError: '(' was never closed", 1),
        ("raise ExceptionGroup('g', [OSError(1)])", "ExceptionGroup: g (1 sub-exception)", 1),
        ("import atexit; atexit.register(lambda: 1 / 0); {}[2]", "KeyError: 2", 1),
        ("import sys; sys.stderr.write(' 50%|###'); {}[3]", "KeyError: 3", 1),
        (
            "import subprocess, sys; subprocess.run([sys.executable, '-c', '{}[4]'], check=True)",
            "KeyError: 4",
            1,
        ),
    ],
)
def test_the_exception_that_ended_the_program_is_found(program, error, chain):
    traceback = read_ending(output_of(program)).traceback

    assert (traceback.error, len(traceback.chain)) == (error, chain)
    assert len(list(traceback.brief_lines())) < 20


def test_a_stack_dump_is_no_traceback():
    output = output_of("import sys, traceback; traceback.print_stack(); sys.exit('Done: all')")

    assert "File" in output
    assert read_ending(output).traceback is None


@given(st.permutations([0, 1, 2] * 4), st.integers(0, 2))
def test_the_rank_at_fault_is_found_however_the_ranks_interleave(order, culprit):
    ranks = [raising("RuntimeError: Connection closed by peer") for _ in range(3)]
    ranks[culprit] = raising("ValueError: bad batch")
    remaining = [iter(lines) for lines in ranks]
    output = "\n".join(f"[rank{rank}]: {next(remaining[rank])}" for rank in order)

    traceback = read_ending(output).traceback

    assert (traceback.rank, list(traceback.lines())) == (culprit, ranks[culprit])


def test_the_same_error_on_many_ranks_leaves_no_output_after_the_first():
    output = "\n".join(f"[rank{rank}]: {line}" for rank in range(64) for line in raising("OSError"))

    ending = read_ending(output)

    assert (ending.traceback.rank, ending.lines_after_traceback) == (0, 0)


FRAGMENTS = [
    *raising("KeyError: 1"),
    *raising("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
    "  + Exception Group Traceback (most recent call last):",
    "  | ValueError: x",
    "During handling of the above exception, another exception occurred:",
    "Exception ignored in: f",
    "SyntaxError: no",
    "",
]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "", "[rank1]: ", "[default0]:"]),
            st.sampled_from(FRAGMENTS) | st.text(max_size=5),
        )
    )
)
def test_any_jumble_is_read(pieces):
    ending = read_ending("\n".join(map("".join, pieces)))

    if ending.traceback:
        assert ending.traceback.error
        assert list(ending.traceback.brief_lines())
        assert "ChildFailedError" not in ending.traceback.chain[-1].message[0]
