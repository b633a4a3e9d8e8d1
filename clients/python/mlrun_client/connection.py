"""Calls to one service, with authentication, retries, resumed streams and typed errors.

Every operation is written once, as a coroutine over a `Connection`. With an asyncio transport
that is the async API; `mlrun_client.blocking` derives the blocking API from it. To add an API:

    METRICS = methods_of(MetricServiceStub)

    class AsyncMetrics(Api):
        async def query(self, run: RunRef) -> QueryResponse:
            request = QueryRequest(run=self.connection.name(run))
            return await self.connection.call(METRICS.Query, request)

    class Metrics(BlockingApi[AsyncMetrics]):
        query = blocking(AsyncMetrics.query)    # `blocking_stream` for an async generator

Then give each client a property that returns it. Such code may await only the connection and
other APIs on it, never asyncio itself.
"""

import logging
import math
import os
import random
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import Any, TypeVar, cast

import grpc

from mlrun_client import errors, names
from mlrun_client.endpoint import Endpoint, resolve
from mlrun_client.home import default_home
from mlrun_client.transports import Method, Transport

Request = TypeVar("Request")
Reply = TypeVar("Reply")
Stub = TypeVar("Stub")

log = logging.getLogger("mlrun_client")

# A service that has never answered is more likely absent than restarting.
_FIRST_CONTACT_SECONDS = 2.0
_ENDPOINT_SECONDS = 0.1
_CONFLICTS = (errors.Aborted, errors.AlreadyExists, errors.FailedPrecondition, errors.NotFound)


class _MethodRecorder:
    def __getattr__(self, kind: str) -> Callable[..., Method]:
        return lambda path, request_serializer, response_deserializer, **_: Method(
            kind, path, request_serializer, response_deserializer
        )


def methods_of(stub: Callable[[grpc.Channel], Stub]) -> Stub:
    """A generated stub without a channel. Pass its methods to a `Connection`."""
    return stub(cast(grpc.Channel, _MethodRecorder()))


def backoff(first: float, longest: float) -> Iterator[float]:
    """Endless random pauses that grow, so that callers who collided drift apart."""
    ceiling = first
    while True:
        yield random.uniform(0, ceiling)
        ceiling = min(ceiling * 2, longest)


