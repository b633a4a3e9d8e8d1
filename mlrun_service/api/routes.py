"""Serves a servicer's methods behind authentication and error mapping.

A servicer is a plain object with one method for each RPC. A method takes the request (or an async
iterator of them) and returns or yields replies, as messages or already serialized.
"""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message

from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.statuses import abort
from mlrun_service.runs.errors import InvalidArgument

_Context = grpc.aio.ServicerContext[Any, Any]
_HANDLER_KINDS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
}


class Routes:
    def __init__(self, server: grpc.aio.Server, authenticator: Authenticator) -> None:
        self.services: list[ServiceDescriptor] = []
        self._server = server
        self._authenticator = authenticator

    def add(self, service: ServiceDescriptor, servicer: object) -> None:
        handlers = {
            method.name: _HANDLER_KINDS[method.client_streaming, method.server_streaming](
                self._guard(method, getattr(servicer, method.name))
            )
            for method in service.methods
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        self.services.append(service)

    def _guard(
        self, method: MethodDescriptor, handle: Callable[[Any], Any]
    ) -> Callable[[Any, _Context], Awaitable[bytes | None]]:
        request_type = message_factory.GetMessageClass(method.input_type)
        authenticate = self._authenticator.check

        def parse_one(data: bytes) -> Message:
            try:
                return request_type.FromString(data)
            except DecodeError:
                problem = f"it is not a valid {method.input_type.name}. Check its text is UTF-8."
                raise InvalidArgument("request", problem) from None

        async def parse_each(stream: AsyncIterator[bytes]) -> AsyncIterator[Message]:
            async for data in stream:
                yield parse_one(data)

        parse: Callable[[Any], Any] = parse_each if method.client_streaming else parse_one

        async def reply_once(received: Any, context: _Context) -> bytes:
            try:
                authenticate(context)
                return _serialized(await handle(parse(received)))
            except Exception as error:
                await abort(context, error)

        async def reply_many(received: Any, context: _Context) -> None:
            try:
                authenticate(context)
                async with contextlib.aclosing(handle(parse(received))) as replies:
                    async for reply in replies:
                        await context.write(_serialized(reply))
            except grpc.aio.BaseError:
                raise  # the caller has gone
            except Exception as error:
                await abort(context, error)

        return reply_many if method.server_streaming else reply_once


def _serialized(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()
