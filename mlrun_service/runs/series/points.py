"""Points as columns, and the array work on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import numpy as np
else:
    from mlrun_service.runs.series import lazy_numpy as np

__all__ = ["NO_STEP", "Array", "Columns", "Written", "np"]

Array: TypeAlias = "np.ndarray[Any, Any]"

NO_STEP = -(2**63)  # stands for the step after the series' highest


class Written(NamedTuple):
    """New points of one series, in written order."""

    name: str
    rank: int
    attempt: int  # 0 stands for the series' latest
    replica: str
    steps: Array
    values: Array
    times_ms: Array


class Columns(NamedTuple):
    steps: Array
    values: Array
    times_ms: Array
    serials: Array  # of the run's commit that brought each point

    @property
    def size(self) -> int:
        return len(self.steps)

    @staticmethod
    def join(parts: Sequence[Columns]) -> Columns:
        if len(parts) == 1:
            return parts[0]
        return Columns(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def take(self, which: slice | Array) -> Columns:
        return Columns(*(column[which] for column in self))

    def by_step(self) -> Columns:
        """With rising steps, each with the value that was written last."""
        if (self.steps[1:] > self.steps[:-1]).all():
            return self
        order = self.steps.argsort(kind="stable")
        steps = self.steps[order]
        return self.take(order[np.append(steps[1:] != steps[:-1], True)])

    def extremes(self, width: int) -> Columns:
        """The two ends, and of every `width` points the lowest, highest and first non-finite."""
        padding = np.full(-self.size % width, self.values[-1])
        rows = np.concatenate([self.values, padding]).reshape(-1, width)
        finite = np.isfinite(rows)
        if finite.all():
            picks = [rows.argmin(axis=1), rows.argmax(axis=1)]
        else:
            lowest = np.where(finite, rows, np.inf).argmin(axis=1)
            highest = np.where(finite, rows, -np.inf).argmax(axis=1)
            picks = [lowest, highest, np.where(finite.all(axis=1), lowest, finite.argmin(axis=1))]
        starts = np.arange(0, rows.size, width)
        kept = np.concatenate([[0, self.size - 1], *(starts + pick for pick in picks)])
        kept.sort()
        return self.take(kept[np.append(kept[1:] != kept[:-1], True)])

    def thinned(self, most: int) -> Columns:
        if self.size <= most:
            return self
        stretches = (most - 2) // (2 if np.isfinite(self.values).all() else 3)
        return self.extremes(-(-self.size // stretches))
