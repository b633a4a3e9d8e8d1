"""Expunges runs once they are as old as the operator allows."""

import asyncio
import functools
import logging
import time

from mlrun_service.control.janitor import Janitor
from mlrun_service.runs.errors import Aborted, NotFound
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import check_etag
from mlrun_service.store.database import Database
from mlrun_service.store.housekeeping import expired_runs
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 300.0


class Retention:
    def __init__(
        self,
        database: Database,
        store: RunStore,
        janitor: Janitor,
        keep_finished: float | None,
        keep_deleted: float | None,
    ) -> None:
        """The ages are seconds, and None is for ever."""
        self._database = database
        self._store = store
        self._janitor = janitor
        self._ages = keep_finished, keep_deleted

    async def keep_expiring(self) -> None:
        while any(self._ages):
            try:
                await self._expire()
            except Exception:
                _log.exception("Retention failed, and will try again")
            await asyncio.sleep(min(_LONGEST_PAUSE_SECONDS, *filter(None, self._ages)))

    async def _expire(self) -> None:
        cutoffs = [time.time() - age if age else 0.0 for age in self._ages]
        while expired := await expired_runs(self._database, *cutoffs):
            await asyncio.gather(*(self._expunge(name, etag) for name, etag in expired))
            await self._janitor.purge()

    async def _expunge(self, name: RunName, etag: str) -> None:
        try:
            # Reopening or undeleting a run changes its etag.
            await self._store.expunge(name, functools.partial(check_etag, etag=etag))
        except (Aborted, NotFound):
            return
        _log.info("Retention expunged %s", name, extra={"fields": {"run": str(name)}})
