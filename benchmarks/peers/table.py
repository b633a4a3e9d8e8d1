"""Judges measurements against their targets, and prints them."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.peers.rounds import Round, p99
from benchmarks.report import row as print_line


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{_number(seconds * 1e6)} µs"
    return f"{_number(seconds * 1e3)} ms"


class Unit(NamedTuple):
    show: Callable[[float], str]
    more_is_better: bool = False


RATE = Unit(lambda value: f"{_number(value)}/s", more_is_better=True)
SECONDS = Unit(_duration)
BYTES = Unit(lambda value: f"{_number(value)} B")
MEMORY = Unit(lambda value: f"{_number(value / 2**20)} MiB")


def _median(rounds: list[Round]) -> float:
    return statistics.median(each.value for each in rounds)


@dataclass(frozen=True)
class Versus:
    """Ours must be `target` times as good as the peer: that much faster, or smaller."""

    work: str
    unit: Unit
    ours: list[Round]
    peer: str
    theirs: list[Round]
    target: float

    def sides(self) -> dict[str, list[Round]]:
        return {"ours": self.ours, self.peer: self.theirs}

    def verdict(self) -> tuple[str, str, str, bool]:
        ours, theirs = _median(self.ours), _median(self.theirs)
        ratio = ours / theirs if self.unit.more_is_better else theirs / ours
        peer = f"{self.peer}: {self.unit.show(theirs)}"
        return peer, f"{_number(ratio)} x", f"{self.target:g} x", ratio >= self.target


@dataclass(frozen=True)
class Alone:
    """Work that has no peer. Ours must be on the better side of `target`."""

    work: str
    unit: Unit
    ours: list[Round]
    target: float

    def sides(self) -> dict[str, list[Round]]:
        return {"ours": self.ours}

    def verdict(self) -> tuple[str, str, str, bool]:
        ours, target = _median(self.ours), self.unit.show(self.target)
        if self.unit.more_is_better:
            return "none", "", target, ours >= self.target
        return "none", "", f"under {target}", ours < self.target


Row = Versus | Alone


def _details(unit: Unit, rounds: list[Round]) -> str:
    values = [each.value for each in rounds]
    parts = [unit.show(_median(rounds))]
    if len(rounds) > 1:
        parts[0] += f" ({unit.show(min(values))} to {unit.show(max(values))})"
    if latencies := [latency for each in rounds for latency in each.latencies]:
        parts.append(f"p99 {_duration(p99(latencies))}")
    for label in rounds[0].cpu:
        # The mean, because the kernel counts CPU in ticks that may be longer than a round.
        parts.append(f"{label} {_duration(statistics.mean(each.cpu[label] for each in rounds))}")
    return ", ".join(parts)


def print_details(rows: list[Row]) -> None:
    """The median, lowest and highest round of each side, with its p99 and CPU."""
    lines = {
        f"{row.work}: {side}": _details(row.unit, rounds)
        for row in rows
        for side, rounds in row.sides().items()
    }
    for label, details in lines.items():
        print_line(label, details)


def print_table(rows: list[Row]) -> None:
    print("| Work | Ours | Peer | Ratio | Target | Result |\n|---|---|---|---|---|---|")
    for row in rows:
        *cells, met = row.verdict()
        ours = row.unit.show(_median(row.ours))
        print("|", " | ".join([row.work, ours, *cells, "met" if met else "missed"]), "|")