class Connection:
    """Safe to share between threads (blocking) or tasks (asyncio). It connects on first use."""

    def __init__(
        self,
        transport: Transport,
        address: str | None,
        token: str | None,
        project: str | None,
        home: str | os.PathLike[str] | None,
        timeout: float,
        retry_for: float,
    ) -> None:
        self.transport = transport
        self.home = Path(home).expanduser() if home else default_home()
        self.parent = names.parent_of(project or os.environ.get("MLRUN_PROJECT") or "default")
        self.timeout = timeout
        self.retry_for = retry_for
        self._address = address or os.environ.get("MLRUN_ADDRESS")
        self._token = token or os.environ.get("MLRUN_TOKEN")
        self._endpoint: Endpoint | None = None
        self._endpoint_expiry = 0.0
        self._has_answered = False

    @property
    def endpoint(self) -> Endpoint:
        """Looked up often: the service may have moved, and a stranger may hold its old port."""
        endpoint = self._endpoint
        if not endpoint or time.monotonic() > self._endpoint_expiry:
            endpoint = self._endpoint = resolve(self._address, self._token, self.home)
            self._endpoint_expiry = time.monotonic() + _ENDPOINT_SECONDS
        return endpoint

    def name(self, run: names.RunRef) -> str:
        return names.full_name(run, self.parent)

    async def call(
        self,
        method: "grpc.UnaryUnaryMultiCallable[Request, Reply]",
        request: Request,
        *,
        idempotent: bool = True,
        timeout: float | None = None,
    ) -> Reply:
        """Make a call, and repeat it while the service is unavailable.

        Clear `idempotent` if the service refuses a repeat of a call that succeeded: such a
        refusal then raises OutcomeUnknown.
        """
        timeout = self.timeout if timeout is None else timeout
        return cast(Reply, await self._call(method, lambda: request, idempotent, timeout))

    async def upload(
        self,
        method: "grpc.StreamUnaryMultiCallable[Request, Reply]",
        requests: Callable[[], Iterable[Request]],
        *,
        timeout: float | None = None,
    ) -> Reply:
        """Make a client-streaming call. Each try takes a new `requests()`."""
        failures: list[Exception] = []

        def recording_failure() -> Iterator[Request]:
            try:
                yield from requests()
            except Exception as failure:
                failures.append(failure)
                raise

        try:
            return cast(Reply, await self._call(method, recording_failure, True, timeout))
        except BaseException:
            # gRPC reports only that the call was cancelled.
            if failures:
                raise failures[0] from None
            raise

    async def stream(
        self,
        method: "grpc.UnaryStreamMultiCallable[Request, Reply]",
        request: Request,
        resume: Callable[[Request, Reply], None] | None = None,
        *,
        endless: bool = False,
        timeout: float | None = None,
    ) -> AsyncGenerator[Reply, None]:
        """Yield a server stream's replies, and reconnect when it breaks.

        `resume(request, reply)` edits the request so that it would continue after `reply`;
        without it, a stream that breaks after its first reply raises Unavailable. An `endless`
        stream outwaits any outage of a service that has once answered.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        outage: _Outage | None = None
        can_resume = True
        while True:
            began = time.monotonic()
            left = None if timeout is None else max(deadline - began, 0)
            try:
                replies = self.transport.stream(self.endpoint, cast(Method, method), request, left)
                async with aclosing(replies):
                    async for reply in replies:
                        self._has_answered, outage, can_resume = True, None, resume is not None
                        if resume:
                            resume(request, reply)
                        yield reply
                return
            except (grpc.RpcError, errors.Unavailable) as failure:
                error = self._explain(failure)
            if not (isinstance(error, errors.Unavailable) and can_resume):
                raise error
            if time.monotonic() >= deadline:
                raise errors.DeadlineExceeded(f"Time ran out. {error}")
            if outage is None:
                outlasts = endless and self._has_answered
                outage = _Outage(math.inf if outlasts else self._patience())
                if outlasts:
                    log.warning("Lost the connection to the service. Runs go on; reconnecting.")
            await outage.pause_or_raise(error, self.transport)

    async def _call(
        self, method: object, request: Callable[[], object], idempotent: bool, timeout: float | None
    ) -> object:
        outage: _Outage | None = None
        maybe_sent = False
        while True:
            try:
                to = self.endpoint
                reply = await self.transport.call(to, cast(Method, method), request(), timeout)
            except (grpc.RpcError, errors.Unavailable) as failure:
                error = self._explain(failure)
                if maybe_sent and not idempotent and isinstance(error, _CONFLICTS):
                    raise errors.OutcomeUnknown(
                        "The connection broke during a change, which may have been made."
                        f" Get the run to see. Repeating the change gave: {error}"
                    ) from error
                maybe_sent |= isinstance(failure, grpc.RpcError)
            else:
                self._has_answered = True
                return reply
            if not isinstance(error, errors.Unavailable):
                raise error
            outage = outage or _Outage(self._patience())
            await outage.pause_or_raise(error, self.transport)

    def _patience(self) -> float:
        return self.retry_for if self._has_answered else min(self.retry_for, _FIRST_CONTACT_SECONDS)

    def _explain(self, failure: grpc.RpcError | errors.Error) -> errors.Error:
        if isinstance(failure, errors.Error):
            return failure
        error, endpoint = _typed(failure), self._endpoint
        if not isinstance(error, errors.Unavailable | errors.Unauthenticated):
            return error
        self._endpoint = None
        where = f" at {endpoint.address}" if endpoint else ""
        if isinstance(error, errors.Unavailable) and not error.metadata:
            error.args = (
                f"Cannot reach the service{where}. Check MLRUN_ADDRESS, or start a local one with"
                f" `mlrunctl server start`. ({error})",
            )
        elif isinstance(error, errors.Unauthenticated) and endpoint and not endpoint.token:
            error.args = (
                f"The service{where} needs a token. Set MLRUN_TOKEN, or set MLRUN_HOME to its"
                " data dir if it runs on this machine.",
            )
        return error


class Api:
    """Operations on a connection, written as coroutines."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection


class _Outage:
    def __init__(self, patience: float) -> None:
        self._give_up_at = time.monotonic() + patience
        self._pauses = backoff(0.1, 1.0)

    async def pause_or_raise(self, error: errors.Error, transport: Transport) -> None:
        if time.monotonic() >= self._give_up_at:
            raise error
        await transport.sleep(next(self._pauses))


def _typed(failure: Any) -> errors.Error:
    from google.rpc import error_details_pb2, status_pb2

    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for key, value in failure.trailing_metadata() or ():
        if key == "grpc-status-details-bin":
            for detail in status_pb2.Status.FromString(value).details:
                _ = detail.Unpack(info) or detail.Unpack(bad_request)
    metadata = dict(info.metadata)
    if bad_request.field_violations:
        metadata["field"] = bad_request.field_violations[0].field
    code = failure.code().name
    kind = errors.BY_CODE.get(code, errors.Error)
    return kind(failure.details() or code, reason=info.reason, metadata=metadata)
