"""The tables that say which blobs exist and what uses them. Times are seconds since 1970."""

import sqlalchemy as sa

from mlrun_service.store.run_tables import run_bodies, runs

metadata = sa.MetaData()

blobs = sa.Table(
    "blobs",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    # The upload that wrote the object. It is part of the object's key.
    sa.Column("upload", sa.Text, nullable=False),
    # The object store's URL, or "" for the data dir.
    sa.Column("place", sa.Text, nullable=False),
    sqlite_with_rowid=False,
)

# Objects to delete: those that nothing uses, and those still being written, in case of a crash.
blob_trash = sa.Table(
    "blob_trash",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("upload", sa.Text, primary_key=True),
    sa.Column("place", sa.Text, nullable=False),
    sa.Column("due_time", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# A blob lasts while a hold or an artifact names it. An expired hold asks the collector to look.
blob_holds = sa.Table(
    "blob_holds",
    metadata,
    # An upload's id, a project's name, or a run's name or uid.
    sa.Column("holder", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    # Set if the blob is a snapshot, which the runs of this project may then use.
    sa.Column("project", sa.Text),
    sa.Column("expire_time", sa.BigInteger),
    sa.Index("blob_holds_by_digest", "digest"),
    sa.Index("blob_holds_by_expiry", "expire_time"),
    sqlite_with_rowid=False,
)

artifacts = sa.Table(
    "artifacts",
    metadata,
    sa.Column("uid", sa.Text, primary_key=True),
    sa.Column("path", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("create_time", sa.BigInteger, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Index("artifacts_by_digest", "digest"),
    sqlite_with_rowid=False,
)

# Changes to artifacts that the run's own totals may not show yet.
artifact_recounts = sa.Table(
    "artifact_recounts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("uid", sa.Text, nullable=False),
)

# Tested inside a write, so that nothing is added to a run after its expunge.
RUN_EXISTS = sa.exists().where(
    run_bodies.c.name == sa.bindparam("name"),
    runs.c.key == run_bodies.c.key,
    runs.c.uid == sa.bindparam("uid"),
)
