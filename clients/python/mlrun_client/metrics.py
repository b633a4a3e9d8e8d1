"""Operations on metric series: `client.metrics`."""

import os
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from contextlib import aclosing
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_api.v1.metrics_pb2_grpc import MetricServiceStub
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import errors
from mlrun_client.blocking import BlockingApi, blocking, blocking_stream
from mlrun_client.connection import Api, Connection, log, methods_of
from mlrun_client.history import History, Series
from mlrun_client.marked_lines import LARGEST_STEP, NAME_CHARS, POINTS_PER_WRITE, is_series_name
from mlrun_client.names import RunRef

METRICS = methods_of(MetricServiceStub)

_RUNS_PER_READ = 1000
# A name takes as much of a message as this many points do, at most.
_POINTS_PER_NAME = 48


class AsyncMetrics(Api):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        # Each with its last sequence number. Concurrent calls under one writer would overtake
        # each other, and a new one for every call would cost the service a row.
        self._idle_writers: list[tuple[str, int]] = []

    async def write(
        self,
        run: RunRef,
        values: Mapping[str, ArrayLike],
        *,
        step: ArrayLike | None = None,
        time: ArrayLike | None = None,
        rank: int = 0,
        attempt: int = 0,
    ) -> None:
        """Store a number, or an array of any length, for each name. Retries add nothing twice.

        `step` has a step for each value, or is the first of consecutive ones; without it, each
        series counts on. `time` is in seconds since 1970. Raise `attempt` when training goes back
        to a checkpoint, to drop the steps after it.
        """
        series = [_columns(name, given, step, time) for name, given in values.items()]
        try:
            writer, sequence = self._idle_writers.pop()
        except IndexError:
            writer, sequence = uuid.uuid4().hex, 0
        for batch in _batches(series, rank):
            sequence += 1
            request = pb.WriteMetricsRequest(
                run=self.connection.name(run),
                # A forked child has a copy of the idle writers.
                writer=f"{writer}-{os.getpid()}",
                sequence=sequence,
                attempt=attempt,
            )
            for packed in batch:
                request.series.add().MergeFromString(packed.SerializeToString())
            for warning in (await self.connection.call(METRICS.WriteMetrics, request)).warnings:
                log.warning(warning)
        self._idle_writers.append((writer, sequence))

    async def list(self, run: RunRef) -> AsyncGenerator[pb.MetricSeries, None]:
        """Yield every rank's series with its summary, by name and rank."""
        request = pb.ListMetricSeriesRequest(run=self.connection.name(run))
        while True:
            page = await self.connection.call(METRICS.ListMetricSeries, request)
            for series in page.series:
                yield series
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def history(
        self,
        runs: RunRef | Iterable[RunRef],
        names: str | Iterable[str] = (),
        *,
        rank: int | Iterable[int] = (),
        all_ranks: bool = False,
        max_points: int = 0,
        min_step: int | None = None,
        max_step: int | None = None,
        attempt: int = 0,
    ) -> History:
        """Read series of one run or many: by default all names, each from its lowest rank.

        In a name, `*` is any text. `max_points` thins each series and keeps its spikes.
        """
        reading = self.read(
            runs,
            names,
            rank=rank,
            all_ranks=all_ranks,
            max_points=max_points,
            min_step=min_step,
            max_step=max_step,
            attempt=attempt,
        )
        pieces = [piece async for piece in reading]
        return History(Series.join([*same]) for _, same in groupby(pieces, lambda each: each[:3]))

    async def read(
        self,
        runs: RunRef | Iterable[RunRef],
        names: str | Iterable[str] = (),
        *,
        rank: int | Iterable[int] = (),
        all_ranks: bool = False,
        max_points: int = 0,
        min_step: int | None = None,
        max_step: int | None = None,
        attempt: int = 0,
    ) -> AsyncGenerator[Series, None]:
        """Like `history` in constant memory: a long series comes in several pieces."""
        given = [runs] if isinstance(runs, str | Run) else runs
        full_names = [*dict.fromkeys(map(self.connection.name, given))]
        selector = _selector(names, rank, all_ranks)
        for start in range(0, len(full_names), _RUNS_PER_READ):
            request = pb.ReadMetricsRequest(
                runs=full_names[start : start + _RUNS_PER_READ],
                selector=selector,
                max_points=max_points,
                min_step=min_step,
                max_step=max_step,
                attempt=attempt,
            )
            async with aclosing(self.connection.stream(METRICS.ReadMetrics, request)) as replies:
                async for reply in replies:
                    for points in reply.series:
                        yield Series.of(reply.run, points)

    async def follow(
        self,
        run: RunRef,
        names: str | Iterable[str] = (),
        *,
        rank: int | Iterable[int] = (),
        all_ranks: bool = False,
        only_new: bool = False,
        timeout: float | None = None,
    ) -> AsyncGenerator[Series, None]:
        """Yield points as they are written, each once across outages, until the run finishes.

        A step comes again when its value is replaced.
        """
        request = pb.WatchMetricsRequest(
            run=self.connection.name(run),
            selector=_selector(names, rank, all_ranks),
            only_new=only_new,
        )
        stream = self.connection.stream(
            METRICS.WatchMetrics, request, _after_reply, endless=True, timeout=timeout
        )
        async with aclosing(stream) as replies:
            async for reply in replies:
                for points in reply.series:
                    yield Series.of(request.run, points)


