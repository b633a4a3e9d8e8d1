"""Brings a database to this release's format.

`migrations/<history>/NNNN_topic.py` is the Alembic revision NNNN of that history. With SQLite each
history has a file; with PostgreSQL they share one database.
"""

from pathlib import Path

import sqlalchemy as sa

_MIGRATIONS = Path(__file__).parent / "migrations"


class UnusableDatabase(Exception):
    """The service must not start on it. Its text tells the operator what to change."""


def version_table(history: str) -> str:
    return f"{history}_version"


def migrate(connection: sa.Connection, history: str) -> None:
    """The connection is in a transaction that also covers DDL."""
    if _stored_formats(connection).get(history) != _known_formats(history)[-1]:
        _upgrade(connection, history)


def check_formats(path: Path) -> None:
    """Refuse an SQLite file that is too new or is no database, before any other is upgraded."""
    if not path.exists():
        return
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)), poolclass=sa.NullPool)
    try:
        with engine.connect() as connection:
            _stored_formats(connection)
    except sa.exc.DBAPIError as error:
        raise UnusableDatabase(f"Cannot read {path}: {error.orig}.") from None


def _stored_formats(connection: sa.Connection) -> dict[str, str]:
    """The format of each history that is here. Raises if any is too new."""
    formats = {}
    for history in ("runs", "output"):
        if sa.inspect(connection).has_table(version_table(history)):
            versions = sa.table(version_table(history), sa.column("version_num"))
            formats[history] = current = str(connection.scalar(sa.select(versions)))
            if current not in (known := _known_formats(history)):
                raise UnusableDatabase(
                    f"The {history} database has format {current}, and this release reads up to"
                    f" {known[-1]}. It was left untouched. Upgrade mlrun-service."
                )
    return formats


def _known_formats(history: str) -> list[str]:
    return sorted(file.name[:4] for file in (_MIGRATIONS / history).glob("[0-9]*.py"))


def _upgrade(connection: sa.Connection, history: str) -> None:
    # Importing Alembic would slow every start.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection, "history": history})
    settings.set_main_option("path_separator", "newline")
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    settings.set_main_option("version_locations", str(_MIGRATIONS / history).replace("%", "%%"))
    command.upgrade(settings, "head")
