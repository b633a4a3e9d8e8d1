"""Marks tracked runs lost when their heartbeats stop."""

import asyncio
import functools
import logging
import time
from dataclasses import dataclass

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.attempts import format_duration, seconds
from mlrun_service.runs.errors import FailedPrecondition
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_finished, is_managed
from mlrun_service.runs.run_rules import is_lost
from mlrun_service.runs.transitions import is_deleted
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5


@dataclass
class _Watched:
    name: RunName
    timeout: float
    silence: float = 0.0


class Heartbeats:
    """Silence is counted in memory, tick by tick, so time that the service was away is not."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._watched: dict[str, _Watched] = {}
        self._any_watched = asyncio.Event()

    def on_run(self, run: Run) -> None:
        if run.HasField("heartbeat_timeout") and not is_finished(run):
            watched = self._watched.setdefault(run.uid, _Watched(RunName.parse(run.name), 0.0))
            watched.timeout = seconds(run.heartbeat_timeout)
            self._any_watched.set()
        elif self._watched:
            self._watched.pop(run.uid, None)

    async def beat(self, name: RunName, *, reopen: bool) -> Run:
        run = await self._store.get(name)
        if is_managed(run):
            raise FailedPrecondition(
                f"{name} is a managed run, which the service watches itself. Send no heartbeats.",
                reason="RUN_MANAGED",
            )
        if watched := self._watched.get(run.uid):
            watched.silence = 0.0
        if _revives(run, reopen):
            edit = functools.partial(_revive, reopen, CALLER.get().name)
            return await self._store.change(name, edit, uid=run.uid)
        return run

    async def watch(self) -> None:
        while True:
            if not self._watched:
                self._any_watched.clear()
                await self._any_watched.wait()
            began = time.monotonic()
            await asyncio.sleep(_TICK_SECONDS)
            # A frozen service could not have heard them.
            elapsed = min(time.monotonic() - began, 2 * _TICK_SECONDS)
            overdue = []
            for uid, watched in self._watched.items():
                watched.silence += elapsed
                if watched.silence > watched.timeout + _TICK_SECONDS:
                    overdue.append(self._mark_lost(uid, watched))
            await asyncio.gather(*overdue)

    async def _mark_lost(self, uid: str, watched: _Watched) -> None:
        def edit(record: Record) -> None:
            run = record.run
            if not is_finished(run) and watched.silence > watched.timeout:
                run.run_phase = Run.FAILED
                run.status.reason = "LOST"
                run.error_details = run.status.message = (
                    f"It was lost: no heartbeat came for {format_duration(watched.timeout)}."
                    " Its process may have been killed, or cut off from the service."
                )

        try:
            await self._store.change(watched.name, edit, uid=uid)
        except Exception:
            _log.exception("Could not mark %s lost; trying again", watched.name)


def _revives(run: Run, reopen: bool) -> bool:
    return (is_lost(run) or (reopen and is_finished(run))) and not is_deleted(run)


def _revive(reopen: bool, actor: str, record: Record) -> None:
    run, record.actor = record.run, actor
    if _revives(run, reopen):
        run.run_phase = Run.ACTIVE
        run.ClearField("status")
        run.error_details = ""
