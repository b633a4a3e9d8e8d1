"""The record of runs. Every change is a function of the current row, applied by one writer."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import sqlalchemy as sa

from mlrun_api.v1 import runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.access import SERVICE
from mlrun_service.runs.attributes import FRAMEWORK
from mlrun_service.runs.names import RunName
from mlrun_service.store.database import Database
from mlrun_service.store.group_commit import GroupCommit
from mlrun_service.store.run_batch import Record, RunBatch, StoredRun, not_found
from mlrun_service.store.run_tables import (
    installation,
    purges,
    run_attributes,
    run_bodies,
    run_events,
    runs,
)
from mlrun_service.store.sql import Query, among, as_list
from mlrun_service.store.wakeups import Wakeups

_log = logging.getLogger(__name__)

_INSTALLATION = Query(
    sa.select(installation, sa.select(sa.func.max(run_events.c.sequence)).scalar_subquery())
)
_GET = Query(
    sa.select(run_bodies.c.body, run_bodies.c.sealed).where(
        run_bodies.c.name == sa.bindparam("name")
    )
)
_LOAD = Query(
    sa.union_all(
        run_bodies.select().where(among(run_bodies.c.name, "names")),
        run_bodies.select().where(among(run_bodies.c.request, "requests")),
    )
)


def _live_runs(key: sa.ColumnElement[int], *conditions: sa.ColumnElement[bool]) -> Query:
    is_live = runs.c.state == runs_pb2.STATE_ACTIVE
    keys = sa.select(key).where(*conditions, is_live, key > sa.bindparam("after"))
    return Query(
        sa.select(run_bodies.c.key, run_bodies.c.body)
        .where(run_bodies.c.key.in_(keys.order_by(key).limit(1000)))
        .order_by(run_bodies.c.key)
    )


_LIVE = _live_runs(runs.c.key)
_LIVE_AND_MANAGED = _live_runs(
    run_attributes.c.run,
    run_attributes.c.attribute == FRAMEWORK,
    run_attributes.c.run == runs.c.key,
)
_PURGES = Query(purges.select())
_FINISH_PURGE = Query(purges.delete().where(purges.c.uid == sa.bindparam("uid")))


class _Job(NamedTuple):
    name: str
    request: str | None
    apply: Callable[[RunBatch], Run]


class RunStore:
    """Replies, listeners and streams learn of a change only after it has committed."""

    def __init__(self, database: Database, wakeups: Wakeups, id_: str, sequence: int) -> None:
        self.installation = id_
        # The last committed event.
        self.sequence = sequence
        self._database = database
        self._wakeups = wakeups
        self._listeners: list[Callable[[Run], None]] = []
        self._commits = GroupCommit(self._commit, patience=0.0005)

    @classmethod
    async def open(cls, database: Database, wakeups: Wakeups) -> Self:
        [(id_, pruned, latest)] = await database.lookup(_INSTALLATION())
        return cls(database, wakeups, id_, latest or pruned)

    async def drain(self) -> None:
        await self._commits.drain()

    async def follow(self, listener: Callable[[Run], None], *, tracked_too: bool = False) -> None:
        """Give `listener` each live managed run, oldest first, and then the run of each event.

        Call it before the service takes calls. The listener must not keep or edit the message.
        """
        after, live = 0, _LIVE if tracked_too else _LIVE_AND_MANAGED
        while rows := await self._database.scan(live(after=after)):
            for _, body in rows:
                listener(Run.FromString(body))
            after = rows[-1][0]
        self._listeners.append(listener)

    async def get_serialized(self, name: RunName) -> bytes:
        body: bytes = (await self._get(name))[0]
        return body

    async def get(self, name: RunName, uid: str = "") -> Run:
        return (await self.get_record(name, uid)).run

    async def get_with_sequence(self, name: RunName) -> tuple[Run, int]:
        """The run, and the last event that it reflects."""
        # In the writer's order, since a plain read can be ahead of `sequence`.
        sequences = []

        def read(batch: RunBatch) -> Run:
            sequences.append(batch.sequence)
            return batch.change(name, "", lambda _: None, quiet=True)

        return await self._commits.submit(_Job(str(name), None, read)), sequences[-1]

    async def get_record(self, name: RunName, uid: str = "") -> Record:
        """With `uid`, another run that has since taken the name is not found."""
        body, sealed = await self._get(name)
        run = Run.FromString(body)
        if uid and uid != run.uid:
            raise not_found(name)
        return Record(run, sealed)

    async def create(self, name: RunName, record: Record, request_id: str, own_id: bool) -> Run:
        """Store a new run, or return the one that `request_id` already made."""
        request = f"{name.parent} {request_id}" if request_id else None
        return await self._commits.submit(
            _Job(
                record.run.name, request, lambda batch: batch.create(name, record, request, own_id)
            )
        )

    async def change(
        self, name: RunName, edit: Callable[[Record], None], *, uid: str = "", quiet: bool = False
    ) -> Run:
        """Apply `edit` to the current record and commit the result, unless it raises.

        The etag, state and times follow by themselves, and an edit that changes nothing writes
        nothing. A `quiet` one makes no event, unless it changes the etag. It may be run twice.
        """
        return await self._commits.submit(
            _Job(str(name), None, lambda batch: batch.change(name, uid, edit, quiet))
        )

    async def expunge(
        self, name: RunName, check: Callable[[Run], None], actor: str = SERVICE.name
    ) -> Run:
        """Remove the run unless `check` raises, and list its uid in `pending_purges`."""
        return await self._commits.submit(
            _Job(str(name), None, lambda batch: batch.expunge(name, check, actor))
        )

    async def pending_purges(self) -> list[str]:
        return [uid for (uid,) in await self._database.scan(_PURGES())]

    async def finish_purge(self, uid: str) -> None:
        await self._database.write([_FINISH_PURGE(uid=uid)])

    async def _get(self, name: RunName) -> tuple[bytes, bytes | None]:
        for body, sealed in await self._database.lookup(_GET(name=str(name))):
            return body, sealed
        raise not_found(name)

    async def _commit(self, jobs: list[_Job]) -> Sequence[Run | Exception]:
        rows = await self._database.lookup(
            _LOAD(
                names=as_list([job.name for job in jobs]),
                requests=as_list([job.request for job in jobs if job.request]),
            )
        )
        batch = RunBatch([StoredRun(*row) for row in rows], self.sequence)
        answers: list[Run | Exception] = []
        for job in jobs:
            try:
                answers.append(job.apply(batch))
            except Exception as error:
                answers.append(error)
        if statements := batch.statements():
            await self._database.write(statements)
        self.sequence = batch.sequence
        for run in batch.events:
            self._announce(run)
        return answers

    def _announce(self, run: Run) -> None:
        self._wakeups.wake(run.name)
        self._wakeups.wake(Wakeups.ANY_RUN)
        for listener in self._listeners:
            try:
                listener(run)
            except Exception:
                # The batch has committed, so it must not be failed and tried again.
                _log.exception("A listener failed on %s", run.name)
