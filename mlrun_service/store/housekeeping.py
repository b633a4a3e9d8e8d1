"""Questions about all runs, for monitoring, retention and the orphan sweep."""

from collections.abc import Collection

import sqlalchemy as sa

from mlrun_api.v1 import runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_service.runs.names import RunName
from mlrun_service.store.database import Database
from mlrun_service.store.run_tables import purges, run_bodies, run_events, runs
from mlrun_service.store.sql import Query, among, as_list

_PHASES = Query(sa.select(runs.c.run_phase, sa.func.count()).group_by(runs.c.run_phase))
_EXPIRED = Query(
    sa.select(runs.c.project, runs.c.location, runs.c.run_id, runs.c.etag)
    .where(
        runs.c.state != runs_pb2.STATE_ACTIVE,
        (runs.c.end_time < sa.bindparam("ended")) | (runs.c.delete_time < sa.bindparam("deleted")),
    )
    .order_by(runs.c.key)
    .limit(100)
)
_BY_UID = Query(
    sa.select(run_bodies.c.body)
    .join(runs, runs.c.key == run_bodies.c.key)
    .where(among(runs.c.uid, "uids"))
)
_EXPUNGES = Query(sa.select(run_events.c.body).where(run_events.c.type == Event.EXPUNGED))
_PURGES = Query(purges.select())


async def count_by_phase(database: Database) -> dict[int, int]:
    return dict(await database.scan(_PHASES()))


async def expired_runs(
    database: Database, ended_before: float, deleted_before: float
) -> list[tuple[RunName, str]]:
    """The names and etags of some finished runs that ended, or were deleted, before these times."""
    query = _EXPIRED(ended=int(ended_before * 1e6), deleted=int(deleted_before * 1e6))
    return [(RunName(*name), etag) for *name, etag in await database.scan(query)]


async def runs_by_uid(database: Database, uids: Collection[str]) -> dict[str, Run]:
    rows = await database.scan(_BY_UID(uids=as_list(list(uids))))
    return {run.uid: run for run in (Run.FromString(body) for (body,) in rows)}


async def expunged_uids(database: Database) -> set[str]:
    """As far back as events are kept."""
    uids = {Run.FromString(body).uid for (body,) in await database.scan(_EXPUNGES())}
    return uids.union(uid for (uid,) in await database.scan(_PURGES()))