class Metrics(BlockingApi[AsyncMetrics]):
    write = blocking(AsyncMetrics.write)
    list = blocking_stream(AsyncMetrics.list)
    history = blocking(AsyncMetrics.history)
    read = blocking_stream(AsyncMetrics.read)
    follow = blocking_stream(AsyncMetrics.follow)


def _after_reply(request: pb.WatchMetricsRequest, reply: pb.WatchMetricsResponse) -> None:
    request.cursor = reply.cursor


def _selector(
    names: str | Iterable[str], rank: int | Iterable[int], all_ranks: bool
) -> pb.SeriesSelector:
    return pb.SeriesSelector(
        names=[names] if isinstance(names, str) else names,
        ranks=rank if isinstance(rank, Iterable) else [rank],
        all_ranks=all_ranks,
    )


_Columns = tuple[str, NDArray[Any], NDArray[Any], NDArray[Any]]


def _columns(
    name: str, given: ArrayLike, step: ArrayLike | None, time: ArrayLike | None
) -> _Columns:
    if not (isinstance(name, str) and is_series_name(name)):
        problem = f"is not a name. Use 1 to {NAME_CHARS} printable characters."
        raise errors.invalid("values", f"{errors.quoted(str(name))} {problem}")
    values = _numbers(f"values[{name!r}]", given).astype("<f8", copy=False).ravel()
    steps = times = values[:0]
    if step is not None:
        steps = _numbers("step", step)
        if not ((abs(steps) <= LARGEST_STEP).all() and (steps == steps.round()).all()):
            raise errors.invalid("step", "use whole numbers from -2^53 to 2^53.")
        steps = steps.astype("<i8") + (0 if steps.ndim else np.arange(len(values)))
    if time is not None:
        times = _numbers("time", time).astype("<f8")
        times = times if times.ndim else np.full(len(values), times)
    for field, given_column, column in (("step", step, steps), ("time", time, times)):
        if given_column is not None and len(column) != len(values):
            problem = f"it has {len(column):,} entries, and {name!r} has {len(values):,} values."
            raise errors.invalid(field, problem)
    return name, steps, values, times


def _numbers(field: str, given: ArrayLike) -> NDArray[Any]:
    try:
        numbers = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise errors.invalid(field, f"it cannot be read as numbers: {error}") from None
    if numbers.dtype.kind not in "biuf" or numbers.ndim > 1:
        raise errors.invalid(field, "give a number, or a flat array or list of numbers.")
    return numbers


def _batches(series: Iterable[_Columns], rank: int) -> Iterator[list[pb.PackedPoints]]:
    batch: list[pb.PackedPoints] = []
    room = POINTS_PER_WRITE
    for name, *columns in series:
        start = 0
        while (left := len(columns[1]) - start) > 0:
            if room <= _POINTS_PER_NAME:
                yield batch
                batch, room = [], POINTS_PER_WRITE
            size = min(left, room - _POINTS_PER_NAME)
            steps, values, times = (column[start : start + size].tobytes() for column in columns)
            batch.append(
                pb.PackedPoints(name=name, rank=rank, steps=steps, values=values, times=times)
            )
            start, room = start + size, room - size - _POINTS_PER_NAME
    if batch:
        yield batch
