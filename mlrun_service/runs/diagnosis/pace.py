"""Notices when steps become slower and stay so.

Steps are sampled about twice a second of training. A sample is slow if it is well over the median
of the run so far, and a slowdown is a long window in which nearly all are. Counting samples, and
not adding up their time, is what keeps pauses for evaluation or checkpoints out of it.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import median
from typing import NamedTuple

_SAMPLE_SECONDS = 0.5
_LONGEST_STRIDE = 500

_SLOWER_BY = 1.5
_SHARE_TO_BEGIN = 0.8
_SHARE_TO_END = 0.3
_LEAST_BASELINE = 20
_MOST_BASELINE = 256
# The window is a fifth of the run so far, within these bounds.
_LEAST_WINDOW = 40
_MOST_WINDOW = 240


class Sample(NamedTuple):
    step: int
    time_ms: int
    seconds: float  # for one step


class Norm(NamedTuple):
    usual: float
    slow_above: float


class Began(NamedTuple):
    at: Sample
    seconds: float
    norm: Norm


class Ended(NamedTuple):
    at: Sample


class Sampler:
    """Turns one series' batches into samples, at a cost for each sample and not each point."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._time_ms = 0
        self._stride = 0

    def of_durations(
        self, steps: Sequence[int], times_ms: Sequence[int], values: Sequence[float]
    ) -> Iterator[Sample]:
        at = 0
        while at < len(steps):
            if self._step is not None and steps[at] >= self._step:
                at = bisect_left(steps, self._step + self._stride, at)
                if at == len(steps):
                    return
            self._step, self._stride, value = int(steps[at]), 1, float(values[at])
            if 0 < value < math.inf:
                self._stride = math.ceil(min(_SAMPLE_SECONDS / value, _LONGEST_STRIDE))
                yield Sample(self._step, int(times_ms[at]), value)
            at += 1

    def of_times(self, steps: Sequence[int], times_ms: Sequence[int]) -> Iterator[Sample]:
        """Points that arrived together share a time, so samples run from batch to batch."""
        at = 0
        while at < len(steps):
            since_step, since_ms = self._step, self._time_ms
            if since_step is not None and times_ms[at] >= since_ms:
                at = bisect_left(times_ms, since_ms + _SAMPLE_SECONDS * 1000, at)
                if at == len(steps):
                    return
            self._step, self._time_ms = int(steps[at]), int(times_ms[at])
            if since_step is not None and self._step > since_step and self._time_ms > since_ms:
                each = (self._time_ms - since_ms) / 1000 / (self._step - since_step)
                yield Sample(since_step, since_ms, each)
            at += 1


class SlowdownDetector:
    def __init__(self, slowed_from: Norm | None = None) -> None:
        """With `slowed_from`, it carries on a slowdown that was noticed earlier."""
        self._norm = slowed_from or Norm(0.0, math.inf)
        self._is_slowed = slowed_from is not None
        self._recent: deque[Sample] = deque()
        self._slow_count = 0
        self._window = _LEAST_WINDOW
        # Every `_keep_every`th sample that has left the window in good health.
        self._baseline: list[float] = []
        self._keep_every = 1
        self._retired = 0

    def add(self, sample: Sample) -> Began | Ended | None:
        self._recent.append(sample)
        self._slow_count += self._is_slow(sample)
        if len(self._recent) > self._window:
            oldest = self._recent.popleft()
            self._slow_count -= self._is_slow(oldest)
            if not self._is_slowed:
                self._retire(oldest)
        if len(self._recent) < self._window:
            return None
        share = self._slow_count / self._window
        if share > _SHARE_TO_END if self._is_slowed else share < _SHARE_TO_BEGIN:
            return None
        self._is_slowed = not self._is_slowed
        since = self._since_the_change()
        self._recent.clear()
        self._slow_count = 0
        if self._is_slowed:
            return Began(since[0], median(each.seconds for each in since), self._norm)
        return Ended(since[0])

    def _is_slow(self, sample: Sample) -> bool:
        return sample.seconds > self._norm.slow_above

    def _since_the_change(self) -> list[Sample]:
        """The end of the window that agrees best with the new state."""
        recent = list(self._recent)
        votes = (1 if self._is_slow(each) == self._is_slowed else -1 for each in reversed(recent))
        totals = list(accumulate(votes))
        return recent[-totals.index(max(totals)) - 1 :]

    def _retire(self, sample: Sample) -> None:
        self._retired += 1
        if self._retired % self._keep_every:
            return
        self._baseline.append(sample.seconds)
        if len(self._baseline) > _MOST_BASELINE:
            self._baseline = sorted(self._baseline)[::2]
            self._keep_every *= 2
        if len(self._baseline) >= _LEAST_BASELINE and len(self._baseline) % 10 == 0:
            ordered = sorted(self._baseline)
            usual = ordered[len(ordered) // 2]
            # Where slow steps have always been common, more of them are no news.
            self._norm = Norm(usual, max(usual * _SLOWER_BY, ordered[len(ordered) * 4 // 5]))
            self._window = min(max(self._retired // 5, self._window), _MOST_WINDOW)
            self._slow_count = sum(map(self._is_slow, self._recent))
