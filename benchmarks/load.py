"""Closed-loop load through grpc.aio's client, with requests that are already serialized."""

import asyncio
import time
from collections.abc import Generator, Sequence

import grpc
import uvloop

# Yields each serialized request, and is sent its reply.
Caller = Generator[bytes, bytes, None]


def drive(address: str, path: str, token: str, callers: Sequence[Caller], seconds: float) -> int:
    """Keep one call of each caller in flight, and return how many succeeded. Any error raises."""
    metadata = (("authorization", f"Bearer {token}"),)

    async def repeat(method, caller: Caller, deadline: float) -> int:
        request, completed = next(caller), 0
        while time.perf_counter() < deadline:
            request = caller.send(await method(request, metadata=metadata))
            completed += 1
        return completed

    async def together() -> int:
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            method, deadline = channel.unary_unary(path), time.perf_counter() + seconds
            return sum(await asyncio.gather(*(repeat(method, each, deadline) for each in callers)))

    return uvloop.run(together())
