"""What callers may ask of MetricService."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from mlrun_api.v1.metrics_pb2 import PackedPoints, SeriesSelector, WriteMetricsRequest
from mlrun_client.marked_lines import (
    LARGEST_STEP,
    NAME_CHARS,
    POINTS_PER_WRITE,
    SYSTEM_PREFIX,
    is_series_name,
)
from mlrun_service.runs import limits
from mlrun_service.runs.errors import InvalidArgument, quoted
from mlrun_service.runs.series.points import NO_STEP, Array, Written, np
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.text_rules import check_count, check_range, check_text

SERIES_PER_RUN = 100_000
# What the summaries may add to a run's message: 10,000 names of 40 bytes, or more if shorter.
SUMMARY_BYTES = 1 << 20
SERIES_PER_WRITE = 20_000
LARGEST_RANK = 1 << 20
LATEST_TIME = 2**33
RUNS_PER_READ = 1000
SERIES_PER_PAGE = 2000
_SELECTED_NAMES = 20_000
_PATTERNS = 100


def summary_bytes(name: str) -> int:
    """The most that a name and its summary take in a run's message."""
    return len(name.encode()) + 64


def accept_write(request: WriteMetricsRequest, now_ms: int) -> list[Written]:
    check_text("writer", request.writer, limits.REQUEST_ID_CHARS)
    check_range("sequence", request.sequence, 0, 2**63 - 1)
    check_range("attempt", request.attempt, 0, limits.ATTEMPTS)
    check_count("series", len(request.series), SERIES_PER_WRITE)
    given = [PackedPoints.FromString(each.SerializeToString()) for each in request.series]
    sizes = [_check_points(index, each) for index, each in enumerate(given)]
    if (total := sum(sizes)) > POINTS_PER_WRITE:
        raise InvalidArgument(
            "series", f"it has {total:,} points. Send up to {POINTS_PER_WRITE:,} in each call."
        )
    # All series at once, since numpy costs more for each call than for each point.
    steps = _column((each.steps for each in given), "<i8")
    times = _column((each.times for each in given), "<f8")
    values = _column((each.values for each in given), "<f8")
    if not ((steps >= -LARGEST_STEP) & (steps <= LARGEST_STEP)).all():
        raise InvalidArgument("series.steps", "one is out of range. Use -2^53 to 2^53.")
    if not ((times >= 0) & (times < LATEST_TIME)).all():
        raise InvalidArgument("series.times", "one is out of range. Use seconds since 1970.")
    times_ms = (times * 1000).round().astype("i8")
    no_steps, no_times = (np.full(max(sizes, default=0), blank) for blank in (NO_STEP, now_ms))
    written, at_step, at_time, at_value = [], 0, 0, 0
    for each, size in zip(given, sizes, strict=True):
        its_steps, its_times = no_steps[:size], no_times[:size]
        if each.steps:
            its_steps, at_step = steps[at_step : at_step + size], at_step + size
        if each.times:
            its_times, at_time = times_ms[at_time : at_time + size], at_time + size
        its_values, at_value = values[at_value : at_value + size], at_value + size
        if size:
            written.append(
                Written(each.name, each.rank, request.attempt, "", its_steps, its_values, its_times)
            )
    return written


def _column(parts: Iterable[bytes], kind: str) -> Array:
    return np.frombuffer(b"".join(parts), kind)


def _check_points(index: int, points: PackedPoints) -> int:
    if not is_series_name(points.name):
        raise InvalidArgument(
            f"series[{index}].name",
            f"{quoted(points.name)} is not a name. Use 1 to {NAME_CHARS} printable characters.",
        )
    check_range(f"series[{index}].rank", points.rank, 0, LARGEST_RANK)
    size = len(points.values) // 8
    for field, column in (("steps", points.steps), ("times", points.times)):
        if column and len(column) // 8 != size:
            raise InvalidArgument(
                f"series[{index}].{field}",
                f"it has {len(column) // 8:,} entries for {size:,} values. Send one each, or none.",
            )
    return size


class Selection:
    """A checked SeriesSelector."""

    def __init__(self, selector: SeriesSelector) -> None:
        check_count("selector.names", len(selector.names), _SELECTED_NAMES)
        check_count("selector.ranks", len(selector.ranks), _SELECTED_NAMES)
        for name in selector.names:
            check_text("selector.names", name, NAME_CHARS)
        patterns = [name for name in selector.names if "*" in name]
        check_count("selector.names with a *", len(patterns), _PATTERNS)
        self._ranks = set(selector.ranks)
        self._names = {prefix + name for name in selector.names for prefix in ("", SYSTEM_PREFIX)}
        self._patterns = [_matcher(pattern) for pattern in patterns]
        self.lowest_only = not (selector.all_ranks or selector.ranks)
        # If the database can find the names by itself.
        self.exact_names = None if patterns or not self._names else sorted(self._names)

    def wants(self, series: Series) -> bool:
        if self._ranks and series.rank not in self._ranks:
            return False
        name = series.name
        return not self._names or name in self._names or any(each(name) for each in self._patterns)


def _matcher(pattern: str) -> Callable[[str], object]:
    # Through fnmatch, whose expressions take linear time however many stars there are.
    return re.compile(fnmatch.translate(re.sub(r"([?\[])", r"[\1]", pattern))).match
