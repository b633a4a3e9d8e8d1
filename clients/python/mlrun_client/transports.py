"""The only code that differs between `Client` and `AsyncClient`: how they wait for gRPC."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import grpc

from mlrun_client import errors
from mlrun_client.endpoint import Address, Endpoint

T = TypeVar("T")

_OPTIONS = (
    # The service allows a ping every 10 s. Without pings a half-open stream hangs for ever.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The default backoff grows to two minutes, long after a restarted service is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", 64 << 20),
)


class Method(NamedTuple):
    """One method of a generated stub, before it is bound to a channel."""

    kind: str
    path: str
    serialize: Callable[[Any], bytes]
    parse: Callable[[bytes], Any]


class Transport(ABC):
    """Raises grpc.RpcError. Channels stay open until `close`: other calls may be using them."""

    _grpc: ModuleType

    def __init__(self, ca_file: str | os.PathLike[str] | None) -> None:
        self._ca_file = ca_file or os.environ.get("MLRUN_CA_FILE")
        self._channels: dict[Address, Any] = {}
        self._bound: dict[tuple[Address, str], Any] = {}

    @abstractmethod
    async def call(self, to: Endpoint, method: Method, request: Any, timeout: float | None) -> Any:
        """Make a call that has one reply."""

    @abstractmethod
    def stream(
        self, to: Endpoint, method: Method, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        """Yield a call's replies. Closing the generator cancels the call."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def offload(self, work: Callable[[], T]) -> T:
        """Do slow file or CPU work without holding up an event loop."""

    @abstractmethod
    async def close(self) -> None: ...

    def _start(self, to: Endpoint, method: Method, request: Any, timeout: float | None) -> Any:
        key = (to.address, method.path)
        if key not in self._bound:
            bind = getattr(self._channel(to.address), method.kind)
            self._bound[key] = bind(method.path, method.serialize, method.parse)
        metadata = (("authorization", f"Bearer {to.token}"),) if to.token else ()
        return self._bound[key](request, timeout=timeout, metadata=metadata)

    def _channel(self, address: Address) -> Any:
        if address in self._channels:
            return self._channels[address]
        options = (*_OPTIONS, ("grpc.enable_http_proxy", int(not address.is_loopback())))
        if address.tls:
            channel = self._grpc.secure_channel(address.target, self._credentials(), options)
        else:
            channel = self._grpc.insecure_channel(address.target, options)
        return self._channels.setdefault(address, channel)

    def _credentials(self) -> grpc.ChannelCredentials:
        try:
            roots = Path(self._ca_file).read_bytes() if self._ca_file else None
        except OSError as error:
            raise errors.invalid("MLRUN_CA_FILE", str(error)) from None
        return grpc.ssl_channel_credentials(roots)

    def _take_channels(self) -> list[Any]:
        channels, self._channels, self._bound = self._channels, {}, {}
        return list(channels.values())


class BlockingTransport(Transport):
    """Its coroutines block and never suspend, so they need no event loop."""

    _grpc = grpc

    async def call(self, to: Endpoint, method: Method, request: Any, timeout: float | None) -> Any:
        return self._start(to, method, request, timeout)

    async def stream(
        self, to: Endpoint, method: Method, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        replies = self._start(to, method, request, timeout)
        try:
            for reply in replies:
                yield reply
        finally:
            replies.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return work()

    async def close(self) -> None:
        for channel in self._take_channels():
            channel.close()


class AsyncioTransport(Transport):
    _grpc = grpc.aio

    async def call(self, to: Endpoint, method: Method, request: Any, timeout: float | None) -> Any:
        if method.kind == "stream_unary":
            request = _made_in_threads(request)
        return await self._start(to, method, request, timeout)

    async def stream(
        self, to: Endpoint, method: Method, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        replies = self._start(to, method, request, timeout)
        try:
            while (reply := await replies.read()) is not grpc.aio.EOF:
                yield reply
        finally:
            replies.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    async def close(self) -> None:
        for channel in self._take_channels():
            await channel.close()


async def _made_in_threads(requests: Iterator[T]) -> AsyncGenerator[T, None]:
    """Making an upload's next request reads and hashes files."""
    while (request := await asyncio.to_thread(next, requests, None)) is not None:
        yield request
