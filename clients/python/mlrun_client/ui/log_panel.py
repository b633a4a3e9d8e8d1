"""The end of a run's log, followed. The service searches it, so its length does not matter."""

import asyncio
import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import aclosing, suppress

from nicegui import ui

from mlrun_api.v1.logs_pb2 import StreamLogsResponse
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.output import shorten
from mlrun_client.ui.ansi import Painter
from mlrun_client.ui.jobs import Jobs
from mlrun_client.ui.page import Page, url
from mlrun_client.ui.widgets import Component, Notice, button, card, search_box

_TAILS = (500, 5000, 20_000)
_LINE_LENGTH = 4000
_FLUSH_SECONDS = 0.1
_DRAW_SECONDS = 10
_REST_FACTOR = 3
_MOST_UNFINISHED = 16
_COLOURS = 6


class LogView(Component, component="log_view.js"):
    """Lines travel as calls of `reset` and `add`, so that none is sent twice."""


class _Tail:
    """What the browser has yet to get. Under a flood, only the last `size` lines are kept."""

    def __init__(self, size: int) -> None:
        self.cursor = ""
        self.replicas: set[str] = set()
        self.is_caught_up = False
        self.has_news = asyncio.Event()
        self._lines: deque[tuple[str, str]] = deque(maxlen=size)
        self._size = size
        self._unfinished: dict[str, str] = {}
        self._painters: defaultdict[str, Painter] = defaultdict(Painter)
        self._attempt = 1

    def take(self, message: StreamLogsResponse) -> None:
        self.cursor = message.cursor or self.cursor
        if replica := message.replica:
            self.replicas.add(replica)
            if message.attempt not in (0, self._attempt):
                self._attempt = message.attempt
                self._unfinished.clear()
                self._painters.clear()
                self._lines.append(("", f"Attempt {message.attempt}"))
        if message.notice or message.gap:
            self._lines.append(("", message.notice or f"Gap in {replica}: {message.gap}"))
        self._unfinished.pop(replica, None)
        if message.partial:
            self._unfinished[replica] = message.text
        elif message.text:
            lines = message.text.removesuffix("\n").rsplit("\n", self._size)[-self._size :]
            self._lines.extend((replica, line) for line in lines)
        self.has_news.set()

    def drain(self) -> tuple[list[object], list[object]]:
        """New lines, and the present state of those that have not ended."""
        lines = [_line(self._painters[replica], replica, text) for replica, text in self._lines]
        unfinished = sorted(self._unfinished.items())[:_MOST_UNFINISHED]
        self._lines.clear()
        self.has_news.clear()
        return lines, [_line(Painter(), replica, text) for replica, text in unfinished]


def _line(painter: Painter, replica: str, text: str) -> object:
    role, _, index = replica.rpartition("-")
    colour = (zlib.crc32(role.encode()) + int(index or 0)) % _COLOURS
    return replica, colour, painter.paint(shorten(text, _LINE_LENGTH))


class LogPanel:
    def __init__(self, page: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
        self._page, self._run = page, run
        self._jobs = jobs.child()
        self._size = _TAILS[0]
        self._replicas = {page.get("replica")}
        with card("Logs", "logs") as head:
            with head:
                ui.space()
                search_box("Search the log", page.get("search"), lambda to: self._ask(search=to))
                self._chooser = ui.select(
                    self._replica_options(),
                    value=page.get("replica"),
                    on_change=lambda event: self._ask(replica=event.value),
                ).props("aria-label=Replica")
                self._download = button("Download", icon="download")
            self._problem = Notice()
            self._view = LogView().on("earlier", self._show_more)
        self._load()

    def _replica_options(self) -> dict[str, str]:
        known = sorted(filter(None, self._replicas), key=lambda name: (len(name), name))
        return {"": "All replicas"} | {name: name for name in known}

    def _ask(self, **changes: str) -> None:
        self._page.set(**changes)
        self._size = _TAILS[0]
        self._load()

    def _show_more(self) -> None:
        self._size = next((size for size in _TAILS if size > self._size), self._size)
        self._load()

    def _load(self) -> None:
        client, size = self._page.client, self._size
        replica, search = self._page.get("replica"), self._page.get("search")
        link = url("/download/log", run=self._run().name, replica=replica, contains=search)
        self._download.props["href"] = link
        tail, was_finished = _Tail(size), names.is_finished(self._run())

        async def read(follow: bool) -> None:
            messages = client.logs(
                self._run(),
                follow=follow,
                tail=size,
                cursor=tail.cursor,
                replica=replica,
                contains=search,
            )
            async with aclosing(messages):
                async for message in messages:
                    tail.take(message)

        async def follow() -> None:
            if not tail.is_caught_up:
                await read(follow=False)
                tail.is_caught_up = True
                tail.has_news.set()
            # Only a tracked run's log can grow after the run has finished.
            if not (was_finished and self._run().HasField("spec")):
                await read(follow=not names.is_finished(self._run()))

        async def send() -> None:
            await self._view.client.connected(timeout=None)
            self._view.run_method("reset", size, search, size < _TAILS[-1], size > _TAILS[0])
            while True:
                await tail.has_news.wait()
                self._note_replicas(tail.replicas)
                began = time.monotonic()
                # The browser sets the pace, or a flood of output would leave no time for a click.
                with suppress(TimeoutError):
                    await self._view.run_method("add", *tail.drain(), timeout=_DRAW_SECONDS)
                took = time.monotonic() - began
                await asyncio.sleep(min(max(_FLUSH_SECONDS, _REST_FACTOR * took), _DRAW_SECONDS))
                await self._jobs.visible.wait()

        self._jobs.stop()
        self._jobs.start(send)
        self._jobs.every(1, follow, self._problem.say, awaited=False)

    def _note_replicas(self, printing: set[str]) -> None:
        attempts = self._run().status.attempts[-1:]
        known = printing | {replica.name for each in attempts for replica in each.replicas}
        if not known <= self._replicas:
            self._replicas |= known
            self._chooser.set_options(self._replica_options())
