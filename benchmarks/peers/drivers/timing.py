"""The timed loops, which are the same for every side."""

import itertools
import time
from collections.abc import Callable, Iterable

# Lets a tracker finish starting, as it would while a job loads its data.
_SETTLE_SECONDS = 0.5


def timed(work: Callable):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def steps_of(curves: dict[str, list[float]]) -> list[dict[str, float]]:
    return [dict(zip(curves, step, strict=True)) for step in zip(*curves.values(), strict=True)]


def time_writes(write: Callable, pieces: Iterable[tuple], make_readable: Callable = lambda: None):
    """Call `write(values, step)` for each piece. Returns the seconds for all, and for each call."""
    clock = time.perf_counter
    marks = [clock()]
    for step, values in pieces:
        write(values, step)
        marks.append(clock())
    make_readable()
    return clock() - marks[0], [end - start for start, end in itertools.pairwise(marks)]


def time_logging(run, curves: dict[str, list[float]], value_at: Callable[[str, int], float]):
    """Log each step and finish the run. It ends when `value_at` has read the last point back."""
    steps, name = steps_of(curves), list(curves)[-1]

    def make_readable() -> None:
        run.finish()
        assert value_at(name, len(steps) - 1) == curves[name][-1]

    time.sleep(_SETTLE_SECONDS)
    return time_writes(run.log, enumerate(steps), make_readable)


def time_launch(start: Callable, follow: Callable, succeeded: Callable) -> tuple[float, float]:
    """The seconds to a job's only line, and until its log has ended and its outcome is known."""
    began = time.perf_counter()
    job = start()
    ((first_line, text),) = [(time.perf_counter() - began, text) for text in follow(job)]
    assert succeeded(job)
    assert text == "hello\n"
    return first_line, time.perf_counter() - began
