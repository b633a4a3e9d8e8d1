"""Follows one run's points, and opens and closes its events: one for each episode."""

import functools
import re
import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_client.marked_lines import SYSTEM_PREFIX
from mlrun_service.runs.diagnosis import events
from mlrun_service.runs.diagnosis.pace import Began, Ended, Norm, Sampler, SlowdownDetector
from mlrun_service.runs.series.points import Written, np

EVENTS_PER_RUN = 1000

# A loss that is NaN now and then is one episode.
_FINITE_POINTS_TO_RECOVER = 20
_SERIES_CONSIDERED = 64
# A live run gives two samples a second. This bounds the work on a history uploaded at once.
_SAMPLE_BURST = 20_000
_SAMPLES_PER_SECOND = 100

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# `best_loss` starts at infinity, and `loss_scale` is no loss.
_NOT_OF_A_LOSS = {"best", "min", "scale", "weight"}
_NAN, _SLOW = MonitoredEvent.NAN_LOSS, MonitoredEvent.PERFORMANCE_DEGRADATION


class Episode(NamedTuple):
    # Its `name` is only its id.
    event: MonitoredEvent
    # What is needed after a restart to tell when it ends.
    notes: dict[str, Any]


class Episodes:
    def __init__(self, stored: Iterable[Episode]) -> None:
        self.all = {each.event.name: each for each in stored}
        self.unsaved: dict[str, Episode] = {}
        # When a point other than a system sample last arrived.
        self.heard_time = 0.0
        self._open = {
            (each.event.type, each.event.attempt): each
            for each in self.all.values()
            if not each.event.HasField("end_time")
        }
        self._watch: _Attempt | None = None

    def lasting(self, kind: MonitoredEvent.EventType.ValueType, attempt: int) -> Episode | None:
        return self._open.get((kind, attempt))

    def begin(self, event: MonitoredEvent, **notes: Any) -> None:
        episode = self._open[event.type, event.attempt] = Episode(event, notes)
        if len(self.all) < EVENTS_PER_RUN:
            event.name = f"{event.name}-{len(self.all) + 1}"
            self.all[event.name] = self.unsaved[event.name] = episode

    def end(self, episode: Episode, at: float) -> None:
        event = episode.event
        events.end(event, at)
        del self._open[event.type, event.attempt]
        if event.name in self.all:
            self.unsaved[event.name] = episode

    def hear(self, batch: Iterable[Written], now: float) -> None:
        for written in batch:
            if written.name.startswith(SYSTEM_PREFIX) or not len(written.steps):
                continue
            self.heard_time = now
            if not self._watch or written.attempt > self._watch.number:
                self._watch = _Attempt(self, written.attempt or 1)
            self._watch.hear(written)


class _Attempt:
    def __init__(self, episodes: Episodes, number: int) -> None:
        self.number = number
        self._episodes = episodes
        self._finite_count = 0
        self._finite_since = 0.0
        self._counts: Counter[tuple[str, int]] = Counter()
        self._samples_left = float(_SAMPLE_BURST)
        self._refill_time = time.monotonic()
        if slowdown := episodes.lasting(_SLOW, number):
            notes = slowdown.notes
            self._time_by((slowdown.event.series, notes["rank"]), Norm(*notes["norm"]))
        else:
            self._time_by(("", 0))

    def hear(self, written: Written) -> None:
        if _is_loss(written.name):
            self._watch_loss(written)
        key = written.name, written.rank
        if key in self._counts or len(self._counts) < _SERIES_CONSIDERED:
            self._counts[key] += len(written.steps)
        if key != self._timed and self._times_better(key):
            self._time_by(key)
        if key == self._timed:
            self._watch_pace(written)

    def _watch_loss(self, written: Written) -> None:
        episodes, size = self._episodes, len(written.values)
        lasting = episodes.lasting(_NAN, self.number)
        if lasting and (lasting.event.series, lasting.notes["rank"]) != (
            written.name,
            written.rank,
        ):
            return
        finite = np.isfinite(written.values)
        if not lasting and finite.all():
            return
        bad = np.flatnonzero(~finite)
        if not lasting:
            first = bad[0]
            point = int(written.steps[first]), int(written.times_ms[first]), written.values[first]
            episodes.begin(events.nan_loss(self.number, written.name, *point), rank=written.rank)
            lasting = episodes.lasting(_NAN, self.number)
        after = int(bad[-1]) + 1 if len(bad) else 0
        if after:
            self._finite_count = 0
        if after < size and not self._finite_count:
            self._finite_since = int(written.times_ms[after]) / 1000
        self._finite_count += size - after
        if lasting and self._finite_count >= _FINITE_POINTS_TO_RECOVER:
            episodes.end(lasting, self._finite_since)

    def _time_by(self, key: tuple[str, int], slowed_from: Norm | None = None) -> None:
        self._timed = key
        self._sampler = Sampler()
        self._detector = SlowdownDetector(slowed_from)

    def _times_better(self, key: tuple[str, int]) -> bool:
        """`step_time` tells the pace best, and otherwise the series that is logged most often."""
        name = self._timed[0]
        if not name:
            return True
        if _is_step_time(key[0]) != _is_step_time(name):
            better = _is_step_time(key[0])
        else:
            better = self._counts[key] > 4 * self._counts[self._timed]
        return better and not self._episodes.lasting(_SLOW, self.number)

    def _watch_pace(self, written: Written) -> None:
        steps: Any = written.steps
        times: Any = written.times_ms
        values: Any = written.values
        if _is_step_time(written.name):
            samples = self._sampler.of_durations(steps, times, values)
        else:
            samples = self._sampler.of_times(steps, times)
        now = time.monotonic()
        earned = (now - self._refill_time) * _SAMPLES_PER_SECOND
        self._samples_left, self._refill_time = min(self._samples_left + earned, _SAMPLE_BURST), now
        for sample in islice(samples, int(self._samples_left)):
            self._samples_left -= 1
            match self._detector.add(sample):
                case Began() as began:
                    event = events.slowdown(self.number, written.name, began)
                    self._episodes.begin(event, rank=written.rank, norm=list(began.norm))
                case Ended(at) if lasting := self._episodes.lasting(_SLOW, self.number):
                    self._episodes.end(lasting, at.time_ms / 1000)


@functools.lru_cache(maxsize=16_384)
def _is_loss(name: str) -> bool:
    words = {word.lower() for word in _WORDS.findall(name)}
    return bool(words & {"loss", "losses"}) and not words & _NOT_OF_A_LOSS


def _is_step_time(name: str) -> bool:
    return name == "step_time" or name.endswith("/step_time")
