"""Tells streams that there is something new to read."""

import asyncio
import contextlib
from collections.abc import Awaitable, Hashable, Iterator
from typing import Protocol

from mlrun_service.runs.errors import Unavailable


class Wait(Protocol):
    def __call__(self, timeout: float | None = None) -> Awaitable[bool]:
        """True once there has been a wake-up since the last call, or False after `timeout`."""


class Wakeups:
    """A run's name is woken by each of its events, and `ANY_RUN` by every run's."""

    ANY_RUN = "*"

    def __init__(self) -> None:
        self._listeners: dict[Hashable, set[asyncio.Event]] = {}
        self._closed = False

    def wake(self, topic: Hashable) -> None:
        for listener in self._listeners.get(topic, ()):
            listener.set()

    def close(self) -> None:
        """End every stream that waits here, so that its client resumes elsewhere or later."""
        self._closed = True
        for topic in self._listeners:
            self.wake(topic)

    @contextlib.contextmanager
    def listen(self, *topics: Hashable) -> Iterator[Wait]:
        """Listen before the first read, so that nothing falls between a read and a wait."""
        listener = asyncio.Event()

        async def wait(timeout: float | None = None) -> bool:
            woken = self._closed or await wait_and_clear(listener, timeout)
            if self._closed:
                raise Unavailable("The service is stopping. Call again with the last cursor.")
            return woken

        for topic in topics:
            self._listeners.setdefault(topic, set()).add(listener)
        try:
            yield wait
        finally:
            for topic in topics:
                self._listeners[topic].discard(listener)
                if not self._listeners[topic]:
                    del self._listeners[topic]


async def wait_and_clear(event: asyncio.Event, timeout: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    woken = event.is_set()
    event.clear()
    return woken
