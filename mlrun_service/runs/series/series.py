"""A series' own record, and how new points extend it."""

import struct
from dataclasses import dataclass
from itertools import repeat

from mlrun_api.v1.runs_pb2 import SeriesSummary
from mlrun_service.runs.series.blocks import FULL, Block
from mlrun_service.runs.series.points import NO_STEP, Array, Columns, Written, np
from mlrun_service.runs.series.tally import Tally

_TAIL_POINT = struct.Struct("<qdqq")
TAIL_POINTS = 32
_LARGEST_BLOCK = 1 << 16


@dataclass(slots=True)
class Series:
    name: str
    rank: int
    number: int  # within the run
    replica: str = ""
    attempt: int = 1  # the latest
    serial: int = 0  # of the run's last commit that added to it
    sealed: int = 0  # the points in blocks
    loose: int = 0  # small blocks since the last merge
    tally: bytes = b""  # of the whole curve; empty while that needs a recount
    # The newest points, as they are. A trickle then costs no row of its own.
    tail: bytes = b""

    def append(self, new: Written, serial: int, blocks: list[Block]) -> Written:
        """Take in points, adding to `blocks` what is sealed. Returns them with blanks filled in."""
        attempt = new.attempt or self.attempt
        is_first = not (self.sealed or self.tail)
        before = Tally.unpack(self.tally) if self.tally else None
        if attempt != self.attempt:
            self._seal([], self.attempt, blocks)
        is_latest = attempt >= self.attempt
        self.attempt, self.serial = max(attempt, self.attempt), serial
        self.replica = new.replica or self.replica
        steps = new.steps
        if is_latest and len(self.tail) // _TAIL_POINT.size + len(steps) < TAIL_POINTS:
            few_steps, values = steps.tolist(), new.values.tolist()
            if NO_STEP in few_steps:
                steps = _numbered(steps, before)
                few_steps = steps.tolist()
            times_ms = new.times_ms.tolist()
            self.tail += b"".join(
                map(_TAIL_POINT.pack, few_steps, values, times_ms, repeat(serial))
            )
            added = Tally.of_few(few_steps, values)
        else:
            steps = _numbered(steps, before)
            points = Columns(steps, new.values, new.times_ms, np.full(len(steps), serial))
            self._seal([points], attempt, blocks)
            added = Tally.of(points.by_step())
        if is_first:
            self.tally = added.pack()
        elif before and is_latest and added.first_step >= before.last_step:
            self.tally = before.then(added).pack()
        else:
            self.tally = b""
        return Written(new.name, new.rank, attempt, new.replica, steps, new.values, new.times_ms)

    def tail_points(self) -> Columns:
        numbers = np.frombuffer(self.tail, "<i8")
        return Columns(numbers[0::4], numbers[1::4].view("<f8"), numbers[2::4], numbers[3::4])

    def summarize(self, summary: SeriesSummary) -> None:
        tally = Tally.unpack(self.tally)
        summary.last, summary.last_step = tally.last, tally.last_step
        summary.min, summary.max, summary.mean, summary.count = tally.statistics()

    def _seal(self, more: list[Columns], attempt: int, blocks: list[Block]) -> None:
        if not (parts := [self.tail_points(), *more] if self.tail else more):
            return
        points, self.tail = Columns.join(parts), b""
        each = -(-points.size // -(-points.size // _LARGEST_BLOCK))
        for start in range(0, points.size, each):
            some = points.take(slice(start, start + each))
            blocks.append(Block.of(self.number, self.sealed, attempt, some))
            self.sealed += some.size
            self.loose = self.loose + 1 if some.size < FULL else 0


def _numbered(steps: Array, before: Tally | None) -> Array:
    highest = before.last_step if before else NO_STEP
    missing = steps == NO_STEP
    if not missing.any():
        return steps
    if missing.all():
        return np.arange(len(steps)) + (highest + 1 if before else 0)
    numbered = []
    for given in steps.tolist():
        step = given if given != NO_STEP else 0 if highest == NO_STEP else highest + 1
        highest = max(highest, step)
        numbered.append(step)
    return np.array(numbered, "i8")
