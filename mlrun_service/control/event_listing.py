"""Reads a run's monitored events."""

import asyncio
import re

from mlrun_api.v1.diagnostics_pb2 import (
    ListMonitoredEventsRequest,
    ListMonitoredEventsResponse,
    MonitoredEvent,
)
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.monitors import Monitors
from mlrun_service.runs import limits
from mlrun_service.runs.diagnosis.events import as_shown
from mlrun_service.runs.errors import InvalidArgument, NotFound, quoted, suggest
from mlrun_service.runs.names import RunName
from mlrun_service.store.monitored_events import MonitoredEventStore
from mlrun_service.store.runs import RunStore

_DEFAULT_PAGE_SIZE = 100
_FILTER = re.compile(r"""type ?= ?(["']?)(\w{1,100})\1""")
_ORDERS = ("", "start_time desc", "start_time")


class EventListing:
    def __init__(self, runs: RunStore, store: MonitoredEventStore, monitors: Monitors) -> None:
        self._runs = runs
        self._store = store
        self._monitors = monitors

    async def of_run(self, run: Run) -> list[MonitoredEvent]:
        """All of them, the latest to start first."""
        await asyncio.shield(self._monitors.settle())
        found = [as_shown(each.event, run) for each in await self._store.read(run.uid)]
        return sorted(found, key=_start_and_number, reverse=True)

    async def get(self, name: str) -> MonitoredEvent:
        run_name, separator, event_id = name.partition("/monitoredEvents/")
        if not separator:
            raise InvalidArgument("name", f"{quoted(name)} is not RUN_NAME/monitoredEvents/ID.")
        for event in await self.of_run(await self._runs.get(RunName.parse(run_name))):
            if event.name == name:
                return event
        raise NotFound(
            f"{run_name} has no monitored event {quoted(event_id)}. List them to see their ids.",
            reason="EVENT_NOT_FOUND",
            name=name[:1000],
        )

    async def page(self, request: ListMonitoredEventsRequest) -> ListMonitoredEventsResponse:
        if request.page_size < 0:
            raise InvalidArgument("page_size", "it is negative. Use 1 to 1,000, or omit it.")
        kind, order = _parse_filter(request.filter), " ".join(request.order_by.split())
        if order not in _ORDERS:
            raise InvalidArgument("order_by", "use 'start_time desc' or 'start_time'.")
        run = await self._runs.get(RunName.parse(request.parent, "parent"))
        found = [each for each in await self.of_run(run) if kind in (0, each.type)]
        if oldest_first := order == "start_time":
            found.reverse()
        query = f"{run.uid[:8]}-{kind}-{oldest_first:d}"
        tokens = [f"{query}-{_start_and_number(each)[1]}" for each in found]
        if request.page_token and request.page_token not in tokens:
            raise InvalidArgument("page_token", "it is not from this query. Start without it.")
        start = tokens.index(request.page_token) if request.page_token else 0
        end = start + min(request.page_size or _DEFAULT_PAGE_SIZE, limits.PAGE_SIZE)
        return ListMonitoredEventsResponse(
            monitored_events=found[start:end],
            next_page_token=tokens[end] if end < len(found) else "",
        )


def _start_and_number(event: MonitoredEvent) -> tuple[int, int]:
    return event.start_time.ToMicroseconds(), int(event.name.rpartition("-")[2])


def _parse_filter(text: str) -> int:
    if not text.strip():
        return 0
    if not (match := _FILTER.fullmatch(" ".join(text.split()))):
        raise InvalidArgument("filter", "events are filtered by type only: type = NAN_LOSS.")
    kinds = {name: number for name, number in MonitoredEvent.EventType.items() if number}
    if match[2] not in kinds:
        raise InvalidArgument(
            "filter", f"{quoted(match[2])} is no type. {suggest(match[2], kinds)}"
        )
    return kinds[match[2]]
