"""Adds one source's output to the archive."""

import re
from collections.abc import Sequence

from mlrun_service.backends.base import LogRead
from mlrun_service.runs.lines import split_lines, to_text
from mlrun_service.store.logs import ChunkKind, LogStore, Progress, Source


class LogWriter:
    """A source has one writer at a time, and its calls do not overlap."""

    def __init__(
        self,
        logs: LogStore,
        source: Source,
        progress: Progress,
        cap: int,
        secrets: Sequence[bytes] = (),
    ) -> None:
        self.progress = progress
        # An unfinished line that viewers have not been shown.
        self.is_holding_back = bool(progress.unfinished)
        self._logs = logs
        self._source = source
        self._cap = cap
        self._secrets = secrets

    async def write(self, read: LogRead, *, show_unfinished: bool = False) -> bool:
        """Commit a read with its position. Returns whether the replica itself printed any of it."""
        chunks: list[tuple[ChunkKind, str]] = []
        unfinished = self.progress.unfinished
        if read.gap:
            if unfinished:
                chunks.append((ChunkKind.LINES, to_text(unfinished + b"\n")))
            chunks.append((ChunkKind.GAP, read.gap))
            unfinished = b""
        whole, unfinished = split_lines(unfinished + read.data, self._secrets)
        if b"mlrun-system " in whole:
            whole = re.sub(rb"(?m)^mlrun-system .*\n", b"", whole)
        if whole:
            chunks.append((ChunkKind.LINES, to_text(whole)))
        # Most unfinished lines are ended by the very next read, and are not worth showing.
        shown = bool(unfinished) and (show_unfinished or b"\r" in read.data)
        if shown:
            chunks.append((ChunkKind.PARTIAL, to_text(unfinished)))
        self.progress = await self._logs.append(
            self._source,
            self.progress,
            chunks=chunks,
            time_ns=read.time_ns,
            position=read.position,
            unfinished=unfinished,
            cap=self._cap,
        )
        self.is_holding_back = bool(unfinished) and not shown
        return bool(whole or unfinished)

    async def show_unfinished(self, time_ns: int) -> None:
        await self.write(LogRead(b"", time_ns, self.progress.position), show_unfinished=True)

    async def end(self, time_ns: int) -> None:
        """End the last line, if the replica did not."""
        if self.progress.unfinished:
            await self.write(LogRead(b"\n", time_ns, self.progress.position))
