"""Uploads a directory of code as a snapshot."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from mlrun_api.v1.artifacts_pb2 import UploadSnapshotRequest
from mlrun_api.v1.artifacts_pb2_grpc import ArtifactServiceStub
from mlrun_client import code_files, errors, snapshot_format
from mlrun_client.code_files import Member
from mlrun_client.connection import Connection, methods_of
from mlrun_client.progress import ProgressBar, format_bytes

_ARTIFACTS = methods_of(ArtifactServiceStub)


async def upload_snapshot(
    connection: Connection, directory: str | os.PathLike[str], parent: str, progress: bool
) -> str:
    root = Path(directory).expanduser().resolve()
    try:
        members = await connection.transport.offload(lambda: code_files.list_members(root))
        size = sum(each.size for each in members)
        if all(stat.S_ISDIR(each.mode) for each in members):
            raise errors.invalid("code", f"{root} has no files, or all of them are ignored.")
        with ProgressBar("Uploading code", size, enabled=progress) as bar:
            snapshot = await connection.upload(
                _ARTIFACTS.UploadSnapshot, lambda: _requests(parent, root, members, bar)
            )
    except errors.InvalidArgument as error:
        if error.reason == "SNAPSHOT_TOO_LARGE":
            error.args = (
                f"code: {root} holds {format_bytes(size)}, and"
                f" {str(error).removeprefix('snapshot: ')}"
                f" The largest: {code_files.describe_largest(members)}. {code_files.REMEDY}",
            )
        raise
    except errors.Error:
        raise
    except OSError as error:
        raise errors.invalid("code", f"cannot read {error.filename}: {error.strerror}.") from None
    return snapshot.id


def _requests(
    parent: str, root: Path, members: list[Member], bar: ProgressBar
) -> Iterator[UploadSnapshotRequest]:
    bar.done = 0
    checksum = hashlib.sha256()
    yield UploadSnapshotRequest(parent=parent, unpacked_bytes=bar.total)
    for data in snapshot_format.gzipped(_blocks(root, members, bar)):
        checksum.update(data)
        yield UploadSnapshotRequest(data=data)
    yield UploadSnapshotRequest(sha256=checksum.hexdigest())


def _blocks(root: Path, members: list[Member], bar: ProgressBar) -> Iterator[bytes]:
    for member in members:
        if stat.S_ISDIR(member.mode):
            yield snapshot_format.directory(member.name)
        elif stat.S_ISLNK(member.mode):
            yield snapshot_format.link(member.name, member.target)
        else:
            yield from _file_blocks(root, member, bar)
    yield snapshot_format.end()


def _file_blocks(root: Path, member: Member, bar: ProgressBar) -> Iterator[bytes]:
    with open(os.path.join(root, member.name), "rb") as file:
        # It may have been saved again since it was listed.
        size, position = os.fstat(file.fileno()).st_size, 0
        try:
            for block in snapshot_format.file(member.name, member.mode, size, file):
                yield block
                bar.advance(file.tell() - position)
                position = file.tell()
        except EOFError:
            problem = f"{errors.quoted(member.name)} changed while it was read. Try again."
            raise errors.invalid("code", problem) from None
