"""The tables that hold runs, and the rows that stand for one run."""

from typing import Any

import sqlalchemy as sa
from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun
from mlrun_service.runs.names import RunName
from mlrun_service.store.sql import Row

metadata = sa.MetaData()
_FIXED = {"fixed": True}

# Narrow, so that a filter can pass over all of it. Times are microseconds since 1970.
runs = sa.Table(
    "runs",
    metadata,
    # The sequence number of the event that created the run.
    sa.Column("key", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("project", sa.Text, nullable=False, info=_FIXED),
    sa.Column("location", sa.Text, nullable=False, info=_FIXED),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("delete_time", sa.BigInteger),
    sa.Column("state", sa.Integer, nullable=False),
    sa.Column("run_phase", sa.Integer, nullable=False),
    sa.Column("orchestrator", sa.Integer, nullable=False),
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("update_time", sa.BigInteger, nullable=False),
    sa.Column("start_time", sa.BigInteger),
    sa.Column("end_time", sa.BigInteger),
    sa.Column("run_set", sa.Text, nullable=False),
    sa.Column("run_group", sa.Text, nullable=False),
    sa.Column("display_name", sa.Text, nullable=False),
    sa.Column("etag", sa.Text, nullable=False),
    sa.Column("uid", sa.Text, nullable=False),
    sa.Index("runs_by_parent", "project", "location"),
)

run_bodies = sa.Table(
    "run_bodies",
    metadata,
    sa.Column("key", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("name", sa.Text, nullable=False, info=_FIXED),
    # The parent, a space and the create's request_id.
    sa.Column("request", sa.Text, info=_FIXED),
    sa.Column("body", sa.LargeBinary, nullable=False),
    # The run's write-only values, encrypted.
    sa.Column("sealed", sa.LargeBinary),
    sa.Index("run_bodies_by_name", "name", unique=True),
    sa.Index("run_bodies_by_request", "request", unique=True),
)

# Clustered by attribute and then by run, like a column store: a new run only appends, and a
# filter reads one dense range.
run_attributes = sa.Table(
    "run_attributes",
    metadata,
    sa.Column("attribute", sa.Text, primary_key=True),
    sa.Column("run", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False),
    sa.Column("number", sa.Double),
    sqlite_with_rowid=False,
)

run_events = sa.Table(
    "run_events",
    metadata,
    sa.Column("sequence", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("run", sa.Integer, nullable=False),
    sa.Column("project", sa.Text, nullable=False),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("type", sa.Integer, nullable=False),
    sa.Column("time", sa.BigInteger, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index("run_events_by_run", "run"),
)

# Expunged runs whose data outside these tables has yet to be removed.
purges = sa.Table("purges", metadata, sa.Column("uid", sa.Text, primary_key=True))

# One row.
installation = sa.Table(
    "installation",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("pruned_sequence", sa.BigInteger, nullable=False),
)


def run_row(key: int, name: RunName, run: MachineLearningRun) -> Row:
    return (
        key,
        *name,
        _microseconds(run.delete_time) or None,
        run.state,
        run.run_phase,
        run.orchestrator,
        _microseconds(run.create_time),
        _microseconds(run.update_time),
        _microseconds(run.start_time) or None,
        _microseconds(run.end_time) or None,
        run.run_set,
        run.run_group,
        run.display_name,
        run.etag,
        run.uid,
    )


def under(table: sa.Table, project: Any, location: Any) -> list[sa.ColumnElement[bool]]:
    """Conditions that keep a table's rows to a parent, in which `-` means any."""
    wanted = {"project": project, "location": location}
    return [table.c[column] == value for column, value in wanted.items() if value != "-"]


def _microseconds(time: Timestamp) -> int:
    return time.seconds * 1_000_000 + time.nanos // 1000
