"""Lists and reads runs' series."""

import base64
from collections.abc import AsyncIterator

import orjson

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_service.control.curves import POINTS_AT_ONCE, Curve, snapshots
from mlrun_service.runs.errors import InvalidArgument
from mlrun_service.runs.names import RunName
from mlrun_service.runs.series import rules
from mlrun_service.runs.series.curves import Window
from mlrun_service.runs.series.points import Columns
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.text_rules import check_range
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.runs import RunStore

# A message is sent once it has this much, and one more piece leaves it under 4 MiB.
MESSAGE_BYTES = 1 << 20


class MetricReading:
    def __init__(self, runs: RunStore, store: MetricStore) -> None:
        self._runs = runs
        self._store = store

    async def list(self, request: pb.ListMetricSeriesRequest) -> pb.ListMetricSeriesResponse:
        check_range("page_size", request.page_size, 0, 2**31 - 1)
        size = min(request.page_size or rules.SERIES_PER_PAGE, rules.SERIES_PER_PAGE)
        run = await self._runs.get(RunName.parse(request.run, "run"))
        found = await self._store.page(run.uid, _read_token(request.page_token), size + 1)
        reply = pb.ListMetricSeriesResponse()
        for each in found[:size]:
            listed = reply.series.add(
                name=each.name, rank=each.rank, replica=each.replica, attempt=each.attempt
            )
            each.summarize(listed.summary)
        if len(found) > size:
            last = orjson.dumps([found[size - 1].name, found[size - 1].rank])
            reply.next_page_token = base64.urlsafe_b64encode(last).decode()
        return reply

    async def read(self, request: pb.ReadMetricsRequest) -> AsyncIterator[bytes]:
        check_range("runs", len(request.runs), 1, rules.RUNS_PER_READ)
        if request.max_points:
            check_range("max_points", request.max_points, 10, 2**31 - 1)
        check_range("attempt", request.attempt, 0, 2**31 - 1)
        selection = rules.Selection(request.selector)
        bounds = {end: getattr(request, end) for end in Window._fields[:2] if request.HasField(end)}  # type: ignore[arg-type]
        window = Window(**bounds, attempt=request.attempt)
        names = [RunName.parse(name, "runs") for name in dict.fromkeys(request.runs)]
        uids = [(await self._runs.get(name)).uid for name in names]
        for name, uid in zip(names, uids, strict=True):
            head = pb.ReadMetricsResponse(run=str(name))
            message = PointsMessage()
            async for series, points in self._curves(uid, selection, window, request.max_points):
                for start in range(0, points.size, POINTS_AT_ONCE):
                    message.add(series, points.take(slice(start, start + POINTS_AT_ONCE)))
                    if message.size >= MESSAGE_BYTES:
                        yield message.finish(head)
            if message.size:
                yield message.finish(head)

    async def _curves(
        self, uid: str, selection: rules.Selection, window: Window, most: int
    ) -> AsyncIterator[tuple[Series, Columns]]:
        chosen = await select_series(self._store, uid, selection)
        async for series, blocks in snapshots(self._store, uid, chosen, with_outlines=bool(most)):
            curve = Curve(self._store, uid, series, blocks, window)
            async for points in curve.thinned(most) if most else curve.whole():
                yield series, points


async def select_series(
    store: MetricStore, uid: str, selection: rules.Selection, after: int = 0
) -> list[Series]:
    found = await store.series(
        uid,
        names=selection.exact_names,
        after=after,
        lowest_only=selection.lowest_only,
        with_tails=False,
    )
    return list(filter(selection.wants, found))


class PointsMessage:
    """Gathers the `series` of a reply as bytes, since protobuf would copy number by number."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[bytes] = []

    def add(self, series: Series, points: Columns) -> None:
        packed = pb.PackedPoints(
            name=series.name,
            rank=series.rank,
            steps=points.steps.tobytes(),
            values=points.values.tobytes(),
            times=(points.times_ms / 1000).tobytes(),
        ).SerializeToString()
        self._parts.append(packed)
        self.size += len(packed)

    def finish(self, rest: pb.ReadMetricsResponse | pb.WatchMetricsResponse) -> bytes:
        """`rest`, serialized with what has been added since the last call."""
        # The number of the field, and the wire type for bytes with a length.
        tag = bytes([rest.SERIES_FIELD_NUMBER << 3 | 2])
        pieces = [each for part in self._parts for each in (tag, _varint(len(part)), part)]
        self._parts, self.size = [], 0
        return b"".join([rest.SerializeToString(), *pieces])


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )


def _read_token(token: str) -> tuple[str, int]:
    if not token:
        return "", 0
    try:
        match orjson.loads(base64.urlsafe_b64decode(token)):
            case [str(name), int(rank)] if 0 <= rank <= rules.LARGEST_RANK:
                return name, rank
    except ValueError:
        pass
    raise InvalidArgument("page_token", "it is not from this method. Start again without it.")
