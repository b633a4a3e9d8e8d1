"""Writes a line in the service's log for each change of a run's phase."""

import logging

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.phases import is_finished, is_managed, phase_name
from mlrun_service.store.runs import RunStore

_log = logging.getLogger(__name__)


class PhaseLog:
    def __init__(self) -> None:
        self._live: dict[str, int] = {}
        self._started = False

    async def start(self, store: RunStore) -> None:
        if _log.isEnabledFor(logging.INFO):
            await store.follow(self._on_run, tracked_too=True)
            self._started = True

    def _on_run(self, run: Run) -> None:
        before = self._live.pop(run.uid, None)
        if not run.HasField("create_time"):  # an expunge
            return
        if not is_finished(run):
            self._live[run.uid] = run.run_phase
        elif before is None:
            return
        # Tracked runs may be created by the thousand, and a line would slow each create.
        is_news = before is not None or is_managed(run) or run.create_time != run.update_time
        if self._started and is_news and run.run_phase != before:
            # Not the status's message, which may quote what a replica printed.
            phase, reason = phase_name(run), run.status.reason
            fields = {"run": run.name, "uid": run.uid, "phase": phase, "reason": reason}
            why = f" ({reason})" if reason else ""
            _log.info("%s is %s%s", run.name, phase, why, extra={"fields": fields})
