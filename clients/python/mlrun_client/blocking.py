"""Derives a blocking API from an async one, keeping its signatures and docstrings.

Over a BlockingTransport a coroutine never suspends, so one `send` runs it to its end. No event
loop or thread is involved, and it works inside a running loop, such as a notebook's.
"""

import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Concatenate, Final, Generic, ParamSpec, TypeVar, cast

from mlrun_client.connection import Api

A = TypeVar("A", bound=Api, covariant=True)
P = ParamSpec("P")
T = TypeVar("T")


class BlockingApi(Generic[A]):
    def __init__(self, api: A) -> None:
        self.api: Final = api
        self.connection = api.connection


def finish(operation: Awaitable[T]) -> T:
    """Run an operation of a blocking connection."""
    try:
        operation.__await__().send(None)
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("An operation of a blocking client awaited something of asyncio's.")


def blocking(
    operation: Callable[Concatenate[A, P], Awaitable[T]],
) -> Callable[Concatenate[BlockingApi[A], P], T]:
    @functools.wraps(operation)
    def method(self: BlockingApi[A], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(operation(self.api, *args, **kwargs))

    return method


def blocking_stream(
    operation: Callable[Concatenate[A, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[BlockingApi[A], P], Generator[T, None, None]]:
    @functools.wraps(operation)
    def method(
        self: BlockingApi[A], /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        items = operation(self.api, *args, **kwargs)
        try:
            while True:
                yield finish(anext(items))
        except StopAsyncIteration:
            return
        finally:
            finish(items.aclose())

    return method
