"""Serves a servicer's methods behind authentication, access rules, limits and error mapping.

A servicer is a plain object with one method for each RPC. A method takes the request (or an async
iterator of them) and returns or yields replies, as messages or already serialized.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from mlrun_service.api.access_rules import rule_for
from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.statuses import abort, code_of
from mlrun_service.control.callers import Holder
from mlrun_service.runs.access import ALL_PROJECTS, CALLER
from mlrun_service.runs.errors import InvalidArgument

_Context = grpc.aio.ServicerContext[Any, Any]
_Serve = Callable[[Holder, Any, _Context], Awaitable[bytes | None]]
# Hears of each call as it ends: SERVICE/METHOD, the status code's name, and its seconds.
Observer = Callable[[str, str, float], None]

# A write is carried out even if its caller hangs up, so it counts for a while longer.
_ABANDONED_WRITE_SECONDS = 2.0


class Routes:
    def __init__(self, server: grpc.aio.Server, authenticator: Authenticator) -> None:
        self.services: list[ServiceDescriptor] = []
        self.authenticator = authenticator
        self.observer: Observer | None = None
        self._server = server

    def add(self, service: ServiceDescriptor, servicer: object) -> None:
        """Raises LookupError if a method has no access rule."""
        handlers = {method.name: self._handler(method, servicer) for method in service.methods}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        self.services.append(service)

    def _handler(self, method: MethodDescriptor, servicer: object) -> Any:
        route = _Route(method, getattr(servicer, method.name))
        kinds: dict[tuple[bool, bool], tuple[Callable[..., Any], _Serve]] = {
            (False, False): (grpc.unary_unary_rpc_method_handler, route.reply_once),
            (False, True): (grpc.unary_stream_rpc_method_handler, route.reply_many),
            (True, False): (grpc.stream_unary_rpc_method_handler, route.take_many),
        }
        make_handler, serve = kinds[method.client_streaming, method.server_streaming]
        path = f"{method.containing_service.full_name}/{method.name}"
        authenticate = self.authenticator.check

        async def guarded(received: Any, context: _Context) -> bytes | None:
            began, code = time.perf_counter(), "CANCELLED"
            try:
                holder = authenticate(context)
                CALLER.set(holder.caller)
                reply = await serve(holder, received, context)
                code = "OK"
                return reply
            except _CallerGone:
                return None
            except Exception as error:
                code = code_of(error)
                await abort(context, error)
            finally:
                if self.observer:
                    self.observer(path, code, time.perf_counter() - began)

        return make_handler(guarded)


class _CallerGone(Exception):
    pass


class _Route:
    def __init__(self, method: MethodDescriptor, handle: Callable[[Any], Any]) -> None:
        self._rule = rule_for(method)
        self._request_type = message_factory.GetMessageClass(method.input_type)
        self._handle = handle

    async def reply_once(self, holder: Holder, data: bytes, _: _Context) -> bytes:
        allowance = holder.writes if self._rule.writes else holder.reads
        size = len(data)
        allowance.take(size)
        is_abandoned = False
        try:
            return _serialized(await self._handle(self._authorized(holder, data)))
        except asyncio.CancelledError:
            is_abandoned = self._rule.writes
            raise
        finally:
            if is_abandoned:
                loop = asyncio.get_running_loop()
                loop.call_later(_ABANDONED_WRITE_SECONDS, allowance.release, size)
            else:
                allowance.release(size)

    async def reply_many(self, holder: Holder, data: bytes, context: _Context) -> None:
        async with (
            holder.open_stream(len(data)),
            contextlib.aclosing(self._handle(self._authorized(holder, data))) as replies,
        ):
            async for reply in replies:
                serialized = _serialized(reply)
                try:
                    await context.write(serialized)
                except Exception:
                    raise _CallerGone from None

    async def take_many(self, holder: Holder, stream: AsyncIterator[bytes], _: _Context) -> bytes:
        async def requests(request: Message, size: int) -> AsyncGenerator[Message, None]:
            while True:
                holder.writes.take(size)
                try:
                    yield request
                finally:
                    holder.writes.release(size)
                if (data := await anext(stream, None)) is None:
                    return
                request, size = self._parsed(data), len(data)

        async with holder.open_stream(0):
            first = await anext(stream, b"")
            async with contextlib.aclosing(
                requests(self._authorized(holder, first), len(first))
            ) as taken:
                return _serialized(await self._handle(taken))

    def _authorized(self, holder: Holder, data: bytes) -> Message:
        request, caller, role = self._parsed(data), holder.caller, self._rule.role
        if not caller.has(role, ALL_PROJECTS):
            for project in self._rule.projects(request):
                caller.require(role, project)
        return request

    def _parsed(self, data: bytes) -> Message:
        try:
            return self._request_type.FromString(data)
        except DecodeError:
            kind = self._request_type.DESCRIPTOR.name
            problem = f"it is not a valid {kind}. Check its text is UTF-8."
            raise InvalidArgument("request", problem) from None


def _serialized(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()
