"""One measurement, and how measurements are repeated."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import psutil

ROUNDS = 5


@dataclass(frozen=True)
class Round:
    value: float
    # The seconds that each call took, where there are enough calls for a 99th percentile.
    latencies: Sequence[float] = ()
    # CPU seconds, under labels that say whose and for what.
    cpu: dict[str, float] = field(default_factory=dict)


def in_turns(*sides: Callable, rounds: int = ROUNDS) -> list[list]:
    """Each side's results after a warm-up. Taking turns spreads any other load over all alike."""
    _warm_up, *turns = [[side() for side in sides] for _ in range(1 + rounds)]
    return [list(results) for results in zip(*turns, strict=True)]


def cpu_meter(pid: int) -> Callable[[], float]:
    """Returns a function for the CPU seconds that the process has used since now."""
    process = psutil.Process(pid)
    before = sum(process.cpu_times()[:2])
    return lambda: sum(process.cpu_times()[:2]) - before


def p99(latencies: Sequence[float]) -> float:
    return statistics.quantiles(latencies, n=100, method="inclusive")[-1]
