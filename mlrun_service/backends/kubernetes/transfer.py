"""Moves files into and out of pods over pods/exec, so that pods need not reach the service."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

import aiohttp
import orjson

from mlrun_service.backends.base import BackendUnavailable, OutputsLost
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.api import Api
from mlrun_service.backends.kubernetes.layout import DELIVERY_DIR

_PROTOCOL = "v4.channel.k8s.io"
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_CHUNK_BYTES = 256 * 1024
_SILENCE_SECONDS = 60

# This protocol cannot close standard input, so the size says where the archive ends.
_RECEIVE_CODE = f"""
[ -e {names.STATE_DIR}/code-delivered ] && exit
set -e -o pipefail
cd {DELIVERY_DIR}
dd bs=65536 count="$1" iflag=count_bytes,fullblock 2> /dev/null | tar -xzo
find . -mindepth 1 -maxdepth 1 ! -type l -exec chmod -R a+rwX {{}} +
: > {names.STATE_DIR}/code-delivered
"""
_SEND_OUTPUTS = 'cd "$1" 2> /dev/null || exit 0; exec tar -c .'


class CommandFailed(BackendUnavailable):
    """The link held, and the command in the pod did not succeed."""


async def deliver_code(api: Api, pod: str, archive: Path) -> None:
    """It may be repeated, after a delivery that was whole or cut short."""
    with archive.open("rb") as source:
        size = str(os.fstat(source.fileno()).st_size)
        await _execute(api, pod, names.SETUP, [_RECEIVE_CODE, "sh", size], source=source)


async def collect_outputs(api: Api, pod: str, directory: str, target: Path) -> None:
    """Adds the pod's files to `target`. Files that are there already win."""
    with tempfile.TemporaryFile(dir=target) as archive:
        try:
            await _execute(api, pod, names.KEEPER, [_SEND_OUTPUTS, "sh", directory], archive.write)
            if archive.tell():
                archive.seek(0)
                await asyncio.to_thread(unpack, archive, target)
        except (tarfile.TarError, OSError) as error:
            raise OutputsLost(str(error)) from None


def unpack(archive: IO[bytes], target: Path) -> None:
    """The pod chose these names. No symbolic link is made, so none can lead outside `target`."""
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or memory grows with each
            path = _inside(target, member.name)
            if not (path and (member.isreg() or member.islnk())) or os.path.lexists(path):
                continue
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except (FileExistsError, NotADirectoryError):
                continue  # a lower rank has a file where this one has a directory
            if member.islnk():
                if (original := _inside(target, member.linkname)) and original.is_file():
                    shutil.copyfile(original, path)
            elif content := tar.extractfile(member):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file, _CHUNK_BYTES)


def _inside(target: Path, name: str) -> Path | None:
    relative = Path(name)
    return None if relative.is_absolute() or ".." in relative.parts else target / relative


async def _execute(
    api: Api,
    pod: str,
    container: str,
    script: Sequence[str],
    sink: Callable[[bytes], object] = len,
    source: IO[bytes] | None = None,
) -> None:
    query = [("container", container), ("stdout", "true"), ("stderr", "true")]
    query += [("stdin", "true")] if source else []
    query += [("command", word) for word in ("sh", "-c", *script)]
    errors = status = b""
    async with (
        api.websocket(f"pods/{pod}/exec", query, _PROTOCOL) as connection,
        asyncio.timeout(_SILENCE_SECONDS) as silence,
    ):

        def progressed() -> None:
            if not silence.expired():
                silence.reschedule(asyncio.get_running_loop().time() + _SILENCE_SECONDS)

        async def send() -> None:
            while source and (chunk := source.read(_CHUNK_BYTES)):
                await connection.send_bytes(bytes([_STDIN]) + chunk)
                progressed()
                await asyncio.sleep(0)  # a fast link never makes it wait

        sending = asyncio.create_task(send())
        try:
            async for message in connection:
                if message.type is not aiohttp.WSMsgType.BINARY or len(message.data) < 2:
                    continue
                progressed()
                channel, data = message.data[0], message.data[1:]
                if channel == _STDOUT:
                    sink(data)
                elif channel == _STDERR:
                    errors = (errors + data)[-400:]
                elif channel == _STATUS:
                    status = data
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
    if not status:
        raise BackendUnavailable(f"The link to pod {pod} broke.")
    result = orjson.loads(status)
    if result["status"] != "Success":
        raise CommandFailed(errors.decode(errors="replace").strip() or result.get("message", ""))
