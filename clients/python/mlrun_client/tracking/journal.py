"""A bounded queue of JSON records on disk, with any number of writers and one reader."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mlrun_client.tracking.sink import write_all

SEGMENT_BYTES = 4 << 20
_BATCH_BYTES = 512 << 10
_CURSOR = "cursor"


class Batch(NamedTuple):
    """Until it is acknowledged, every read returns the same records under the same numbers."""

    records: list[tuple[int, Any]]  # each with a number that rises through the journal
    follows_gap: bool
    segment: int
    end: int


def write_json(path: Path, content: object) -> None:
    """Replace a private file in one step."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    with open(temporary, "w", opener=private) as file:
        json.dump(content, file)
    temporary.replace(path)


def read_json(path: Path) -> Any:
    """None if the file is missing, or a power cut has emptied it."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


class Journal:
    def __init__(self, directory: Path, most_bytes: int) -> None:
        self.directory = directory
        self._most_segments = max(most_bytes // SEGMENT_BYTES, 2)

    def append(self, records: Iterable[object]) -> bool:
        """Returns whether the oldest records were dropped to make room."""
        dropped = False
        with self._turn():
            segments = self._segments() or [1]
            for data in _chunks(records):
                with open(self._path(segments[-1]), "ab", 0, opener=private) as file:
                    write_all(file.fileno(), data)
                    is_full = file.tell() >= SEGMENT_BYTES
                if is_full:
                    segments.append(segments[-1] + 1)
                    self._path(segments[-1]).touch(0o600)
                while len(segments) > self._most_segments:
                    with contextlib.suppress(FileNotFoundError):
                        self._path(segments.pop(0)).unlink()
                        dropped = True
        return dropped

    def read(self) -> Batch | None:
        segment, start, end, follows_gap = read_json(self.directory / _CURSOR) or (1, 0, 0, False)
        # Listed first: a segment that already has a successor will not grow.
        segments = self._segments()
        for present in segments:
            if present < segment:
                self._path(present).unlink(missing_ok=True)
                continue
            if present > segment:
                segment, start, end, follows_gap = present, 0, 0, True
            try:
                data = self._whole_lines(segment, start, end)
            except FileNotFoundError:
                continue
            if data:
                end = start + len(data)
                write_json(self.directory / _CURSOR, (segment, start, end, follows_gap))
                return Batch(list(_parse(data, (segment << 32) + start)), follows_gap, segment, end)
            if present != segments[-1]:
                segment, start, end = segment + 1, 0, 0
                write_json(self.directory / _CURSOR, (segment, start, end, follows_gap))
                self._path(present).unlink(missing_ok=True)
        return None

    def acknowledge(self, batch: Batch) -> None:
        write_json(self.directory / _CURSOR, (batch.segment, batch.end, batch.end, False))

    def _whole_lines(self, segment: int, start: int, end: int) -> bytes:
        with self._path(segment).open("rb") as file:
            file.seek(start)
            if end > start:
                return file.read(end - start)
            data = file.read(_BATCH_BYTES) + file.readline()
        return data[: data.rfind(b"\n") + 1]

    def _segments(self) -> list[int]:
        return sorted(int(name) for name in os.listdir(self.directory) if name.isdecimal())

    def _path(self, segment: int) -> Path:
        return self.directory / str(segment)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with open(self.directory / "lock", "ab", opener=private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # Closing would not do: a child forked just now shares the lock.
                fcntl.flock(lock, fcntl.LOCK_UN)


def _chunks(records: Iterable[object]) -> Iterator[bytes]:
    # The first newline ends whatever a killed writer left unfinished.
    chunk = bytearray(b"\n")
    for record in records:
        chunk += json.dumps(record, separators=(",", ":")).encode() + b"\n"
        if len(chunk) > _BATCH_BYTES:
            yield bytes(chunk)
            del chunk[1:]
    if len(chunk) > 1:
        yield bytes(chunk)


def _parse(data: bytes, position: int) -> Iterator[tuple[int, Any]]:
    for line in data.split(b"\n"):
        position += len(line) + 1
        if line:
            with contextlib.suppress(ValueError):
                yield position, json.loads(line)
