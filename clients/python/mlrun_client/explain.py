"""Why a run failed or waits, and repeating it."""

import uuid
from collections.abc import AsyncGenerator, Mapping

from mlrun_api.v1 import diagnostics_pb2 as pb
from mlrun_api.v1.diagnostics_pb2_grpc import DiagnosticServiceStub
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import RerunMachineLearningRunRequest
from mlrun_client.connection import Api, methods_of
from mlrun_client.messages import fill
from mlrun_client.names import RunRef
from mlrun_client.runs import RUNS
from mlrun_client.spec_files import choose_backend

DIAGNOSTICS = methods_of(DiagnosticServiceStub)


class AsyncExplain(Api):
    async def explain(self, run: RunRef) -> pb.Explanation:
        """Why the run failed or waits: `text` for people, and `cause` and more for programs."""
        request = pb.ExplainMachineLearningRunRequest(name=self.connection.name(run))
        return await self.connection.call(DIAGNOSTICS.ExplainMachineLearningRun, request)

    async def monitored_events(
        self, run: RunRef, filter: str = ""
    ) -> AsyncGenerator[pb.MonitoredEvent, None]:
        """Yield the run's stalls, NaN losses and slowdowns, the latest first."""
        request = pb.ListMonitoredEventsRequest(parent=self.connection.name(run), filter=filter)
        while True:
            page = await self.connection.call(DIAGNOSTICS.ListMonitoredEvents, request)
            for event in page.monitored_events:
                yield event
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def rerun(
        self,
        run: RunRef,
        *,
        configs: Mapping[str, object] | None = None,
        on: str | None = None,
        image: str = "",
        run_id: str = "",
        request_id: str = "",
        validate_only: bool = False,
    ) -> Run:
        """Launch a run like an earlier one, from its stored spec, code snapshot and secrets.

        `configs` replaces some of its user configs. Read `status.warnings` in the result: with
        no snapshot, it runs today's files.
        """
        changes = Run()
        fill(changes.configs, {"user_configs": configs or {}}, "configs")
        if on:
            choose_backend(changes, on, "on")
        request = RerunMachineLearningRunRequest(
            name=self.connection.name(run),
            machine_learning_run_id=run_id,
            user_configs=changes.configs.user_configs,
            orchestrator=changes.orchestrator,
            image=image,
            request_id=request_id or str(uuid.uuid4()),
            validate_only=validate_only,
        )
        return await self.connection.call(RUNS.RerunMachineLearningRun, request)
