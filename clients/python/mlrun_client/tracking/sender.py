"""The process that empties a tracked run's spool, and outlives the run if it has to.

It also sends spools that earlier runs left behind. It takes only those meant for the service that
its own environment names, so a token never goes to an address that was read from a file.
"""

import contextlib
import hashlib
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

from mlrun_client import Client, errors
from mlrun_client.endpoint import find_owner
from mlrun_client.home import default_home
from mlrun_client.tracking.delivery import Delivery
from mlrun_client.tracking.spool import Plan, Spool, current_service, try_lock

PATIENCE_SECONDS = 24 * 3600
CALL_TIMEOUT_SECONDS = 5.0

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_REFUSED_RETRY_SECONDS = 30.0
_PASSING = (
    errors.Unavailable,
    errors.DeadlineExceeded,
    errors.Internal,
    errors.Cancelled,
    errors.ResourceExhausted,
)


def left_behind(root: Path) -> Iterator[tuple[Spool, Plan]]:
    """Spools whose processes have ended, oldest first."""
    for spool in Spool.all_in(root):
        if (plan := spool.plan()) and not spool.has_writers():
            yield spool, plan


def send_all(client: Client, spool: Spool, plan: Plan) -> None:
    """Send and remove a spool that was left behind. The caller holds `spool.sending()`."""
    if not spool.delivered_file.exists() and spool.plan():
        delivery = _begin(client, spool, plan)
        while delivery.step():
            pass
        delivery.conclude(spool.ending())
    spool.remove()


def _begin(client: Client, spool: Spool, plan: Plan) -> Delivery:
    """A resumed run's earlier processes go first, or their steps and endings would win."""
    if plan.resume or plan.restarted:
        for earlier, theirs in left_behind(spool.directory.parent):
            is_same_run = all(
                getattr(theirs, field) == getattr(plan, field)
                for field in ("service", "project", "run_id")
            )
            if is_same_run and earlier.directory < spool.directory:
                refusals = (errors.NotFound, errors.FailedPrecondition)
                with earlier.sending(wait=True), contextlib.suppress(*refusals):
                    send_all(client, earlier, theirs)
    return Delivery(client, spool, plan)


def _follow(client: Client, spool: Spool, plan: Plan) -> None:
    """Send as the run goes on. Returns when it is all sent, or the process has ended."""
    delivery: Delivery | None = None
    while spool.has_writers():
        # Looked for first: all that came before it is then there to be read.
        ending = spool.ending()
        try:
            delivery = delivery or _begin(client, spool, plan)
            has_more = delivery.step()
            spool.stuck_file.unlink(missing_ok=True)
            if ending and not has_more:
                delivery.conclude(ending)
                spool.delivered_file.touch(0o600)
                _pause(spool, math.inf)
            elif not has_more:
                time.sleep(_POLL_SECONDS)
        except errors.Error as error:
            is_passing = isinstance(error, _PASSING)
            _report(spool, error)
            _pause(spool, _RETRY_SECONDS if is_passing else _REFUSED_RETRY_SECONDS)


def _report(spool: Spool, error: errors.Error) -> None:
    if isinstance(error, _PASSING):
        spool.notify(
            f"The service at {current_service()} is not answering. Training goes on, and what it"
            " logs is kept on disk and sent later."
        )
    else:
        spool.notify(f"The run cannot be sent. {error} What it logs is kept for `mlrunctl sync`.")
    spool.stuck_file.touch(0o600)


def _pause(spool: Spool, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and spool.has_writers():
        time.sleep(_POLL_SECONDS)


def _sweep(client: Client, root: Path) -> bool:
    """Send what was left behind. Returns whether some of it is waiting for the service."""
    for spool, plan in left_behind(root):
        if plan.service == current_service():
            with spool.sending() as is_ours:
                try:
                    if is_ours:
                        send_all(client, spool, plan)
                except _PASSING:
                    return True
                except (errors.Error, OSError):
                    continue
    return False


def _wait_for_service(client: Client, root: Path) -> None:
    """One sender waits on behalf of all, so that a day without the service leaves one process."""
    lock = root / f"waiting-{hashlib.sha256(os.fsencode(current_service())).hexdigest()[:16]}"
    deadline = time.monotonic() + PATIENCE_SECONDS
    # Looks again without the lock, for a spool whose sender saw it held and left.
    while _sweep(client, root):
        with try_lock(lock) as is_ours:
            while is_ours and time.monotonic() < deadline and _sweep(client, root):
                time.sleep(_RETRY_SECONDS)
        if not is_ours or time.monotonic() >= deadline:
            return


def _start_local_service(spool: Spool) -> None:
    home = default_home()
    if os.environ.get("MLRUN_ADDRESS") or find_owner(home):
        return
    from mlrun_client.cli import local_service

    try:
        local_service.start_unless_another_is_meant(home)
    except (errors.Error, OSError) as error:
        spool.notify(str(error))
    if find_owner(home):
        spool.notify("Started the local service. Stop it with `mlrunctl server stop`.")


def main(directory: str) -> None:
    spool = Spool(Path(directory))
    with Client(timeout=CALL_TIMEOUT_SECONDS, retry_for=0) as client:
        with spool.sending() as is_ours:
            if is_ours and (plan := spool.plan()):
                _start_local_service(spool)
                _follow(client, spool, plan)
        _wait_for_service(client, spool.directory.parent)
