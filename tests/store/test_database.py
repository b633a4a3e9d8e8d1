import asyncio
import contextlib
import importlib
import pkgutil
import sqlite3
import time

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import mlrun_service.store
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.errors import OutOfRange, ResourceExhausted
from mlrun_service.runs.names import Parent
from mlrun_service.store.events import EventReader, prune_events
from mlrun_service.store.migrate import UnusableDatabase
from mlrun_service.store.run_batch import Record
from mlrun_service.store.run_tables import purges
from mlrun_service.store.runs import RunStore
from mlrun_service.store.sql import Query, insert_rows
from mlrun_service.store.sqlite import migrate_file, open_sqlite
from mlrun_service.store.wakeups import Wakeups

PARENT = Parent("default", "default")


@pytest.fixture
async def sqlite(tmp_path):
    async with open_sqlite(tmp_path / "own.db", "runs") as opened:
        yield opened


def pragma(text):
    return [Query(sa.text(f"PRAGMA {text}"))()]


async def create(store, run_id):
    name = PARENT.run(run_id)
    return await store.create(name, Record(Run(name=str(name))), "", own_id=True)


def test_the_migrations_make_the_tables_that_the_code_uses(tmp_path):
    declared = sa.MetaData()
    for module in pkgutil.walk_packages(mlrun_service.store.__path__, "mlrun_service.store."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, sa.Table) and value.name not in declared.tables:
                value.to_metadata(declared)
    for history in ("runs", "output"):
        migrate_file(tmp_path / "both.db", history)

    with sa.create_engine(f"sqlite:///{tmp_path}/both.db", poolclass=sa.NullPool).connect() as db:
        options = {"include_name": lambda name, *_: not (name or "").endswith("_version")}
        assert compare_metadata(MigrationContext.configure(db, opts=options), declared) == []


def test_a_database_from_a_newer_release_is_refused_untouched(tmp_path):
    path = tmp_path / "runs.db"
    migrate_file(path, "runs")
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE runs_version SET version_num = '9999'")
    before = path.read_bytes()

    with pytest.raises(UnusableDatabase, match="Upgrade"):
        migrate_file(path, "runs")

    assert path.read_bytes() == before


async def test_commits_are_synced_to_disk(sqlite):
    """Promise durable: in WAL mode, only FULL survives a power loss."""
    assert await sqlite.write(pragma("synchronous")) == [[(2,)]]


async def test_one_failure_in_a_group_commit_spares_its_neighbours(database):
    writes = [["a"], ["b", "a"], ["c"]]

    results = await asyncio.gather(
        *(
            database.write([s for uid in uids for s in insert_rows(purges, [(uid,)])])
            for uids in writes
        ),
        return_exceptions=True,
    )

    assert [isinstance(result, Exception) for result in results] == [False, True, False]
    assert await database.scan(Query(purges.select())()) == [("a",), ("c",)]


async def test_a_cancelled_caller_leaves_a_whole_change(database):
    store = await RunStore.open(database, Wakeups())
    cancelled = asyncio.create_task(create(store, "a"))
    await asyncio.sleep(0)
    cancelled.cancel()

    await create(store, "b")

    assert (await store.get(PARENT.run("a"))).etag
    assert [row[0] for row in await EventReader(database, PARENT).read(0, 9)] == [1, 2]


async def test_a_full_database_fails_writes_cleanly_and_recovers(sqlite):
    store = await RunStore.open(sqlite, Wakeups())
    kept = await create(store, "a")
    await sqlite.write(pragma("max_page_count = 1"))

    def grow(record):
        record.run.annotations["big"] = "x" * 100_000

    with pytest.raises(ResourceExhausted, match="disk is full"):
        await store.change(PARENT.run("a"), grow)

    assert (await store.get(PARENT.run("a")), store.sequence) == (kept, 1)
    await sqlite.write(pragma("max_page_count = 100000"))
    assert (await store.change(PARENT.run("a"), grow)).etag != kept.etag


async def test_pruning_expires_old_cursors_and_keeps_the_sequence(database):
    """Promise ordered-watch: a pruned stretch is an error, never a silent gap."""
    store = await RunStore.open(database, Wakeups())
    await create(store, "a")
    await create(store, "b")
    reader = EventReader(database, PARENT)
    await prune_events(database, time.time() - 3600)
    assert len(await reader.read(0, 2)) == 2

    await prune_events(database, time.time() + 3600)

    with pytest.raises(OutOfRange):
        await reader.read(1, 2)
    assert await reader.read(2, 2) == []
    assert (await RunStore.open(database, Wakeups())).sequence == 2
