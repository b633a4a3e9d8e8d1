"""Reads back what `supervisor.output` wrote for one replica."""

import os
from collections.abc import Iterator
from pathlib import Path

from mlrun_service.backends.base import LogRead
from mlrun_service.backends.local.supervisor.output import FRAME
from mlrun_service.runs.quantity import format_bytes

_READ_BYTES = 256 * 1024
_STRETCH_NS = 100_000_000
_OVER_CAP = "the attempt printed more than is kept on disk before the service had read it"
_NOT_WRITTEN = "it could not be written to disk, which was probably full"


class OutputReader:
    """A position is SEGMENT:BYTE:PRINTED, the next frame and the output that came before it."""

    def __init__(self, directory: Path, position: str) -> None:
        self._directory = directory
        self._segment, self._byte, self._printed = map(int, (position or "0:0:0").split(":"))
        # Held open, a segment can be read to its end even if the cap deletes it.
        self._file: int | None = None
        self._gap_reason = _NOT_WRITTEN

    def read(self) -> list[LogRead]:
        """The next stretches; none if there is nothing more for now."""
        while not (reads := list(self._read_segment())):
            later = [number for number in self._segments() if number > self._segment]
            if not later:
                break
            # The segment may have had its last frames added since we looked.
            if reads := list(self._read_segment()):
                break
            if self._file is None or min(later) > self._segment + 1:
                self._gap_reason = _OVER_CAP
            self.close()
            self._segment, self._byte = min(later), 0
        return reads

    def missing_end(self, printed: int, time_ns: int) -> list[LogRead]:
        """A gap, if the replica printed more than has been read."""
        gap = self._skip_to(printed)
        return [LogRead(b"", time_ns, self._position(), gap)] if gap else []

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _segments(self) -> list[int]:
        try:
            return [int(name) for name in os.listdir(self._directory) if name.isdigit()]
        except FileNotFoundError:
            return []

    def _read_segment(self) -> Iterator[LogRead]:
        if self._file is None:
            try:
                self._file = os.open(self._directory / str(self._segment), os.O_RDONLY)
            except FileNotFoundError:
                return
        parts: list[bytes] = []
        began, gap = 0, ""
        for time_ns, printed, data in _frames(os.pread(self._file, _READ_BYTES, self._byte)):
            if parts and (printed != self._printed or abs(time_ns - began) > _STRETCH_NS):
                yield LogRead(b"".join(parts), began, self._position(), gap)
                parts = []
            if not parts:
                began, gap = time_ns, self._skip_to(printed)
            parts.append(data)
            self._byte += FRAME.size + len(data)
            self._printed += len(data)
        if parts:
            yield LogRead(b"".join(parts), began, self._position(), gap)

    def _skip_to(self, printed: int) -> str:
        lost, reason = printed - self._printed, self._gap_reason
        self._printed, self._gap_reason = max(printed, self._printed), _NOT_WRITTEN
        return f"{format_bytes(lost)} of output was lost: {reason}." if lost > 0 else ""

    def _position(self) -> str:
        return f"{self._segment}:{self._byte}:{self._printed}"


def _frames(block: bytes) -> Iterator[tuple[int, int, bytes]]:
    start = 0
    while (body := start + FRAME.size) <= len(block):
        time_ns, printed, length = FRAME.unpack_from(block, start)
        start = body + length
        # A power loss can leave zeros where frames were.
        if not length or start > len(block):
            return
        yield time_ns, printed, block[body:start]
