"""Attempts that a backend holds and that no driver answers for.

Only what the database knows to be over is swept. A database restored from a backup has never
heard of later attempts, and each may be weeks of someone's work, so those are only reported.
"""

import asyncio
import logging
from collections.abc import Callable

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.backends.base import AttemptKey, Backend, BackendUnavailable
from mlrun_service.runs.attempts import current_attempt, is_prepared
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.transitions import is_deleted
from mlrun_service.store.database import Database
from mlrun_service.store.housekeeping import expunged_uids, runs_by_uid

_log = logging.getLogger(__name__)

_SWEEP_EVERY_SECONDS = 60.0


class OrphanSweep:
    def __init__(
        self,
        database: Database,
        backend: Backend,
        driven: Callable[[str], int | None],
        check_leading: Callable[[], None],
    ) -> None:
        """`driven` gives the last attempt that a run's driver knows, or None if it has none."""
        self.unknown: set[AttemptKey] = set()
        self._database = database
        self._backend = backend
        self._driven = driven
        self._check_leading = check_leading

    async def keep_sweeping(self) -> None:
        while True:
            try:
                await self._sweep()
            except BackendUnavailable as error:
                _log.info("The orphan sweep will try again: %s", error)
            except Exception:
                _log.exception("The orphan sweep failed")
            await asyncio.sleep(_SWEEP_EVERY_SECONDS)

    async def _sweep(self) -> None:
        unknown, undriven = set(), set()
        for key in await self._backend.list_attempts():
            if (last := self._driven(key.uid)) is None:
                undriven.add(key)
            elif key.number > last:
                unknown.add(key)
        over = await self._known_to_be_over(undriven) if undriven else set()
        unknown |= undriven - over
        for key in unknown - self.unknown:
            _log.warning(
                "Attempt %s of run uid %s is unknown to this database, which may have been"
                " restored. It is left alone.",
                key.number,
                key.uid,
                extra={"fields": {"uid": key.uid, "attempt": key.number}},
            )
        self.unknown = unknown
        for key in over:
            self._check_leading()
            _log.warning("Removing attempt %s of run uid %s, an orphan", key.number, key.uid)
            await self._backend.release(key)

    async def _known_to_be_over(self, keys: set[AttemptKey]) -> set[AttemptKey]:
        runs = await runs_by_uid(self._database, {key.uid for key in keys})
        absent = {key.uid for key in keys} - runs.keys()
        expunged = await expunged_uids(self._database) if absent else set()
        return {
            key
            for key in keys
            if key.uid in expunged or (key.uid in runs and _is_over(runs[key.uid], key.number))
        }


def _is_over(run: Run, number: int) -> bool:
    # Whoever cancels or deletes a run wants none of it left.
    return is_finished(run) and (
        run.run_phase == Run.CANCELLED or is_deleted(run) or number <= attempts_known(run)
    )


def attempts_known(run: Run) -> int:
    """The last attempt that a backend may have been told of."""
    return len(run.status.attempts) - (0 if is_prepared(current_attempt(run)) else 1)


async def refuse_beside_later_attempt(backend: Backend, key: AttemptKey) -> None:
    """Two gangs of one run would overwrite each other's checkpoints."""
    for other in await backend.list_attempts():
        if other.uid == key.uid and other.number > key.number:
            raise BackendUnavailable(
                f"Its attempt {other.number} exists, and is unknown to this database, which may"
                " have been restored. Remove that attempt to go on, or cancel the run."
            )
