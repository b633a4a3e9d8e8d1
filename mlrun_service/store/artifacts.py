"""The files that each run has, by path."""

import asyncio
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from mlrun_service.runs.artifact_rules import directories_of
from mlrun_service.runs.names import RunName
from mlrun_service.store.blob_tables import (
    RUN_EXISTS,
    artifact_recounts,
    artifacts,
    blob_holds,
    blobs,
)
from mlrun_service.store.blobs import Blob
from mlrun_service.store.database import Database
from mlrun_service.store.sql import Query, Statement, among, as_list, insert_rows

_LOOKUPS_AT_ONCE = 200
_LAST_CHARACTER = chr(0x10FFFF)

_path = artifacts.c.path
_OF_RUN = artifacts.c.uid == sa.bindparam("uid")
# One range of the index, less neighbours such as `model.txt` beside `model` and `model/a`.
_AT_PATH = (
    _OF_RUN,
    _path >= sa.bindparam("start"),
    _path < sa.bindparam("end"),
    sa.or_(_path == sa.bindparam("path"), _path >= sa.bindparam("inside")),
)


def _doubt(*which: sa.ColumnElement[bool]) -> Query:
    """Have the collector look at the blobs of artifacts that are about to go."""
    change = sa.bindparam("change", type_=sa.Text())
    holds = sa.select(change, artifacts.c.digest, sa.null(), sa.literal(0))
    return Query(
        blob_holds.insert().from_select(list(blob_holds.c), holds.where(*which).distinct())
    )


_PAGE = Query(
    sa.select(_path, artifacts.c.size, artifacts.c.create_time, artifacts.c.attempt, blobs)
    .where(*_AT_PATH, blobs.c.digest == artifacts.c.digest)
    .order_by(_path)
    .limit(sa.bindparam("count"))
)
_TOTALS = Query(
    sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(artifacts.c.size), 0)).where(*_AT_PATH)
)
_AMONG = Query(sa.select(_path).where(_OF_RUN, among(_path, "paths")))
_ANY = Query(sa.select(_path).where(*_AT_PATH).limit(1))
_DOUBT_REPLACED = _doubt(_OF_RUN, among(_path, "paths"))
_UNDO_IF_EXPUNGED = Query(artifacts.delete().where(_OF_RUN, ~RUN_EXISTS))
_RUN_EXISTS = Query(sa.select(RUN_EXISTS))
_REMOVE = (_doubt(*_AT_PATH), _TOTALS, Query(artifacts.delete().where(*_AT_PATH)))
_RECOUNTS = Query(artifact_recounts.select())
_RECOUNTED = Query(artifact_recounts.delete().where(artifact_recounts.c.id == sa.bindparam("id")))


class NewFile(NamedTuple):
    path: str
    digest: str
    size: int


class StoredFile(NamedTuple):
    path: str
    size: int
    create_time: int
    attempt: int
    blob: Blob


class Recount(NamedTuple):
    """A change to a run's artifacts. It stays on record until the run's totals show it."""

    id: str
    name: str
    uid: str

    @classmethod
    def of(cls, name: RunName, uid: str) -> "Recount":
        return cls(os.urandom(8).hex(), str(name), uid)


class ArtifactStore:
    """A `path` is a file, a directory, or "" for all of the run's files."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def page(self, uid: str, path: str, start: str, count: int) -> list[StoredFile]:
        rows = await self._database.scan(_PAGE(**_bounds(uid, path, start), count=count))
        return [StoredFile._make((*row[:4], Blob(*row[4:]))) for row in rows]

    async def totals(self, uid: str, path: str = "") -> tuple[int, int]:
        [(count, size)] = await self._database.scan(_TOTALS(**_bounds(uid, path)))
        return count, size

    async def clashes(self, uid: str, paths: Sequence[str]) -> set[str]:
        """The stored files that these paths need as directories, and the other way round."""
        directories = await asyncio.to_thread(lambda: as_list(list(directories_of(paths))))
        found = {path for (path,) in await self._database.scan(_AMONG(uid=uid, paths=directories))}
        for count, path in enumerate(paths, 1):
            if await self._database.lookup(_ANY(**_bounds(uid, path, f"{path}/"))):
                found.add(path)
            if count % _LOOKUPS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return found

    async def add(self, change: Recount, files: Sequence[NewFile], attempt: int) -> bool:
        """Add files whose blobs are held, all at once. False if the run has been expunged."""
        now, run = int(time.time()), {"name": change.name, "uid": change.uid}
        paths = as_list([each.path for each in files])
        rows = [(change.uid, *each, now, attempt) for each in files]
        *_, [(exists,)] = await self._database.write(
            [
                _DOUBT_REPLACED(change=change.id, uid=change.uid, paths=paths),
                *insert_rows(artifacts, rows, replace=True),
                *insert_rows(artifact_recounts, [change]),
                _UNDO_IF_EXPUNGED(**run),
                _RUN_EXISTS(**run),
            ]
        )
        return bool(exists)

    async def remove(self, change: Recount, path: str) -> int:
        statements = [*_removal(change.uid, path), *insert_rows(artifact_recounts, [change])]
        _, [(count, _)], *_ = await self._database.write(statements)
        return int(count)

    async def forget(self, uid: str) -> None:
        await self._database.write(_removal(uid, ""))

    async def pending_recounts(self) -> list[Recount]:
        return [Recount(*row) for row in await self._database.scan(_RECOUNTS())]

    async def finish_recount(self, change: Recount) -> None:
        await self._database.write([_RECOUNTED(id=change.id)])


def _removal(uid: str, path: str) -> list[Statement]:
    return [each(**_bounds(uid, path), change=os.urandom(8).hex()) for each in _REMOVE]


def _bounds(uid: str, path: str, start: str = "") -> dict[str, str]:
    # "0" is the character after "/".
    inside, end = (f"{path}/", f"{path}0") if path else ("", _LAST_CHARACTER)
    return {"uid": uid, "path": path, "start": max(path, start), "inside": inside, "end": end}
