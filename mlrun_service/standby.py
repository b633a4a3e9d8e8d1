"""A replica that does not lead: it passes every call on to the one that does."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from mlrun_service.api.statuses import abort
from mlrun_service.listener import Listener, new_server
from mlrun_service.runs.errors import Unavailable

# Long enough for a takeover, so that a call made during one succeeds.
_WAIT_FOR_LEADER_SECONDS = 15.0
_FORWARDED = "mlrun-forwarded"
_HOP_BY_HOP = ("user-agent", "grpc-accept-encoding")


class Standby(grpc.GenericRpcHandler):
    """It checks no token: the leader does, as the caller's metadata travels with the call."""

    def __init__(self, listener: Listener) -> None:
        self.health = health.aio.HealthServicer()
        self._listener = listener
        self._leader: tuple[int, str] | None = None
        self._channel: grpc.aio.Channel | None = None
        self._closed = False

    async def follow(self, leader: tuple[int, str] | None) -> None:
        """Forward to this term's leader. Calls under way to an earlier one end as UNAVAILABLE."""
        if leader != self._leader:
            self._leader = leader
            old, self._channel = self._channel, self._listener.dial(leader[1]) if leader else None
            if old:
                await old.close()
        statuses = health_pb2.HealthCheckResponse
        await self.health.set("", statuses.SERVING if leader else statuses.NOT_SERVING)

    async def close(self) -> None:
        self._closed = True
        await self.follow(None)

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        async def forward(
            requests: AsyncIterator[bytes], context: grpc.aio.ServicerContext[bytes, bytes]
        ) -> None:
            await self._forward(handler_call_details.method, requests, context)

        # On the wire, every kind of call is a stream each way.
        return grpc.stream_stream_rpc_method_handler(forward)

    async def _forward(
        self,
        method: str,
        requests: AsyncIterator[bytes],
        context: grpc.aio.ServicerContext[bytes, bytes],
    ) -> None:
        metadata = [
            pair for pair in context.invocation_metadata() or () if pair[0] not in _HOP_BY_HOP
        ]
        # Two replicas that each think the other leads must not pass a call back and forth.
        channel = None if _FORWARDED in dict(metadata) else await self._ready_channel()
        changing = Unavailable("The replicas are changing leader. Call again.", reason="NO_LEADER")
        if channel is None:
            await abort(context, changing)
        invoke: grpc.aio.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(method)
        call = invoke(
            requests, metadata=(*metadata, (_FORWARDED, "1")), timeout=context.time_remaining()
        )
        try:
            async for reply in call:
                await context.write(reply)
        except (grpc.aio.AioRpcError, asyncio.CancelledError) as error:
            if (
                isinstance(error, grpc.aio.AioRpcError)
                and error.code() != grpc.StatusCode.CANCELLED
            ):
                trailers = tuple(error.trailing_metadata() or ())
                await context.abort(error.code(), error.details() or "", trailers)
            if context.done():
                raise
            await abort(context, changing)
        finally:
            call.cancel()

    async def _ready_channel(self) -> grpc.aio.Channel | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_LEADER_SECONDS):
                while not self._closed:
                    channel = self._channel
                    if channel and channel.get_state(True) == grpc.ChannelConnectivity.READY:
                        return channel
                    await asyncio.sleep(0.02)
        return None


@contextlib.asynccontextmanager
async def standing_by(listener: Listener) -> AsyncIterator[Standby]:
    standby = Standby(listener)
    server = new_server()
    health_pb2_grpc.add_HealthServicer_to_server(standby.health, server)
    server.add_generic_rpc_handlers([standby])
    await standby.follow(None)
    await listener.start(server)
    try:
        yield standby
    finally:
        await standby.close()
        await server.stop(0.5)
