"""Keeps a crowd of busy tasks from starving the calls that share their event loop."""

import asyncio
import time

_WORK_SECONDS = 0.002
_LONGEST_REST_SECONDS = 0.02


class Turns:
    """Lets tasks work one at a time and, while they queue, for about half of the time.

    Yielding is not enough: grpc.aio needs several passes of the loop to accept each call.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._queued = 0
        self._rested_at = 0.0

    async def take(self) -> None:
        """The turn lasts until the task next waits."""
        if not self._queued:
            self._rested_at = time.monotonic()
        self._queued += 1
        try:
            async with self._queue:
                worked = time.monotonic() - self._rested_at
                if worked < _WORK_SECONDS:
                    await asyncio.sleep(0)
                else:
                    await asyncio.sleep(min(worked, _LONGEST_REST_SECONDS))
                    self._rested_at = time.monotonic()
        finally:
            self._queued -= 1
