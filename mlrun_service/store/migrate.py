"""Brings a database file to this release's format.

`migrations/<history>/NNNN_topic.py` is the Alembic revision NNNN of that history.
"""

from pathlib import Path

import sqlalchemy as sa

_MIGRATIONS = Path(__file__).parent / "migrations"


class NewerFormat(Exception):
    """The file was written by a later release."""


def version_table(history: str) -> str:
    return f"{history}_version"


def migrate(path: Path, history: str) -> None:
    known = sorted(file.name[:4] for file in (_MIGRATIONS / history).glob("[0-9]*.py"))
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        poolclass=sa.NullPool,
        connect_args={"isolation_level": None},
    )
    with engine.begin() as connection:
        # Python's driver would commit each DDL statement alone, and a crash could leave half.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        current = None
        if sa.inspect(connection).has_table(version_table(history)):
            versions = sa.table(version_table(history), sa.column("version_num"))
            current = connection.scalar(sa.select(versions))
        if current is not None and current not in known:
            raise NewerFormat(
                f"{path} has format {current}, and this release reads up to {known[-1]}."
                " It was left untouched. Upgrade mlrun-service."
            )
        if current != known[-1]:
            _upgrade(connection, history)


def _upgrade(connection: sa.Connection, history: str) -> None:
    # Importing Alembic would slow every start.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "history": history})
    settings.set_main_option("path_separator", "newline")
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    settings.set_main_option("version_locations", str(_MIGRATIONS / history).replace("%", "%%"))
    command.upgrade(settings, "head")
