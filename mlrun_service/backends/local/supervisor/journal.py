"""An attempt's history, as lines of JSON: the supervisor's claim, then starts and ends.

The lines overwrite zeros that were written before the launch, so a full disk cannot hide an exit.
"""

import json
import os
from typing import Literal, TypedDict

_BYTES_PER_REPLICA = 1024


class Claimed(TypedDict):
    event: Literal["claimed"]
    pid: int
    birth: str
    marks: list[str]  # by rank


class Started(TypedDict):
    event: Literal["started"]
    rank: int
    pid: int
    birth: str
    time_ns: int


class Ended(TypedDict):
    event: Literal["ended"]
    rank: int
    cause: str  # the name of a Replica.Cause
    exit_code: int | None
    message: str
    time_ns: int
    output_bytes: int


Event = Claimed | Started | Ended


def create_journal(path: str, replicas: int) -> None:
    with open(path, "wb") as file:
        file.write(bytes(_BYTES_PER_REPLICA * (replicas + 1)))


def read_journal(path: str, offset: int = 0) -> tuple[list[Event], int]:
    """The whole events after `offset`, and the offset after them."""
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            written = file.read().partition(b"\0")[0]
    except FileNotFoundError:
        return [], offset
    whole = written[: written.rfind(b"\n") + 1]
    return [json.loads(line) for line in whole.splitlines()], offset + len(whole)


class JournalWriter:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY)
        self.unwritten = b""

    def add(self, event: Event) -> None:
        self.unwritten += json.dumps(event).encode() + b"\n"

    def flush(self) -> None:
        """A copy-on-write disk that is full may raise OSError. The events then stay unwritten."""
        while self.unwritten:
            self.unwritten = self.unwritten[os.write(self._file, self.unwritten) :]

    def sync(self) -> None:
        os.fsync(self._file)
