"""The two clients. `mlrun_client.connection` says how to add an API to them."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Self

from mlrun_client.artifacts import Artifacts, AsyncArtifacts
from mlrun_client.blocking import BlockingApi, blocking, blocking_stream, finish
from mlrun_client.connection import Connection
from mlrun_client.explain import AsyncExplain
from mlrun_client.logs import AsyncLogs
from mlrun_client.runs import AsyncRuns
from mlrun_client.sweeps import AsyncSweeps, Sweeps
from mlrun_client.transports import AsyncioTransport, BlockingTransport

if TYPE_CHECKING:
    from mlrun_client.metrics import AsyncMetrics, Metrics
    from mlrun_client.tokens import AsyncTokens, Tokens


class _Operations(AsyncRuns, AsyncLogs, AsyncExplain):
    """What both clients offer."""


class AsyncClient(_Operations):
    """`Client` for asyncio: await its methods, and use `async for` on its iterators."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        project: str | None = None,
        home: str | os.PathLike[str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
        retry_for: float = 30.0,
    ) -> None:
        transport = AsyncioTransport(ca_file)
        super().__init__(Connection(transport, address, token, project, home, timeout, retry_for))

    @property
    def artifacts(self) -> AsyncArtifacts:
        return AsyncArtifacts(self.connection)

    @property
    def sweeps(self) -> AsyncSweeps:
        return AsyncSweeps(self.connection)

    @property
    def tokens(self) -> "AsyncTokens":
        from mlrun_client.tokens import AsyncTokens

        return AsyncTokens(self.connection)

    @cached_property
    def metrics(self) -> "AsyncMetrics":
        from mlrun_client.metrics import AsyncMetrics

        return AsyncMetrics(self.connection)

    async def close(self) -> None:
        await self.connection.transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Client(BlockingApi[_Operations]):
    """Launches, follows and edits runs. Threads may share one.

    Settings default to MLRUN_ADDRESS, MLRUN_TOKEN, MLRUN_PROJECT, MLRUN_HOME and MLRUN_CA_FILE,
    and then to the service that runs in the home. `timeout` limits one call, and `retry_for` how
    long calls are repeated while the service is unavailable; both are in seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        project: str | None = None,
        home: str | os.PathLike[str] | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
        retry_for: float = 30.0,
    ) -> None:
        transport = BlockingTransport(ca_file)
        connection = Connection(transport, address, token, project, home, timeout, retry_for)
        super().__init__(_Operations(connection))

    @property
    def artifacts(self) -> Artifacts:
        return Artifacts(AsyncArtifacts(self.connection))

    @property
    def sweeps(self) -> Sweeps:
        return Sweeps(AsyncSweeps(self.connection))

    @property
    def tokens(self) -> "Tokens":
        from mlrun_client.tokens import AsyncTokens, Tokens

        return Tokens(AsyncTokens(self.connection))

    @cached_property
    def metrics(self) -> "Metrics":
        from mlrun_client.metrics import AsyncMetrics, Metrics

        return Metrics(AsyncMetrics(self.connection))

    def close(self) -> None:
        finish(self.connection.transport.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    create = blocking(_Operations.create)
    get = blocking(_Operations.get)
    list = blocking_stream(_Operations.list)
    list_page = blocking(_Operations.list_page)
    update = blocking(_Operations.update)
    modify = blocking(_Operations.modify)
    label = blocking(_Operations.label)
    delete = blocking(_Operations.delete)
    undelete = blocking(_Operations.undelete)
    expunge = blocking(_Operations.expunge)
    cancel = blocking(_Operations.cancel)
    suspend = blocking(_Operations.suspend)
    resume = blocking(_Operations.resume)
    heartbeat = blocking(_Operations.heartbeat)
    describe_service = blocking(_Operations.describe_service)
    watch = blocking_stream(_Operations.watch)
    wait = blocking(_Operations.wait)
    logs = blocking_stream(_Operations.logs)
    append_logs = blocking(_Operations.append_logs)
    explain = blocking(_Operations.explain)
    monitored_events = blocking_stream(_Operations.monitored_events)
    rerun = blocking(_Operations.rerun)
