"""Logs and artifacts as files to save. A browser never renders them."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse, Response, StreamingResponse

from mlrun_api.v1.artifacts_pb2 import Artifact, DownloadArtifactsRequest
from mlrun_client import AsyncClient, errors, names
from mlrun_client.artifacts import ARTIFACTS

router = APIRouter(prefix="/download")


@router.get("/log")
async def log(run: str, replica: str = "", contains: str = "") -> Response:
    try:
        async with AsyncClient(retry_for=1) as client:
            await client.get(run)
    except errors.Error as error:
        return _refusal(error)
    return _attachment(f"{names.id_of(run)}.log", _log_bytes(run, replica, contains))


async def _log_bytes(run: str, replica: str, contains: str) -> AsyncGenerator[bytes, None]:
    async with (
        AsyncClient() as client,
        aclosing(client.logs(run, replica=replica, contains=contains)) as messages,
    ):
        async for message in messages:
            prefix = "" if replica else f"[{message.replica}] "
            lines = (
                f"--- gap: {message.gap} ---" if message.gap else message.text.removesuffix("\n")
            )
            if message.gap or message.text:
                yield (prefix + lines.replace("\n", f"\n{prefix}") + "\n").encode()


@router.get("/artifact")
async def artifact(run: str, path: str) -> Response:
    try:
        async with (
            AsyncClient(retry_for=1) as client,
            aclosing(client.artifacts.list(run, path, page_size=1)) as files,
        ):
            file = await anext(files, None)
    except errors.Error as error:
        return _refusal(error)
    if not file or file.path != path:
        return _refusal(errors.NotFound(f"The run has no file {errors.quoted(path)}."))
    response = _attachment(path.rpartition("/")[2], _file_bytes(run, file))
    response.headers["Content-Length"] = str(file.size_bytes)
    return response


async def _file_bytes(run: str, file: Artifact) -> AsyncGenerator[bytes, None]:
    """A damaged file ends short of its length, so the browser does not keep it."""
    digest, held = hashlib.sha256(), b""
    async with AsyncClient() as client:
        request = DownloadArtifactsRequest(run=client.connection.name(run), path=file.path)
        replies = client.connection.stream(ARTIFACTS.DownloadArtifacts, request)
        async with aclosing(replies):
            async for reply in replies:
                if data := b"".join(part.data for part in reply.parts):
                    digest.update(data)
                    yield held
                    held = data
    if digest.hexdigest() != file.sha256:
        raise errors.DataLoss(f"{errors.quoted(file.path)} does not match its checksum.")
    yield held


def _attachment(name: str, content: AsyncIterator[bytes]) -> Response:
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(content, media_type="application/octet-stream", headers=headers)


def _refusal(error: errors.Error) -> Response:
    statuses = {"INVALID_ARGUMENT": 400, "PERMISSION_DENIED": 403, "NOT_FOUND": 404}
    return PlainTextResponse(str(error), statuses.get(error.code, 502))
