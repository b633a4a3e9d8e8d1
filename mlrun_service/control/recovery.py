"""What a database needs before it serves again after a restore from a backup."""

import asyncio
import logging

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs.attempts import current_attempt, is_launched
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import is_managed
from mlrun_service.store.cursors import skip_cursors_ahead
from mlrun_service.store.database import Database
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups

_log = logging.getLogger(__name__)


async def recover_from_restore(runs_db: Database, output_db: Database) -> None:
    """It may be repeated. Nothing else may be using the databases."""
    await skip_cursors_ahead(runs_db, output_db)
    store = await RunStore.open(runs_db, Wakeups())
    waiting: list[str] = []

    def note(run: Run) -> None:
        if is_managed(run) and run.run_phase in (Run.ACCEPTED, Run.RESTARTING):
            waiting.append(run.name)

    await store.follow(note)
    await asyncio.gather(*(store.change(RunName.parse(name), _hold) for name in waiting))
    _log.warning(
        "The database was restored from a backup. Runs suspended because they were waiting to"
        " start, and may have run since: %d",
        len(waiting),
    )


def _hold(record: Record) -> None:
    run = record.run
    attempt = current_attempt(run)
    if not (attempt.outcome or is_launched(attempt)):
        # The driver leaves an attempt that is not prepared alone, and a resume adopts it.
        attempt.CopyFrom(Attempt(number=attempt.number))
    run.run_phase = Run.SUSPENDED
    run.status.reason = "RESTORED"
    run.status.message = (
        "The database was restored from a backup in which this run had yet to start, so it may"
        " have run since. Resume it or cancel it."
    )
