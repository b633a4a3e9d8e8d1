"""Keeps one driver for each live managed run, and sweeps what belongs to none."""

import asyncio
import logging

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.backends.base import Backend, BackendUnavailable
from mlrun_service.control.queues import Queues
from mlrun_service.control.run_driver import RunDriver, Workshop
from mlrun_service.control.tasks import cancel_all
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed

_log = logging.getLogger(__name__)

_SWEEP_EVERY_SECONDS = 60.0


class Reconciler:
    def __init__(self, workshop: Workshop) -> None:
        self._shop = workshop
        self._queues = Queues(self.wake)
        self._drivers: dict[str, RunDriver] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._started = asyncio.Event()

    async def start(self) -> None:
        await self._shop.store.follow(self._on_run)
        # Only now do the queues know every run, so that none jumps its turn.
        self._started.set()
        for backend in self._shop.backends.values():
            self._tasks.add(asyncio.create_task(self._sweep_orphans(backend)))

    async def stop(self) -> None:
        self._started.clear()
        await cancel_all(self._tasks)

    def wake(self, uid: str) -> None:
        if driver := self._drivers.get(uid):
            driver.changed.set()

    def _on_run(self, run: Run) -> None:
        if not is_managed(run):
            return
        self._queues.track(run)
        if run.uid in self._drivers or is_finished(run):
            self.wake(run.uid)
            return
        self._drivers[run.uid] = RunDriver(
            self._shop, self._queues, RunName.parse(run.name), run.uid
        )
        task = asyncio.create_task(self._drive(run.uid))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drive(self, uid: str) -> None:
        await self._started.wait()
        await self._drivers[uid].drive()
        del self._drivers[uid]

    async def _sweep_orphans(self, backend: Backend) -> None:
        while True:
            try:
                for key in await backend.list_attempts():
                    if key.uid not in self._drivers:
                        self._shop.check_leading()
                        _log.warning("Removing attempt %s of run uid %s, an orphan", *key[::-1])
                        await backend.release(key)
            except BackendUnavailable as error:
                _log.info("The orphan sweep will try again: %s", error)
            except Exception:
                _log.exception("The orphan sweep failed")
            await asyncio.sleep(_SWEEP_EVERY_SECONDS)
