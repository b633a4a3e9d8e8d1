"""Background work that must outlive its own errors."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any


def backoff_delays(first: float = 0.25, longest: float = 10.0) -> Iterator[float]:
    while True:
        yield first
        first = min(first * 2, longest)


async def first_set(*events: asyncio.Event, timeout: float | None = None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_all(waits)


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
