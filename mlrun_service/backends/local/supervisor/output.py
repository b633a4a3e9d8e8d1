"""Replicas' output on disk: OUTPUT/RANK/SEGMENT, each segment a series of timed frames.

A frame says where it belongs in the replica's output, so a reader can tell how much is missing.
"""

import contextlib
import os
import struct
import sys
import time

FRAME = struct.Struct("<qqI")  # when it was printed (ns), the bytes printed before it, its length
MAX_FRAME_BYTES = 64 * 1024

_MAX_SEGMENT_BYTES = 8 * 1024 * 1024


class OutputWriter:
    """One replica's output. What the disk refuses is dropped, so that training goes on."""

    def __init__(self, directory: str, segment_bytes: int) -> None:
        self._directory = directory
        self._segment_bytes = segment_bytes
        self._file: int | None = None
        self._segment = 0
        self._segment_size = 0
        self._closed_segments: list[tuple[int, int]] = []  # number, size
        self._head_segments = sys.maxsize
        self._at_line_start = True
        self._own_line = b""
        self.printed = 0
        self.stored = 0

    def write(self, data: bytes) -> None:
        if self._own_line and (end := data.find(b"\n") + 1):
            self._append(data[:end] + self._own_line)
            self._own_line, data = b"", data[end:]
        if data:
            self._append(data)

    def insert_line(self, line: bytes) -> None:
        """Add a line of our own at the next line boundary, unless a newer one replaces it."""
        if self._at_line_start:
            self._append(line)
        else:
            self._own_line = line

    def drop_middle(self) -> bool:
        """Delete a segment between the head and the tail, if there is one."""
        if len(self._closed_segments) < 3:
            return False
        # The head never grows again, so that there is only ever one gap.
        self._head_segments = min(self._head_segments, len(self._closed_segments) // 2)
        number, size = self._closed_segments.pop(self._head_segments)
        self.stored -= size
        with contextlib.suppress(OSError):
            os.unlink(f"{self._directory}/{number}")
        return True

    def _append(self, data: bytes) -> None:
        frame = FRAME.pack(time.time_ns(), self.printed, len(data)) + data
        self.printed += len(data)
        self._at_line_start = data.endswith(b"\n")
        try:
            if self._file is None:
                path = f"{self._directory}/{self._segment}"
                self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            written = os.write(self._file, frame)
        except OSError:
            return
        self.stored += written
        self._segment_size += written
        # Readers could not find a frame that followed a torn one.
        if written < len(frame) or self._segment_size >= self._segment_bytes:
            with contextlib.suppress(OSError):
                os.close(self._file)
            self._closed_segments.append((self._segment, self._segment_size))
            self._file, self._segment, self._segment_size = None, self._segment + 1, 0


class AttemptOutput:
    """The writers of one attempt. Past the cap that they share, the largest gives way."""

    def __init__(self, directory: str, replicas: int, cap: int) -> None:
        segment_bytes = min(_MAX_SEGMENT_BYTES, cap // (8 * replicas))
        self.writers = [OutputWriter(f"{directory}/{n}", segment_bytes) for n in range(replicas)]
        self._cap = cap

    def trim(self) -> None:
        while sum(writer.stored for writer in self.writers) > self._cap:
            if not max(self.writers, key=lambda writer: writer.stored).drop_middle():
                return
