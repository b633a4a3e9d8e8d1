"""Reads both SQLite files as they were at one instant, while a service writes to them."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from mlrun_service.store.blobs import Blob

FILES = ("runs.db", "output.db")


class Snapshot:
    def __init__(self, readers: list[sqlite3.Connection]) -> None:
        self._readers = readers

    def blobs(self) -> list[Blob]:
        rows = self._readers[0].execute("SELECT digest, upload, place FROM blobs")
        return [Blob(*row) for row in rows]

    def copy_to(self, directory: Path) -> None:
        for name, reader in zip(FILES, self._readers, strict=True):
            with contextlib.closing(sqlite3.connect(directory / name)) as copy:
                reader.backup(copy)


@contextlib.contextmanager
def snapshot_of(directory: Path) -> Iterator[Snapshot]:
    with contextlib.ExitStack() as stack:

        def connect(name: str) -> sqlite3.Connection:
            uri = f"{(directory / name).as_uri()}?mode=rw"
            connection = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=60)
            return stack.enter_context(contextlib.closing(connection))

        readers = [connect(name) for name in FILES]
        # With one file held still, the two reads begin at what amounts to the same instant.
        brake = connect(FILES[0])
        brake.execute("BEGIN IMMEDIATE")
        for reader in readers:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM sqlite_master").fetchall()
        brake.execute("ROLLBACK")
        yield Snapshot(readers)


def check_file(path: Path) -> None:
    """Raises sqlite3.DatabaseError if the file is damaged."""
    uri = f"{path.as_uri()}?immutable=1"
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        [(verdict,)] = connection.execute("PRAGMA quick_check(1)")
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict)
