"""Keeps one driver for each live managed run, and sweeps what belongs to none."""

import asyncio
import dataclasses
import time

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.control.orphans import OrphanSweep, attempts_known, refuse_beside_later_attempt
from mlrun_service.control.queues import Queues
from mlrun_service.control.run_driver import RunDriver, Workshop
from mlrun_service.control.tasks import cancel_all
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed
from mlrun_service.store.database import Database


@dataclasses.dataclass
class _Driven:
    driver: RunDriver
    last_attempt: int = 0
    woken_at: float = 0.0


class Reconciler:
    def __init__(self, workshop: Workshop, database: Database) -> None:
        self._shop = workshop
        # Only a run from before this start can have been restored from a backup.
        self._wary_shop = dataclasses.replace(workshop, before_launch=refuse_beside_later_attempt)
        self._database = database
        self._queues = Queues(self.wake)
        self._driven: dict[str, _Driven] = {}
        self._sweeps: list[OrphanSweep] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._started = asyncio.Event()

    @property
    def lag(self) -> float:
        """Seconds for which the oldest change has waited for its run's driver."""
        now = time.monotonic()
        waiting = (each for each in self._driven.values() if each.driver.changed.is_set())
        return now - min((each.woken_at for each in waiting), default=now)

    @property
    def unknown_attempts(self) -> int:
        return sum(len(sweep.unknown) for sweep in self._sweeps)

    async def start(self) -> None:
        await self._shop.store.follow(self._on_run)
        # Only now do the queues know every run, so that none jumps its turn.
        self._started.set()
        for backend in self._shop.backends.values():
            sweep = OrphanSweep(
                self._database, backend, self._last_attempt, self._shop.check_leading
            )
            self._sweeps.append(sweep)
            self._tasks.add(asyncio.create_task(sweep.keep_sweeping()))

    async def stop(self) -> None:
        self._started.clear()
        await cancel_all(self._tasks)

    def wake(self, uid: str) -> None:
        if (driven := self._driven.get(uid)) and not driven.driver.changed.is_set():
            driven.woken_at = time.monotonic()
            driven.driver.changed.set()

    def _last_attempt(self, uid: str) -> int | None:
        return driven.last_attempt if (driven := self._driven.get(uid)) else None

    def _on_run(self, run: Run) -> None:
        if not is_managed(run):
            return
        self._queues.track(run)
        if driven := self._driven.get(run.uid):
            driven.last_attempt = max(driven.last_attempt, attempts_known(run))
            self.wake(run.uid)
        elif not is_finished(run):
            shop = self._shop if self._started.is_set() else self._wary_shop
            driver = RunDriver(shop, self._queues, RunName.parse(run.name), run.uid)
            self._driven[run.uid] = _Driven(driver, attempts_known(run))
            task = asyncio.create_task(self._drive(run.uid))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _drive(self, uid: str) -> None:
        await self._started.wait()
        await self._driven[uid].driver.drive()
        del self._driven[uid]
