"""One SQLite file: a single durable writer, and readers that never wait for it."""

import asyncio
import contextlib
import functools
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, cast

import aiosqlite
import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from mlrun_service.store.database import Database, disk_full
from mlrun_service.store.migrate import migrate
from mlrun_service.store.sql import Row, Statement

_DIALECT = sqlite.dialect(paramstyle="qmark")
_SCANNERS = 3
_WRITER_PRAGMAS = (
    "journal_mode=WAL",
    # NORMAL would lose acknowledged writes on power loss. macOS needs fullfsync for that too.
    "synchronous=FULL",
    "fullfsync=ON",
    "cache_size=-16384",
    "wal_autocheckpoint=4096",
    "journal_size_limit=67108864",
)
_READER_PRAGMAS = ("query_only=ON", "mmap_size=2147483648")


class _Connection(aiosqlite.Connection):
    async def transact(self, jobs: list[list[tuple[str, Sequence[Any]]]]) -> list[list[list[Row]]]:
        """Run a whole transaction in one trip to the connection's thread.

        A trip for each statement would cost more than the statements do.
        """

        def run() -> list[list[list[Row]]]:
            execute = self._conn.execute
            with self._conn:
                execute("BEGIN IMMEDIATE")
                return [[execute(*statement).fetchall() for statement in job] for job in jobs]

        return cast(list[list[list[Row]]], await self._execute(run))  # type: ignore[no-untyped-call]


class SqliteDatabase(Database):
    def __init__(
        self, writer: _Connection, reader: sqlite3.Connection, scanners: list[_Connection]
    ) -> None:
        super().__init__()
        self._writer = writer
        self._reader = reader
        self._scanners: asyncio.LifoQueue[_Connection] = asyncio.LifoQueue()
        for scanner in scanners:
            self._scanners.put_nowait(scanner)

    async def lookup(self, statement: Statement) -> list[Row]:
        # On the event loop, where it takes a fraction of the cost of a trip to a thread.
        return self._reader.execute(*statement(_DIALECT)).fetchall()

    async def scan(self, statement: Statement) -> list[Row]:
        scanner = await self._scanners.get()
        try:
            return cast(list[Row], await scanner.execute_fetchall(*statement(_DIALECT)))
        finally:
            self._scanners.put_nowait(scanner)

    async def _transact(self, jobs: list[Sequence[Statement]]) -> list[list[list[Row]]]:
        try:
            return await self._writer.transact([[each(_DIALECT) for each in job] for job in jobs])
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
            raise disk_full() from error


@contextlib.asynccontextmanager
async def open_sqlite(path: Path, history: str) -> AsyncIterator[Database]:
    """Open a file, first bringing it up to date with the migrations in `migrations/<history>`."""
    migrate_file(path, history)

    def connect(pragmas: Sequence[str]) -> sqlite3.Connection:
        connection = sqlite3.connect(path, isolation_level=None, cached_statements=512, timeout=30)
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    async with contextlib.AsyncExitStack() as stack:

        async def connect_in_thread(pragmas: Sequence[str]) -> _Connection:
            connection = _Connection(functools.partial(connect, pragmas), iter_chunk_size=64)
            await stack.enter_async_context(connection)
            return connection

        database = SqliteDatabase(
            await connect_in_thread(_WRITER_PRAGMAS),
            stack.enter_context(contextlib.closing(connect(_READER_PRAGMAS))),
            [await connect_in_thread(_READER_PRAGMAS) for _ in range(_SCANNERS)],
        )
        stack.push_async_callback(database.drain)
        yield database


def migrate_file(path: Path, history: str) -> None:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        poolclass=sa.NullPool,
        connect_args={"isolation_level": None},
    )
    with engine.begin() as connection:
        # Python's driver would commit each DDL statement alone, and a crash could leave half.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        migrate(connection, history)
