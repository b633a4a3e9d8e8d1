"""With PostgreSQL: stand by, lead when elected, and stand by again."""

import asyncio
import contextlib
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable

from mlrun_service.assembly import Storage
from mlrun_service.control.recovery import recover_from_restore
from mlrun_service.control.tasks import cancel_all, first_set
from mlrun_service.data_dir import DataDir
from mlrun_service.listener import Listener
from mlrun_service.runs.errors import Unavailable
from mlrun_service.settings import CannotStart, Settings
from mlrun_service.standby import standing_by
from mlrun_service.store.postgres import origin
from mlrun_service.store.postgres.database import open_postgres
from mlrun_service.store.postgres.lease import LEASE_SECONDS, Leader, Lease, Term
from mlrun_service.vitals import Vitals

_log = logging.getLogger(__name__)

_CONTEND_EVERY_SECONDS = 0.25


async def serve_in_turns(
    settings: Settings,
    data_dir: DataDir,
    listener: Listener,
    stopping: asyncio.Event,
    vitals: Vitals,
    lead: Callable[[Storage], Awaitable[None]],
) -> None:
    url = settings.database or ""
    key_check = hashlib.sha256(b"key check" + data_dir.secret_key()).hexdigest()
    lease = Lease(url, data_dir.identity(), settings.advertise or "", key_check)
    with contextlib.closing(lease):
        term = await _join(lease, settings)
        while term := term or await _stand_by(lease, listener, stopping, vitals):
            _log.info("Leading, in term %d", term.number)
            keeping = asyncio.create_task(lease.keep(term))
            try:
                async with (
                    open_postgres(url, "runs", term) as runs,
                    open_postgres(url, "output", term) as output,
                ):
                    if await origin.was_restored(runs):
                        await recover_from_restore(runs, output)
                        await origin.mark_recovered(runs)
                    await lead(Storage(runs, output, term.holds, term.over))
            except Unavailable as error:
                _log.warning("Could not take the lead: %s", error.__cause__ or error)
            finally:
                term.over.set()
                await cancel_all([keeping])
                await lease.give_up(term)
            if stopping.is_set():
                return
            _log.warning("Term %d is over: the lease or the database was lost", term.number)
            term = None


async def _join(lease: Lease, settings: Settings) -> Term | None:
    """The first look at the database, where a mistake should stop the service."""
    # A service that was killed holds its lease for a while yet.
    deadline = time.monotonic() + LEASE_SECONDS + 1
    while True:
        try:
            found = await lease.contend()
        except ConnectionError as error:
            raise CannotStart(f"--database: cannot use it: {error}") from None
        if isinstance(found, Term):
            return found
        if settings.advertise and (found is None or found.address):
            return None
        if time.monotonic() > deadline:
            raise CannotStart(
                "Another mlrun-service is using this database. Stop it, or run both as replicas"
                " with --advertise."
            )
        await asyncio.sleep(_CONTEND_EVERY_SECONDS)


async def _stand_by(
    lease: Lease, listener: Listener, stopping: asyncio.Event, vitals: Vitals
) -> Term | None:
    async with standing_by(listener) as standby:
        reachable = True
        while not stopping.is_set():
            try:
                found = await lease.contend()
            except ConnectionError as error:
                if reachable:
                    _log.warning("Cannot reach the database: %s", error)
                found, reachable = None, False
            else:
                reachable = True
            leader = found if isinstance(found, Leader) and found.address else None
            vitals.forwarding = leader is not None
            if isinstance(found, Term):
                return found
            await standby.follow(leader)
            await first_set(stopping, timeout=_CONTEND_EVERY_SECONDS)
        vitals.forwarding = False
    return None
