"""Streams a run's points to one viewer as they are written."""

import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from mlrun_api.v1 import metrics_pb2 as pb
from mlrun_service.control.curves import snapshots
from mlrun_service.control.metric_reading import MESSAGE_BYTES, PointsMessage, select_series
from mlrun_service.runs.errors import InvalidArgument
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.series.blocks import Block, unpack
from mlrun_service.runs.series.points import Columns
from mlrun_service.runs.series.rules import Selection
from mlrun_service.runs.series.series import Series
from mlrun_service.store.metrics import MetricStore, metric_topic
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups

_CURSOR = re.compile(r"([0-9a-f]{8})((?:-[0-9]{1,18}){4})")


class _Place(NamedTuple):
    """Commits up to `after` are sent. Those up to `through` are being sent, series by series."""

    after: int = 0
    through: int = 0
    series: int = 0
    points: int = 0  # how far into that series' log


class MetricWatching:
    def __init__(self, runs: RunStore, store: MetricStore, wakeups: Wakeups) -> None:
        self._runs = runs
        self._store = store
        self._wakeups = wakeups

    async def watch(self, request: pb.WatchMetricsRequest) -> AsyncIterator[bytes]:
        name = RunName.parse(request.run, "run")
        selection = Selection(request.selector)
        uid = (await self._runs.get(name)).uid
        latest = (await self._store.ledger(uid)).serial
        if request.cursor:
            place = _read_cursor(uid, request.cursor, latest)
        else:
            place = _Place(latest, latest) if request.only_new else _Place()
            yield PointsMessage().finish(_head(uid, 0, place))
        with self._wakeups.listen(str(name), metric_topic(uid)) as wait:
            while True:
                # The run is read first: if it had finished by then, its points are all here.
                finished = is_finished(await self._runs.get(name, uid))
                latest = (await self._store.ledger(uid)).serial
                while place.after < latest:
                    if place.through == place.after:
                        place = _Place(place.after, latest)
                    async for message in self._send(uid, selection, place):
                        yield message
                    place = _Place(place.through, place.through)
                if finished:
                    return
                await wait()

    async def _send(self, uid: str, selection: Selection, place: _Place) -> AsyncIterator[bytes]:
        grown = await select_series(self._store, uid, selection, place.after)
        chosen = sorted((s for s in grown if s.number >= place.series), key=lambda s: s.number)
        message, attempt = PointsMessage(), 0
        async for series, blocks in snapshots(self._store, uid, chosen, after=place.after):
            async for its_attempt, start, points in self._log(uid, series, blocks):
                sent = place.points if series.number == place.series else 0
                first, end = points.serials.searchsorted([place.after, place.through], "right")
                if (first := max(first, sent - start)) >= end:
                    continue
                if message.size and (its_attempt != attempt or message.size >= MESSAGE_BYTES):
                    yield message.finish(_head(uid, attempt, place))
                message.add(series, points.take(slice(first, end)))
                attempt = its_attempt
                place = place._replace(series=series.number, points=start + int(end))
        if message.size:
            yield message.finish(_head(uid, attempt, _Place(place.through, place.through)))

    async def _log(
        self, uid: str, series: Series, blocks: list[Block]
    ) -> AsyncIterator[tuple[int, int, Columns]]:
        """The attempt, start and points of each block, and then of the tail."""
        for block in blocks:
            if not (data := block.data):
                data = (await self._store.load(uid, series.number, [block.start]))[block.start]
            yield block.attempt, block.start, unpack(data)
        if series.tail:
            yield series.attempt, series.sealed, series.tail_points()


def _head(uid: str, attempt: int, place: _Place) -> pb.WatchMetricsResponse:
    return pb.WatchMetricsResponse(attempt=attempt, cursor="-".join([uid[:8], *map(str, place)]))


def _read_cursor(uid: str, cursor: str, latest: int) -> _Place:
    if (match := _CURSOR.fullmatch(cursor)) and match[1] == uid[:8]:
        place = _Place(*map(int, match[2].split("-")[1:]))
        if place.after <= place.through <= latest:
            return place
    raise InvalidArgument("cursor", "it is not from this run's metrics. Start again without it.")
