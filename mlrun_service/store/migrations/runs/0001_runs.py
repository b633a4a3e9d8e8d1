"""Runs, their filterable attributes and their events."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("key", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("location", sa.Text, nullable=False),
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
    )
    op.create_index("runs_by_parent", "runs", ["project", "location"])
    op.create_table(
        "run_bodies",
        sa.Column("key", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("request", sa.Text),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("sealed", sa.LargeBinary),
    )
    op.create_index("run_bodies_by_name", "run_bodies", ["name"], unique=True)
    op.create_index("run_bodies_by_request", "run_bodies", ["request"], unique=True)
    op.create_table(
        "run_attributes",
        sa.Column("attribute", sa.Text, primary_key=True),
        sa.Column("run", sa.Integer, primary_key=True),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("number", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "run_events",
        sa.Column("sequence", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("run", sa.Integer, nullable=False),
        sa.Column("project", sa.Text, nullable=False),
        sa.Column("location", sa.Text, nullable=False),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("type", sa.Integer, nullable=False),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("run_events_by_run", "run_events", ["run"])
    op.create_table("purges", sa.Column("uid", sa.Text, primary_key=True))
    installation = op.create_table(
        "installation",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("pruned_sequence", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(installation, [{"id": secrets.token_hex(8), "pruned_sequence": 0}])
