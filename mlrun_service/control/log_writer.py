"""Adds one source's output to the archive, and what it reports to the run's series."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from mlrun_service.backends.base import LogRead
from mlrun_service.control.curves import compute
from mlrun_service.control.metric_commit import Delivery
from mlrun_service.control.metric_recording import MetricRecorder
from mlrun_service.runs.errors import ResourceExhausted, Unavailable
from mlrun_service.runs.lines import split_lines, to_text
from mlrun_service.runs.names import RunName
from mlrun_service.runs.series.reports import (
    Report,
    Reporter,
    Sifted,
    may_be_marked,
    sift,
    sift_text,
    split_held,
)
from mlrun_service.runs.series.summaries import Note
from mlrun_service.store.logs import ChunkKind, LogStore, Progress, Source
from mlrun_service.store.sql import Statement

_log = logging.getLogger(__name__)

PASSING_ERRORS = (Unavailable, ResourceExhausted)
_PAUSES_BEFORE_GIVING_UP = (0.05, 0.25, 0.0)
_POINTS_LOST = Note.warning(
    "could not be recorded",
    "Some printed metrics could not be recorded. The service's own log says why.",
)


@dataclass
class LogWriter:
    """A source has one writer at a time, and its calls do not overlap."""

    logs: LogStore
    recorder: MetricRecorder
    run: RunName
    source: Source
    rank: int  # of the source's first process
    progress: Progress
    cap: int
    secrets: Sequence[bytes] = ()

    def __post_init__(self) -> None:
        # An unfinished line that viewers have not been shown.
        self.is_holding_back = bool(self.progress.unfinished)
        self.has_reported = False

    async def write(self, read: LogRead, *, show_unfinished: bool = False) -> bool:
        """Commit a read with its position and its points.

        Returns whether the replica itself printed any of it.
        """
        for pause in _PAUSES_BEFORE_GIVING_UP:
            try:
                return await self._write(read, show_unfinished, with_report=True)
            except PASSING_ERRORS:
                raise
            except Exception:
                if not may_be_marked(self.progress.unfinished + read.data):
                    raise
                _log.exception("Could not record the points of %s in %s", self.source, self.run)
                await asyncio.sleep(pause)
        # The log and the run must be able to end, whatever is wrong with these points.
        is_activity = await self._write(read, show_unfinished, with_report=False)
        with contextlib.suppress(Exception):
            await self._record(Report(notes=[_POINTS_LOST]), ())
        return is_activity

    async def _write(self, read: LogRead, show_unfinished: bool, *, with_report: bool) -> bool:
        chunks: list[tuple[ChunkKind, str]] = []
        unfinished = self.progress.unfinished
        if read.gap:
            if cut_short := split_held(unfinished)[0]:
                chunks.append((ChunkKind.LINES, to_text(cut_short + b"\n")))
            chunks.append((ChunkKind.GAP, read.gap))
            unfinished = b""
        sifted = (
            await self._sift(unfinished, read) if with_report else sift_text(unfinished, read.data)
        )
        visible, held, is_activity, report = sifted
        whole, unfinished = split_lines(visible, self.secrets)
        if whole:
            chunks.append((ChunkKind.LINES, to_text(whole)))
        # Most unfinished lines are ended by the very next read, and are not worth showing.
        was_shown = bool(self.progress.unfinished) and not (self.is_holding_back or whole)
        shown = bool(unfinished) and (show_unfinished or was_shown or b"\r" in read.data)
        if shown:
            chunks.append((ChunkKind.PARTIAL, to_text(unfinished)))
        has_report = bool(report.points or report.notes)
        self.progress = await self.logs.append(
            self.source,
            self.progress,
            chunks=chunks,
            time_ns=read.time_ns,
            position=read.position,
            unfinished=unfinished + held,
            cap=self.cap,
            commit=functools.partial(self._record, report) if has_report else None,
        )
        self.is_holding_back = bool(unfinished) and not shown
        self.has_reported |= has_report
        return is_activity

    async def show_unfinished(self, time_ns: int) -> None:
        await self.write(LogRead(b"", time_ns, self.progress.position), show_unfinished=True)

    async def end(self, time_ns: int) -> None:
        """End the last line, and a hidden one within it, if the replica did not."""
        while self.progress.unfinished:
            await self.write(LogRead(b"\n", time_ns, self.progress.position))

    async def _sift(self, unfinished: bytes, read: LogRead) -> Sifted:
        data = unfinished + read.data
        if not may_be_marked(data):
            return Sifted(data, b"", bool(read.data), Report())
        await self.recorder.get_ready()
        reporter = Reporter(self.source.attempt, self.source.replica, self.rank)
        time_ms = read.time_ns // 10**6
        return await compute(
            len(data), lambda: sift(unfinished, read.data, reporter, time_ms, self.secrets)
        )

    async def _record(self, report: Report, statements: Sequence[Statement]) -> None:
        await self.recorder.record(self.run, self.source.run, Delivery(report, also=statements))
