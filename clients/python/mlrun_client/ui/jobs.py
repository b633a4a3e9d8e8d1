"""Background work that keeps part of a page current, and ends with it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from nicegui import background_tasks, ui

from mlrun_client import errors

# A refresh waits this many times as long as the last one took, to spare a busy service.
_REST_FACTOR = 5
_LONGEST_REST_SECONDS = 10
_SETTLE_SECONDS = 0.25

OUTAGES = (errors.Unavailable, errors.DeadlineExceeded, errors.Unauthenticated)
"""The page's banner reports these, so nothing else needs to."""

Work = Callable[[], Awaitable[object]]


class Jobs:
    """Pages poll: metrics and replicas make no watch events, and a poll needs no catching up."""

    def __init__(self) -> None:
        self.visible = asyncio.Event()
        self.visible.set()
        self._tasks: set[asyncio.Task[object]] = set()
        self._first_passes: list[asyncio.Event] = []
        self._children: list[Jobs] = []

    def child(self) -> "Jobs":
        """Jobs that end with these, and that can be stopped and replaced by themselves."""
        child = Jobs()
        child.visible = self.visible
        self._children.append(child)
        return child

    def start(self, work: Work) -> None:
        client = ui.context.client

        async def in_page() -> object:
            with client:
                return await work()

        task = background_tasks.create(in_page())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def every(
        self, seconds: float, refresh: Work, report: Callable[[str], object], awaited: bool = True
    ) -> None:
        """Refresh now and again and again. `report` gets each error's text, or "" for none.

        `settle` waits for the first refresh if it is `awaited`.
        """
        passed = asyncio.Event()
        if awaited:
            self._first_passes.append(passed)

        async def repeat() -> None:
            while True:
                began = time.monotonic()
                try:
                    await refresh()
                    report("")
                except OUTAGES:
                    began = time.monotonic()
                except errors.Error as error:
                    report(str(error))
                passed.set()
                rest = min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST_SECONDS)
                await asyncio.sleep(max(seconds, rest))
                await self.visible.wait()

        self.start(repeat)

    async def settle(self) -> None:
        """Wait briefly for the first refreshes, so that most pages arrive whole."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                for passed in self._first_passes:
                    await passed.wait()
                for child in self._children:
                    await child.settle()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        for child in self._children:
            child.stop()
        self._first_passes.clear()
        self._children.clear()
