"""Turns files on this machine into the parts of a transfer, and back. All of this blocks."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mlrun_api.v1.artifacts_pb2 import FilePart, UploadArtifactsRequest
from mlrun_client import errors
from mlrun_client.artifact_paths import path_problem
from mlrun_client.progress import ProgressBar

_MESSAGE_BYTES = 1 << 20
_MESSAGE_PARTS = 500


class LocalFile(NamedTuple):
    source: str
    path: str
    size: int


def list_files(source: str, path: str, above: tuple[os.stat_result, ...] = ()) -> list[LocalFile]:
    """Links are followed, except back to a directory that is being listed."""
    status = os.stat(source)
    if stat.S_ISREG(status.st_mode):
        if problem := path_problem(path):
            raise errors.invalid("path", f"{errors.quoted(path)} {problem}.")
        return [LocalFile(source, path, status.st_size)]
    if not stat.S_ISDIR(status.st_mode) or any(os.path.samestat(status, each) for each in above):
        return []
    prefix = path and f"{path}/"
    return [
        file
        for name in sorted(os.listdir(source))
        for file in list_files(os.path.join(source, name), prefix + name, (*above, status))
    ]


def upload_requests(
    run: str, files: list[LocalFile], bar: ProgressBar
) -> Iterator[UploadArtifactsRequest]:
    bar.done = 0
    request, size = UploadArtifactsRequest(run=run), 0
    for file in files:
        for data, sha256 in _read(file.source):
            request.parts.add(path=file.path, data=data, sha256=sha256)
            size += len(data)
            if size >= _MESSAGE_BYTES or len(request.parts) >= _MESSAGE_PARTS:
                yield request
                bar.advance(size)
                request, size = UploadArtifactsRequest(), 0
    request.complete = True
    yield request


def _read(source: str) -> Iterator[tuple[bytes, str]]:
    """Stretches of the file as it was when opened, and with the last one its checksum."""
    checksum = hashlib.sha256()
    with open(source, "rb", buffering=0) as file:
        before = os.fstat(file.fileno())
        left = before.st_size
        while True:
            data = file.read(min(left, _MESSAGE_BYTES))
            checksum.update(data)
            left -= len(data)
            if not (left and data):
                break
            yield data, ""
        after = os.fstat(file.fileno())
    # A log that only grew is fine. Half of one checkpoint and half of the next is not.
    if left or (after.st_mtime_ns != before.st_mtime_ns and after.st_size <= before.st_size):
        raise errors.Aborted(f"{source} was rewritten during the upload. Upload it again.")
    yield data, checksum.hexdigest()


class Receiver:
    """Writes downloaded parts. A file takes its name only once it is whole and checked."""

    def __init__(self, selection: str, destination: Path, overwrite: bool) -> None:
        self.target = destination
        self._selection = selection
        self._destination = destination
        self._overwrite = overwrite
        self._checksum = hashlib.sha256()
        self._draft: Path | None = None
        self._draft_name = f".mlrun-{os.urandom(6).hex()}.part"
        self._directories: set[Path] = set()

    def take(self, parts: Iterable[FilePart]) -> None:
        for part in parts:
            if not self._draft:
                self._file = self._place(part.path)
                self._draft = self._file.with_name(self._draft_name)
                self._checksum = hashlib.sha256()
            with self._draft.open("ab") as stream:
                stream.write(part.data)
            self._checksum.update(part.data)
            if part.sha256:
                self._finish(self._draft, part)

    def discard(self) -> None:
        if self._draft:
            self._draft.unlink(missing_ok=True)

    def _finish(self, draft: Path, part: FilePart) -> None:
        if self._checksum.hexdigest() != part.sha256:
            raise errors.DataLoss(
                f"{errors.quoted(part.path)} does not match its checksum: it was replaced during"
                " the download, or is damaged in the service's store."
            )
        if not self._overwrite and os.path.lexists(self._file) and not self._has(part.sha256):
            raise errors.AlreadyExists(
                f"{self._file} exists with other content. Choose another destination, or"
                " overwrite it (--overwrite, overwrite=True)."
            )
        draft.replace(self._file)
        self._draft = None

    def _has(self, sha256: str) -> bool:
        if not self._file.is_file():
            return False
        with self._file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == sha256

    def _place(self, path: str) -> Path:
        """The destination gets the selected file or directory, under its own name."""
        if path_problem(path) or (os.name == "nt" and ":" in path):
            raise errors.DataLoss(f"The service sent the unsafe path {errors.quoted(path)}.")
        outer, slash, name = self._selection.rpartition("/")
        self.target = self._destination / name
        file = self._destination / path.removeprefix(outer + slash)
        if file.parent not in self._directories:
            if not file.parent.resolve().is_relative_to(self._destination.resolve()):
                raise errors.FailedPrecondition(
                    f"{file.parent} leads out of {self._destination} through a link."
                    " Choose another destination."
                )
            file.parent.mkdir(parents=True, exist_ok=True)
            self._directories.add(file.parent)
        return file
