"""Notices that a database was restored from a dump, which makes every table anew."""

from mlrun_service.store.database import Database
from mlrun_service.store.sql import Statement

_HERE = "(SELECT system_identifier FROM pg_control_system()) || '/' || 'origin'::regclass::oid"


def _sql(text: str) -> Statement:
    return lambda _: (text, ())


async def was_restored(database: Database) -> bool:
    *_, [(moved,)] = await database.write(
        [
            _sql("CREATE TABLE IF NOT EXISTS origin (place TEXT NOT NULL)"),
            _sql(f"INSERT INTO origin SELECT {_HERE} WHERE NOT EXISTS (SELECT FROM origin)"),
            _sql(f"SELECT place <> ({_HERE}) FROM origin"),
        ]
    )
    return bool(moved)


async def mark_recovered(database: Database) -> None:
    await database.write([_sql(f"UPDATE origin SET place = {_HERE}")])
