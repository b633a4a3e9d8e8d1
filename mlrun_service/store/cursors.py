"""Moves the counters behind cursors past any that a lost future may have handed out."""

import time

import sqlalchemy as sa

from mlrun_service.store.database import Database
from mlrun_service.store.metrics import metric_runs
from mlrun_service.store.run_tables import installation, run_bodies, run_events, runs
from mlrun_service.store.sql import Query, Statement, insert_rows

_FLOOR = sa.bindparam("floor", type_=sa.BigInteger)
_EXPIRE_EVENTS = (
    Query(run_events.delete()),
    Query(installation.update().values(pruned_sequence=_FLOOR)),
)
_AFTER = sa.bindparam("after", type_=sa.BigInteger)
_SOME_RUNS = Query(
    sa.select(runs.c.key, runs.c.uid, run_bodies.c.name)
    .join(run_bodies, run_bodies.c.key == runs.c.key)
    .where(runs.c.key > _AFTER)
    .order_by(runs.c.key)
    .limit(1000)
)
_WITH_POINTS = Query(sa.select(metric_runs.c.run))
_SKIP_SERIALS = Query(metric_runs.update().values(serial=_FLOOR))


async def skip_cursors_ahead(runs_db: Database, output_db: Database) -> None:
    """Every watch's cursor then expires, and log and metric cursors precede all that is new."""
    # Nothing counts a million times a second, so this is ahead of earlier restores too.
    floor = time.time_ns() // 1000
    await runs_db.write([each(floor=floor) for each in _EXPIRE_EVENTS])
    have_ledger = {uid for (uid,) in await output_db.scan(_WITH_POINTS())}
    after = 0
    while rows := await runs_db.scan(_SOME_RUNS(after=after)):
        after = rows[-1][0]
        # A run's first points may have come after the backup.
        ledgers = [(uid, name, 0, 0, 0) for _, uid, name in rows if uid not in have_ledger]
        await output_db.write(insert_rows(metric_runs, ledgers))
    await output_db.write([_SKIP_SERIALS(floor=floor), _skip_chunk_ids(floor)])


def _skip_chunk_ids(floor: int) -> Statement:
    def statement(dialect: sa.Dialect) -> tuple[str, list[int]]:
        if dialect.name != "sqlite":
            return "SELECT setval(pg_get_serial_sequence('log_chunks', 'id'), $1)", [floor]
        # The table has no row for `log_chunks` until the first chunk, and no key but the rowid.
        return (
            "REPLACE INTO sqlite_sequence (rowid, name, seq)"
            " SELECT max(rowid), 'log_chunks', ? FROM sqlite_sequence WHERE name = 'log_chunks'",
            [floor],
        )

    return statement
