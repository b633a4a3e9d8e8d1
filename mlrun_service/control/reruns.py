"""Repeats a run from its record. Its write-only values never leave the service."""

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import RerunMachineLearningRunRequest
from mlrun_service.control.runs import Runs
from mlrun_service.control.vault import Vault
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.names import RunName
from mlrun_service.runs.rerun_rules import plan_rerun
from mlrun_service.store.runs import RunStore


class Reruns:
    def __init__(self, store: RunStore, vault: Vault, runs: Runs) -> None:
        self._store = store
        self._vault = vault
        self._runs = runs

    async def rerun(self, request: RerunMachineLearningRunRequest) -> Run:
        name = RunName.parse(request.name)
        record = await self._store.get_record(name)
        run, warnings = plan_rerun(record.run, self._vault.open(record), request)
        caller = CALLER.get()
        caller.check_backend(record.run)
        caller.check_secrets(record.run, name.project, "Launch its spec with your own values.")
        return await self._runs.create(
            name.parent,
            request.machine_learning_run_id,
            run,
            request_id=request.request_id,
            validate_only=request.validate_only,
            rerun_of=record.run.name,
            warnings=warnings,
        )
