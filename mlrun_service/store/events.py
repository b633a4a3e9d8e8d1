"""Reads and prunes the sequence of changes to runs."""

import sqlalchemy as sa

from mlrun_service.runs.errors import OutOfRange
from mlrun_service.runs.names import Parent
from mlrun_service.store.database import Database
from mlrun_service.store.run_tables import installation, run_events, under
from mlrun_service.store.sql import Query, Row

# Both bound the memory of one read: an event holds a whole run.
_MOST_READ_AT_ONCE = 128
_MOST_PRUNED_AT_ONCE = 2000

_SEQUENCE = run_events.c.sequence
_PRUNED = Query(sa.select(installation.c.pruned_sequence))
_OLDEST = Query(
    sa.select(_SEQUENCE, run_events.c.time).order_by(_SEQUENCE).limit(_MOST_PRUNED_AT_ONCE)
)
_PRUNE = [
    Query(run_events.delete().where(sa.bindparam("through") >= _SEQUENCE)),
    Query(installation.update().values(pruned_sequence=sa.bindparam("through"))),
]


class EventReader:
    """The events of the runs under a parent, or of one run id there."""

    def __init__(self, database: Database, parent: Parent, run_id: str = "") -> None:
        self._database = database
        self._query = Query(
            sa.select(_SEQUENCE, run_events.c.type, run_events.c.body)
            .where(
                sa.bindparam("after") < _SEQUENCE,
                sa.bindparam("through") >= _SEQUENCE,
                *under(run_events, *parent),
                *([run_events.c.run_id == run_id] if run_id else []),
            )
            .order_by(_SEQUENCE)
            .limit(_MOST_READ_AT_ONCE)
        )

    async def read(self, after: int, through: int) -> list[Row]:
        """The first few (sequence, type, body) in the range. Empty only if it has none."""
        rows = await self._database.scan(self._query(after=after, through=through))
        # Checked after the read, so that a prune in between cannot leave an unnoticed gap.
        [(pruned,)] = await self._database.lookup(_PRUNED())
        if after < pruned:
            raise expired_cursor()
        return rows


def expired_cursor() -> OutOfRange:
    return OutOfRange(
        "cursor: it is too old, or from another database."
        " List the runs, then watch from the list's watch_cursor.",
        reason="CURSOR_EXPIRED",
    )


async def prune_events(database: Database, before: float) -> None:
    """Delete the events from before a time, a few at a time so that other writes get in."""
    while old := [sequence for sequence, time in await database.scan(_OLDEST()) if time < before]:
        await database.write([query(through=old[-1]) for query in _PRUNE])
