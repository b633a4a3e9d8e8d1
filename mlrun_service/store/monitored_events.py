"""Each run's monitored events."""

from collections.abc import Iterable

import orjson
import sqlalchemy as sa

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_service.runs.diagnosis.episodes import Episode
from mlrun_service.store.database import Database
from mlrun_service.store.sql import Query, insert_rows

metadata = sa.MetaData()

monitored_events = sa.Table(
    "monitored_events",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),  # the uid
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Column("notes", sa.Text, nullable=False),  # JSON
)

_OF_RUN = monitored_events.c.run == sa.bindparam("run")
_READ = Query(sa.select(monitored_events.c.body, monitored_events.c.notes).where(_OF_RUN))
_DELETE = Query(monitored_events.delete().where(_OF_RUN))


class MonitoredEventStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, uid: str) -> list[Episode]:
        rows = await self._database.lookup(_READ(run=uid))
        return [
            Episode(MonitoredEvent.FromString(body), orjson.loads(notes)) for body, notes in rows
        ]

    async def put(self, uid: str, events: Iterable[Episode]) -> None:
        rows = [
            (uid, event.name, event.SerializeToString(), orjson.dumps(notes).decode())
            for event, notes in events
        ]
        await self._database.write(insert_rows(monitored_events, rows, replace=True))

    async def forget(self, uid: str) -> None:
        await self._database.write([_DELETE(run=uid)])
