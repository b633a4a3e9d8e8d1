"""Takes in points, from callers and from replicas' output."""

import asyncio
import functools
import importlib
import logging
import time
import weakref
from collections.abc import Callable, Sequence

from mlrun_api.v1.metrics_pb2 import WriteMetricsRequest
from mlrun_service.control.curves import OVERHEAD, compute
from mlrun_service.control.metric_commit import Delivery, MetricCommit
from mlrun_service.control.metric_publishing import MetricPublisher
from mlrun_service.runs.errors import FailedPrecondition
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed
from mlrun_service.runs.series import Written, rules
from mlrun_service.runs.series.reports import Report
from mlrun_service.runs.transitions import check_not_deleted
from mlrun_service.store.group_commit import GroupCommit
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

Listener = Callable[[RunName, str, Sequence[Written]], None]


class MetricRecorder:
    def __init__(self, runs: RunStore, store: MetricStore) -> None:
        self.publisher = MetricPublisher(runs, store)
        self._runs = runs
        self._store = store
        self._listeners: list[Listener] = []
        self._is_ready = False
        self._commits: weakref.WeakValueDictionary[str, GroupCommit[Delivery, list[str]]] = (
            weakref.WeakValueDictionary()
        )

    async def start(self) -> None:
        await self.publisher.recover()

    async def stop(self) -> None:
        for commits in list(self._commits.values()):
            await commits.drain()
        await self.publisher.stop()

    async def get_ready(self) -> None:
        """Load numpy, without holding up other calls."""
        if not self._is_ready:
            await asyncio.to_thread(importlib.import_module, "numpy")
            self._is_ready = True

    def follow(self, listener: Listener) -> None:
        """Give `listener` a run's name and uid and its new points, after each commit."""
        self._listeners.append(listener)

    async def write(self, request: WriteMetricsRequest) -> list[str]:
        """Returns warnings."""
        name = RunName.parse(request.run, "run")
        await self.get_ready()
        # Sizing the request up any better would cost as much as checking it.
        weight = OVERHEAD * len(request.series)
        accept = functools.partial(rules.accept_write, request, time.time_ns() // 10**6)
        points = await compute(weight, accept)
        run = await self._runs.get(name)
        check_not_deleted(run)
        if is_managed(run) and not is_finished(run):
            raise FailedPrecondition(
                f"{name} is a live managed run, whose points are what its replicas print. Print"
                " 'mlrun-metric NAME=VALUE' there, or write these when it has finished.",
                reason="RUN_MANAGED",
            )
        delivery = Delivery(Report(points), request.writer, request.sequence)
        warnings = await self.record(name, run.uid, delivery)
        await self.publisher.publish(name, run.uid)
        return warnings

    def record(self, name: RunName, uid: str, delivery: Delivery) -> asyncio.Future[list[str]]:
        """Commit it, even if the caller is cancelled. The run's summaries follow soon."""
        if not (commits := self._commits.get(uid)):
            commits = self._commits[uid] = GroupCommit(functools.partial(self._commit, name, uid))
        return commits.submit(delivery)

    async def _commit(self, name: RunName, uid: str, deliveries: list[Delivery]) -> list[list[str]]:
        commit = MetricCommit(self._store, await self._store.ledger(uid, str(name)))
        warnings = await commit.carry_out(deliveries)
        self.publisher.publish_soon(name, uid)
        for listener in self._listeners if commit.written else ():
            try:
                listener(name, uid, commit.written)
            except Exception:
                # The points have committed, so they must not be failed and tried again.
                _log.exception("A listener failed on points of %s", name)
        return warnings
