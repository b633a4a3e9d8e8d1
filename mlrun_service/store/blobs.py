"""The index of the blob store: holds on blobs, and the choice of what to delete.

No object's key is ever used twice, so deleting one cannot race with a new upload of its content.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from mlrun_service.runs.names import RunName
from mlrun_service.store.blob_tables import RUN_EXISTS, artifacts, blob_holds, blob_trash, blobs
from mlrun_service.store.database import Database
from mlrun_service.store.run_tables import run_bodies, runs
from mlrun_service.store.sql import Query, among, as_list, insert_rows

_DIGEST, _HOLDER, _PROJECT, _UPLOAD = (
    sa.bindparam(name, type_=sa.Text()) for name in ("digest", "holder", "project", "upload")
)
_NOW, _UNTIL = (sa.bindparam(name, type_=sa.BigInteger()) for name in ("now", "until"))
_holds, _other = blob_holds.c, blob_holds.alias().c
_IS_A_BLOB = sa.exists().where(
    blobs.c.digest == blob_trash.c.digest, blobs.c.upload == blob_trash.c.upload
)

_FIND = Query(blobs.select().where(among(blobs.c.digest, "digests")))
_EXPECT = Query(
    blob_trash.insert().from_select(
        list(blob_trash.c),
        sa.select(_holds.digest, _holds.holder, sa.bindparam("place"), _holds.expire_time).where(
            _holds.holder == _UPLOAD,
            among(_holds.digest, "digests"),
            ~sa.exists().where(blobs.c.digest == _holds.digest),
        ),
    )
)
_WRITTEN = (blob_trash.c.upload == _UPLOAD, among(blob_trash.c.digest, "digests"))
_ADOPT = (
    Query(
        blobs.insert().from_select(
            list(blobs.c),
            sa.select(blob_trash.c.digest, blob_trash.c.upload, blob_trash.c.place).where(
                *_WRITTEN, ~sa.exists().where(blobs.c.digest == blob_trash.c.digest)
            ),
        )
    ),
    Query(blob_trash.delete().where(*_WRITTEN, _IS_A_BLOB)),
)
_RELEASE = (
    Query(blob_holds.update().where(_holds.holder == _HOLDER).values(expire_time=0)),
    Query(blob_trash.update().where(blob_trash.c.upload == _HOLDER).values(due_time=0)),
)

_PROJECT_HAS_IT = sa.exists().where(
    _other.digest == _DIGEST,
    _other.project == _PROJECT,
    sa.or_(_other.expire_time.is_(None), _other.expire_time > _NOW),
)
_HAS_SNAPSHOT = Query(sa.select(_PROJECT_HAS_IT))
_RENEW = Query(
    blob_holds.update()
    .where(_holds.holder == _HOLDER, _holds.digest == _DIGEST, _PROJECT_HAS_IT)
    .values(expire_time=_UNTIL)
)
_HELD = sa.exists().where(_other.holder == _HOLDER, _other.digest == _DIGEST)
_NEW_HOLD = sa.select(_HOLDER, _DIGEST, _PROJECT, _UNTIL).where(~_HELD)
_NAMED_RUN_HOLDS_IT = sa.exists().where(
    run_bodies.c.name == _HOLDER,
    runs.c.key == run_bodies.c.key,
    _other.holder == runs.c.uid,
    _other.digest == _DIGEST,
)
_RESERVE = Query(
    blob_holds.insert().from_select(
        list(_holds), _NEW_HOLD.where(_PROJECT_HAS_IT, ~_NAMED_RUN_HOLDS_IT)
    )
)
_KEEP = Query(
    blob_holds.insert().from_select(
        list(_holds), _NEW_HOLD.where(RUN_EXISTS, sa.exists().where(blobs.c.digest == _DIGEST))
    )
)
_IS_HELD = Query(sa.select(_HELD))
_END_WAIT = Query(
    blob_holds.delete().where(among(_holds.holder, "waiting"), _holds.digest == _DIGEST, _HELD)
)

_EXPIRED = sa.select(_holds.digest).where(_holds.expire_time <= _NOW)
_UNUSED = (
    blobs.c.digest.in_(_EXPIRED),
    ~sa.exists().where(artifacts.c.digest == blobs.c.digest),
    ~sa.exists().where(
        _other.digest == blobs.c.digest,
        sa.or_(_other.expire_time.is_(None), _other.expire_time > _NOW),
    ),
)
_ANY_EXPIRED = Query(_EXPIRED.limit(1))
_CONDEMN = (
    Query(
        blob_trash.insert().from_select(
            list(blob_trash.c), sa.select(blobs, sa.literal(0)).where(*_UNUSED)
        )
    ),
    Query(blobs.delete().where(*_UNUSED)),
    Query(blob_holds.delete().where(_holds.expire_time <= _NOW)),
)
_IS_DUE = blob_trash.c.due_time <= _NOW
_PLACES = Query(sa.select(blob_trash.c.place).where(_IS_DUE).distinct())
_DUE = Query(
    sa.select(blob_trash.c.digest, blob_trash.c.upload, blob_trash.c.place)
    .where(_IS_DUE, blob_trash.c.place == sa.bindparam("place"))
    .limit(1000)
)
_DELETED = Query(blob_trash.delete().where(*_WRITTEN))


class Blob(NamedTuple):
    """A row of `blobs`."""

    digest: str
    upload: str
    place: str

    @property
    def key(self) -> str:
        return f"{self.digest[:2]}/{self.digest}.{self.upload}"


class BlobIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, digest: str) -> Blob | None:
        rows = await self._database.lookup(_FIND(digests=as_list([digest])))
        return Blob(*rows[0]) if rows else None

    async def hold(self, upload: str, digests: Sequence[str], place: str, until: int) -> list[Blob]:
        """Keep these, and return those that exist. The upload must write and `adopt` the rest."""
        listed = as_list(digests)
        *_, stored = await self._database.write(
            [
                *insert_rows(blob_holds, [(upload, each, None, until) for each in digests]),
                _EXPECT(upload=upload, digests=listed, place=place),
                _FIND(digests=listed),
            ]
        )
        return [Blob(*row) for row in stored]

    async def adopt(self, upload: str, digests: Sequence[str]) -> None:
        """Where another upload was faster, this one's object stays in the trash."""
        listed = as_list(digests)
        await self._database.write([each(upload=upload, digests=listed) for each in _ADOPT])

    async def release(self, holder: str) -> None:
        """End the holds of an upload, or of the run with this uid."""
        await self._database.write([each(holder=holder) for each in _RELEASE])

    async def offer_snapshot(self, project: str, digest: str, seconds: int) -> None:
        """Let the project's runs use a held blob, which waits this long for the first."""
        row = (f"projects/{project}", digest, project, _now() + seconds)
        await self._database.write(insert_rows(blob_holds, [row], replace=True))

    async def reserve_snapshot(self, name: RunName, digest: str, seconds: int) -> bool:
        """Hold a snapshot for a run that is about to name it, if its project has it."""
        now = _now()
        hold = {"holder": str(name), "digest": digest, "project": name.project, "now": now}
        statements = [each(**hold, until=now + seconds) for each in (_RENEW, _RESERVE)]
        *_, [(found,)] = await self._database.write([*statements, _HAS_SNAPSHOT(**hold)])
        return bool(found)

    async def keep_snapshot(self, name: RunName, uid: str, digest: str) -> bool:
        """Hold a snapshot until the run is expunged, in place of the holds that awaited the run."""
        hold = {"holder": uid, "digest": digest}
        if await self._database.lookup(_IS_HELD(**hold)) == [(True,)]:
            return True
        *_, [(held,)] = await self._database.write(
            [
                _KEEP(**hold, project=name.project, until=None, name=str(name), uid=uid),
                _END_WAIT(**hold, waiting=as_list([str(name), f"projects/{name.project}"])),
                _IS_HELD(**hold),
            ]
        )
        return bool(held)

    async def condemn_unused(self) -> None:
        now = _now()
        if await self._database.lookup(_ANY_EXPIRED(now=now)):
            await self._database.write([each(now=now) for each in _CONDEMN])

    async def places_with_trash(self) -> list[str]:
        return [place for (place,) in await self._database.scan(_PLACES(now=_now()))]

    async def trash(self, place: str) -> list[Blob]:
        """Some of the objects that are due to be deleted."""
        return [Blob(*row) for row in await self._database.scan(_DUE(now=_now(), place=place))]

    async def mark_deleted(self, deleted: Sequence[Blob]) -> None:
        digests = defaultdict(list)
        for each in deleted:
            digests[each.upload].append(each.digest)
        await self._database.write(
            [_DELETED(upload=upload, digests=as_list(some)) for upload, some in digests.items()]
        )


def _now() -> int:
    return int(time.time())
