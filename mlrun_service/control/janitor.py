"""Removes old events, and what expunged runs leave outside the run store."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from mlrun_service.store.database import Database
from mlrun_service.store.events import prune_events
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_KEEP_EVENTS_SECONDS = 24 * 3600
_ROUND_EVERY_SECONDS = 300


class Janitor:
    def __init__(
        self,
        database: Database,
        store: RunStore,
        forgetters: Sequence[Callable[[str], Awaitable[None]]],
    ) -> None:
        """Each forgetter removes one kind of data of the run with a uid, and may be repeated."""
        self._database = database
        self._store = store
        self._forgetters = forgetters
        self._purging = asyncio.Lock()

    async def purge(self) -> None:
        """Whatever fails here, or is cut short, is tried again in the next round."""
        async with self._purging:
            for uid in await self._store.pending_purges():
                try:
                    for forget in self._forgetters:
                        await forget(uid)
                    await self._store.finish_purge(uid)
                except Exception:
                    _log.exception("Could not remove the data of expunged run uid %s", uid)

    async def keep_tidy(self) -> None:
        while True:
            try:
                await self.purge()
                await prune_events(self._database, time.time() - _KEEP_EVENTS_SECONDS)
            except Exception:
                _log.exception("Tidying failed")
            await asyncio.sleep(_ROUND_EVERY_SECONDS)
