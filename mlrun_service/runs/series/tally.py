"""Statistics of a stretch of a curve, which can be joined without its points."""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

from mlrun_service.runs.series.points import Columns, np

_PACKED = struct.Struct("<qqdqqddd")
# A power of two costs no precision, and keeps a sum of huge values finite.
_SCALE = 2.0**-40


class Tally(NamedTuple):
    first_step: int
    last_step: int
    last: float
    # The rest leave out the last point, so that writing its step again needs no recount.
    points: int
    finite: int
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, points: Columns) -> Self:
        """`points` are by step."""
        earlier = points.values[:-1]
        finite = earlier[np.isfinite(earlier)]
        return cls(
            int(points.steps[0]),
            int(points.steps[-1]),
            float(points.values[-1]),
            len(earlier),
            len(finite),
            float((finite * _SCALE).sum()),
            float(finite.min(initial=math.inf)),
            float(finite.max(initial=-math.inf)),
        )

    @classmethod
    def of_few(cls, steps: Sequence[int], values: Sequence[float]) -> Self:
        """For points in any order, when they are so few that numpy's overhead would dominate."""
        by_step = dict(zip(steps, values, strict=True))
        first_step, last_step = min(by_step), max(by_step)
        last = by_step.pop(last_step)
        finite = list(filter(math.isfinite, by_step.values()))
        total = sum([value * _SCALE for value in finite])
        low, high = (min(finite), max(finite)) if finite else (math.inf, -math.inf)
        return cls(first_step, last_step, last, len(by_step), len(finite), total, low, high)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls._make(_PACKED.unpack(data))

    def pack(self) -> bytes:
        return _PACKED.pack(*self)

    def then(self, later: "Tally") -> "Tally":
        """Join a stretch that starts at this one's last step or after it."""
        points, finite, total, low, high = (
            self[3:] if later.first_step == self.last_step else self._with_last()
        )
        return Tally(
            self.first_step,
            later.last_step,
            later.last,
            points + later.points,
            finite + later.finite,
            total + later.total,
            min(low, later.low),
            max(high, later.high),
        )

    def statistics(self) -> tuple[float, float, float, int]:
        """The min, max and mean of the finite values, and the count of all."""
        points, finite, total, low, high = self._with_last()
        if not finite:
            return math.nan, math.nan, math.nan, points
        # Rounding must not put the mean outside the values.
        return low, high, min(max(total / finite / _SCALE, low), high), points

    def _with_last(self) -> tuple[int, int, float, float, float]:
        _, _, last, points, finite, total, low, high = self
        if not math.isfinite(last):
            return points + 1, finite, total, low, high
        return points + 1, finite + 1, total + last * _SCALE, min(low, last), max(high, last)
