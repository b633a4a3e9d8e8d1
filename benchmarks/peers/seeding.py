"""Fills our store and MLflow's beneath their servers, whose APIs would take minutes."""

import asyncio
import contextlib
import itertools
import sqlite3
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.peers.workload import SeedRun
from mlrun_service.runs.names import Parent
from mlrun_service.runs.run_rules import accept_new
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore
from mlrun_service.store.sqlite import open_sqlite
from mlrun_service.store.wakeups import Wakeups
from tests.support.service import PARENT, Run

_RUNS_AT_ONCE = 1000


def new_run(seed: SeedRun) -> Run:
    return Run(labels=seed.labels, configs={"user_configs": seed.configs})


async def seed_ours(data_dir: Path, seeds: list[SeedRun]) -> dict[str, str]:
    """Returns each id's etag. Metrics get only their summaries, which is all that a run shows."""
    parent, etags = Parent.parse(PARENT), {}

    async def create(seed: SeedRun) -> None:
        run, name = new_run(seed), parent.run(seed.id)
        accept_new(run)
        run.name, run.creator, run.updater = str(name), "admin", "admin"
        for metric, value in seed.metrics.items():
            summary = run.metrics.series[metric]
            summary.last = summary.min = summary.max = summary.mean = value
            summary.count = 1
        etags[seed.id] = (await store.create(name, Record(run), uuid.uuid4().hex, own_id=True)).etag

    async with open_sqlite(data_dir / "runs.db", "runs") as database:
        store = await RunStore.open(database, Wakeups())
        for start in range(0, len(seeds), _RUNS_AT_ONCE):
            await asyncio.gather(*map(create, seeds[start : start + _RUNS_AT_ONCE]))
    return etags


def seed_mlflow(path: Path, runs: list[SeedRun]) -> None:
    def pairs(field: str) -> Iterator[tuple]:
        return ((run.id, *pair) for run in runs for pair in getattr(run, field).items())

    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA cache_size=-1048576")
        database.executemany(
            "INSERT INTO runs (run_uuid, start_time, name, experiment_id, status, source_type,"
            " lifecycle_stage, user_id, artifact_uri)"
            " VALUES (?, ?, 'run', 0, 'RUNNING', 'LOCAL', 'active', '', '')",
            zip((run.id for run in runs), itertools.count()),
        )
        for table, field in (("params", "configs"), ("tags", "labels")):
            insert = f"INSERT INTO {table} (run_uuid, key, value) VALUES (?, ?, ?)"
            database.executemany(insert, pairs(field))
        for table in ("metrics", "latest_metrics"):
            database.executemany(
                f"INSERT INTO {table} (run_uuid, key, value, timestamp, step, is_nan)"
                " VALUES (?, ?, ?, 1, 0, 0)",
                pairs("metrics"),
            )
        # Without statistics, its searches get far worse plans.
        database.executescript("ANALYZE; PRAGMA journal_mode=WAL")
