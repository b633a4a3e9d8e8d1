"""Operations on runs."""

import os
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask

from mlrun_api.v1 import runs_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_api.v1.runs_pb2_grpc import MachineLearningRunServiceStub
from mlrun_client import caller, errors, names
from mlrun_client.artifacts import AsyncArtifacts
from mlrun_client.connection import Api, backoff, methods_of
from mlrun_client.messages import fill
from mlrun_client.names import RunRef
from mlrun_client.spec_files import RunSource, choose_backend, load_run

RUNS = methods_of(MachineLearningRunServiceStub)

_LARGEST_PAGE = 1000


class AsyncRuns(Api):
    """A `run` is an id, a full name or a run. An `etag` makes a change conditional."""

    async def create(
        self,
        /,
        run: RunSource | None = None,
        *,
        run_id: str = "",
        on: str | None = None,
        request_id: str = "",
        validate_only: bool = False,
        **fields: Any,
    ) -> Run:
        """Create a run, and launch it if it has a spec. Retries never create it twice.

        `run` is a run, a spec, a dict of either, or the path of a spec file. Keywords replace
        its fields, or its spec's: `create(command="python train.py", configs={"lr": 0.1})`.
        `code` may be a git URL, or a directory, which is uploaded as a snapshot.
        `on` is `local` or `kubernetes`; MLRUN_ON applies if the run names no orchestrator.
        """
        new = load_run(run, **fields)
        parent, _, named_id = new.name.rpartition("/machineLearningRuns/")
        new.ClearField("name")
        if on:
            choose_backend(new, on, "on")
        elif new.HasField("spec") and not new.orchestrator and os.environ.get("MLRUN_ON"):
            choose_backend(new, os.environ["MLRUN_ON"], "MLRUN_ON")
        await AsyncArtifacts(self.connection).upload_code(new.spec, parent=parent)
        if await self._launches_here(new):
            caller.attach(new.spec)
        request = pb.CreateMachineLearningRunRequest(
            parent=parent or self.connection.parent,
            machine_learning_run=new,
            machine_learning_run_id=run_id or named_id,
            request_id=request_id or str(uuid.uuid4()),
            validate_only=validate_only,
        )
        return await self.connection.call(RUNS.CreateMachineLearningRun, request)

    async def _launches_here(self, run: Run) -> bool:
        if not caller.may_be_local(run):
            return False
        service = await self.describe_service()
        backend = run.orchestrator or service.backends[0]
        return backend == Run.LOCAL and self.connection.endpoint.is_here(service.data_dir)

    async def describe_service(self) -> pb.DescribeServiceResponse:
        """The service's version and backends."""
        return await self.connection.call(RUNS.DescribeService, pb.DescribeServiceRequest())

    async def get(self, run: RunRef) -> Run:
        request = pb.GetMachineLearningRunRequest(name=self.connection.name(run))
        return await self.connection.call(RUNS.GetMachineLearningRun, request)

    async def list_page(
        self,
        filter: str = "",
        *,
        order_by: str = "",
        page_size: int = 0,
        page_token: str = "",
        show_deleted: bool = False,
        count_total: bool = False,
        project: str | None = None,
    ) -> pb.ListMachineLearningRunsResponse:
        """One page of runs, with the next page's token and a cursor to watch from."""
        request = pb.ListMachineLearningRunsRequest(
            parent=self._parent(project),
            filter=filter,
            order_by=order_by,
            page_size=page_size,
            page_token=page_token,
            show_deleted=show_deleted,
            count_total=count_total,
        )
        return await self.connection.call(RUNS.ListMachineLearningRuns, request)

    async def list(
        self,
        filter: str = "",
        *,
        order_by: str = "",
        limit: int | None = None,
        page_size: int = _LARGEST_PAGE,
        show_deleted: bool = False,
        project: str | None = None,
    ) -> AsyncGenerator[Run, None]:
        """Yield matching runs, newest first, fetching pages as needed. Project `-` is all."""
        token, count = "", 0
        while limit is None or count < limit:
            page = await self.list_page(
                filter,
                order_by=order_by,
                page_size=page_size if limit is None else min(page_size or limit, limit - count),
                page_token=token,
                show_deleted=show_deleted,
                project=project,
            )
            for run in page.machine_learning_runs:
                yield run
            count += len(page.machine_learning_runs)
            if not (token := page.next_page_token):
                return

    async def update(
        self, run: Run, mask: Iterable[str] = (), *, validate_only: bool = False
    ) -> Run:
        """Store the `mask` paths of `run` (by default its populated fields), under its etag."""
        request = pb.UpdateMachineLearningRunRequest(
            machine_learning_run=run,
            update_mask=FieldMask(paths=[mask] if isinstance(mask, str) else mask),
            validate_only=validate_only,
        )
        request.machine_learning_run.name = self.connection.name(run)
        return await self.connection.call(
            RUNS.UpdateMachineLearningRun, request, idempotent=not run.etag
        )

    async def modify(
        self, run: RunRef, change: Callable[[Run], object], *, timeout: float = 300.0
    ) -> Run:
        """Get the run, let `change` edit it in place, and store it; start over on a conflict.

        `change` may be called many times, and takes effect once. If a reply is lost and the
        run has changed meanwhile, this raises OutcomeUnknown rather than risk a second effect.
        """
        deadline = time.monotonic() + timeout
        pauses = backoff(0.02, 2.0)
        while True:
            current = await self.get(run)
            name, etag = current.name, current.etag
            change(current)
            current.name, current.etag = name, etag
            try:
                return await self.update(current, "*")
            except errors.Aborted:
                if time.monotonic() >= deadline:
                    raise
            await self.connection.transport.sleep(next(pauses))

    async def label(self, run: RunRef, labels: Mapping[str, object], *, etag: str = "") -> Run:
        """Set these labels, remove those whose value is None, and leave the rest."""
        if not labels:
            return await self.get(run)
        edit = Run(name=self.connection.name(run), etag=etag)
        fill(edit, {"labels": {key: value for key, value in labels.items() if value is not None}})
        return await self.update(edit, [names.key_path("labels", key) for key in labels])

    async def delete(
        self, run: RunRef, *, force: bool = False, allow_missing: bool = False, etag: str = ""
    ) -> Run:
        """Hide a run and keep its data. `force` cancels it if it is live."""
        request = pb.DeleteMachineLearningRunRequest(
            name=self.connection.name(run), force=force, allow_missing=allow_missing, etag=etag
        )
        return await self.connection.call(RUNS.DeleteMachineLearningRun, request, idempotent=False)

    async def undelete(self, run: RunRef, *, etag: str = "") -> Run:
        request = pb.UndeleteMachineLearningRunRequest(name=self.connection.name(run), etag=etag)
        return await self.connection.call(
            RUNS.UndeleteMachineLearningRun, request, idempotent=False
        )

    async def expunge(self, run: RunRef, *, etag: str = "") -> None:
        """Remove a finished run and all its data for good."""
        request = pb.ExpungeMachineLearningRunRequest(name=self.connection.name(run), etag=etag)
        await self.connection.call(RUNS.ExpungeMachineLearningRun, request, idempotent=False)

    async def cancel(self, run: RunRef, *, etag: str = "") -> Run:
        """Begin to stop a run for good; `wait` returns once it has stopped."""
        request = pb.CancelMachineLearningRunRequest(name=self.connection.name(run), etag=etag)
        return await self.connection.call(
            RUNS.CancelMachineLearningRun, request, idempotent=not etag
        )

    async def suspend(self, run: RunRef, *, etag: str = "") -> Run:
        request = pb.SuspendMachineLearningRunRequest(name=self.connection.name(run), etag=etag)
        return await self.connection.call(
            RUNS.SuspendMachineLearningRun, request, idempotent=not etag
        )

    async def resume(self, run: RunRef, *, etag: str = "") -> Run:
        request = pb.ResumeMachineLearningRunRequest(name=self.connection.name(run), etag=etag)
        return await self.connection.call(RUNS.ResumeMachineLearningRun, request, idempotent=False)

    async def heartbeat(self, run: RunRef) -> pb.HeartbeatMachineLearningRunResponse:
        """Tell the service that a tracked run is alive."""
        request = pb.HeartbeatMachineLearningRunRequest(name=self.connection.name(run))
        return await self.connection.call(RUNS.HeartbeatMachineLearningRun, request)

    def watch(
        self,
        run: RunRef | None = None,
        *,
        cursor: str = "",
        project: str | None = None,
        timeout: float | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Yield changes to one run, or to a project's, once each and in order, across outages."""
        request = pb.WatchMachineLearningRunsRequest(
            parent=self._parent(project),
            name="" if run is None else self.connection.name(run),
            cursor=cursor,
        )
        return self.connection.stream(
            RUNS.WatchMachineLearningRuns, request, _after_event, endless=True, timeout=timeout
        )

    async def wait(
        self,
        run: RunRef,
        *,
        until: Callable[[Run], object] | None = None,
        timeout: float | None = None,
    ) -> Run:
        """Return the run once it has finished, in whatever phase, or sooner if `until(run)`."""
        began = time.monotonic()
        while True:
            left = None if timeout is None else max(timeout - (time.monotonic() - began), 0)
            try:
                async with aclosing(self.watch(run, timeout=left)) as events:
                    async for event in events:
                        now = event.machine_learning_run
                        if event.type == Event.EXPUNGED:
                            raise errors.NotFound(f"Run {names.id_of(run)} was expunged.")
                        if now.name and (names.is_finished(now) or (until and until(now))):
                            return now
            except errors.OutOfRange:
                continue  # The cursor expired during an outage; a new watch starts with the run.
            except errors.DeadlineExceeded:
                raise errors.DeadlineExceeded(
                    f"Run {names.id_of(run)} has not finished after {timeout:g} s. It goes on."
                ) from None

    def _parent(self, project: str | None) -> str:
        return names.parent_of(project) if project else self.connection.parent


def _after_event(request: pb.WatchMachineLearningRunsRequest, event: Event) -> None:
    request.cursor = event.cursor or request.cursor
