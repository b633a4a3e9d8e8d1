"""Brings runs' records up to date with their series.

The two are in different databases. Each commit of points leaves a row in a backlog, which is
cleared only after the run shows it, so a crash between the two is made good at the next start.
"""

import asyncio
import logging
import time

from mlrun_service.control.tasks import cancel_all
from mlrun_service.runs.errors import NotFound
from mlrun_service.runs.names import RunName
from mlrun_service.runs.series import summaries
from mlrun_service.store.group_commit import GroupCommit
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

# Long enough for a replica's first few lines of configs to change the etag once.
_GATHER_SECONDS = 0.1
_REST_SECONDS = 1.0
# A run with thousands of series rests longer, to leave the service most of its time.
_REST_PER_BUSY_SECOND = 10


class _Publishing:
    """One run's, for as long as points keep coming."""

    def __init__(self, runs: RunStore, store: MetricStore, name: RunName, uid: str) -> None:
        self.is_due = False
        self.published = 0
        self.requests: GroupCommit[None, None] = GroupCommit(self._publish)
        self._runs = runs
        self._store = store
        self._name = name
        self._uid = uid

    async def _publish(self, requests: list[None]) -> list[None]:
        serials, notes = await self._store.backlog(self._uid, self.published)
        if not serials:
            return requests
        series = self._store.series
        since = serials.start - 1
        changed = await series(self._uid, after=since, lowest_only=True, with_tails=False)
        monitored = await series(self._uid, names=summaries.MONITORED, with_tails=False)

        def edit(record: Record) -> None:
            summaries.show_series(record.run, changed)
            if any(each.serial > since for each in monitored):
                summaries.show_monitoring(record.run, monitored)
            summaries.apply_notes(record.run, notes)

        try:
            await self._runs.change(self._name, edit, uid=self._uid, quiet=True)
        except NotFound:
            # It was expunged while these points were on their way.
            await self._store.forget(self._uid)
        else:
            self.published = serials[-1]
        return requests


class MetricPublisher:
    def __init__(self, runs: RunStore, store: MetricStore) -> None:
        self._runs = runs
        self._store = store
        self._active: dict[str, tuple[_Publishing, asyncio.Task[None]]] = {}

    async def recover(self) -> None:
        behind = await self._store.runs_with_backlog()
        publishing = (self.publish(RunName.parse(name), uid) for uid, name in behind)
        # A failure, such as a full disk, is tried again in the background.
        await asyncio.gather(*publishing, return_exceptions=True)

    async def stop(self) -> None:
        active = list(self._active.values())
        await cancel_all(task for _, task in active)
        for publishing, _ in active:
            await publishing.requests.drain()

    async def publish(self, name: RunName, uid: str) -> None:
        """Returns when the run shows everything that had been committed."""
        await self._activate(name, uid).requests.submit(None)

    def publish_soon(self, name: RunName, uid: str) -> None:
        self._activate(name, uid)

    def _activate(self, name: RunName, uid: str) -> _Publishing:
        if uid not in self._active:
            publishing = _Publishing(self._runs, self._store, name, uid)
            self._active[uid] = publishing, asyncio.create_task(self._keep_up(uid, publishing))
        publishing, _ = self._active[uid]
        publishing.is_due = True
        return publishing

    async def _keep_up(self, uid: str, publishing: _Publishing) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        cleared = 0
        while publishing.is_due:
            publishing.is_due = False
            began = time.monotonic()
            try:
                await publishing.requests.submit(None)
                if cleared < (published := publishing.published):
                    await self._store.clear_backlog(uid, published)
                    cleared = published
            except Exception:
                _log.exception("Could not update the metrics of run uid %s; trying again", uid)
                publishing.is_due = True
            busy = min(time.monotonic() - began, 1.0)
            await asyncio.sleep(max(_REST_SECONDS, _REST_PER_BUSY_SECOND * busy))
        del self._active[uid]
