"""The blob store's index, and runs' artifacts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("upload", sa.Text, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "blob_trash",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("upload", sa.Text, primary_key=True),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("due_time", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "blob_holds",
        sa.Column("holder", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("project", sa.Text),
        sa.Column("expire_time", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("blob_holds_by_digest", "blob_holds", ["digest"])
    op.create_index("blob_holds_by_expiry", "blob_holds", ["expire_time"])
    op.create_table(
        "artifacts",
        sa.Column("uid", sa.Text, primary_key=True),
        sa.Column("path", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("create_time", sa.BigInteger, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("artifacts_by_digest", "artifacts", ["digest"])
    op.create_table(
        "artifact_recounts",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("uid", sa.Text, nullable=False),
    )
