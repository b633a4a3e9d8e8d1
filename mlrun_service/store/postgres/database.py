"""One history's tables in PostgreSQL, for the length of one term."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

import asyncpg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.asyncio import create_async_engine

from mlrun_service.runs.errors import Unavailable
from mlrun_service.store.database import Database, disk_full
from mlrun_service.store.migrate import migrate
from mlrun_service.store.postgres import connections
from mlrun_service.store.postgres.connections import CONNECTION_ERRORS
from mlrun_service.store.postgres.lease import Term
from mlrun_service.store.sql import Row, Statement

_DIALECT = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_READERS = 6
# The rest are kept for lookups.
_SCANNERS = 3


class PostgresDatabase(Database):
    def __init__(
        self,
        term: Term,
        writer: "asyncpg.Connection[asyncpg.Record]",
        readers: "asyncpg.Pool[asyncpg.Record]",
    ) -> None:
        super().__init__()
        self._term = term
        self._writer = writer
        self._readers = readers
        self._scanners = asyncio.Semaphore(_SCANNERS)

    async def lookup(self, statement: Statement) -> list[Row]:
        sql, values = statement(_DIALECT)
        try:
            return [tuple(row) for row in await self._readers.fetch(sql, *values)]
        except CONNECTION_ERRORS as error:
            raise Unavailable("The service cannot reach its database. Call again.") from error

    async def scan(self, statement: Statement) -> list[Row]:
        async with self._scanners:
            return await self.lookup(statement)

    async def _transact(self, jobs: list[Sequence[Statement]]) -> list[list[list[Row]]]:
        bound = [[statement(_DIALECT) for statement in job] for job in jobs]
        writer = self._writer
        try:
            if not self._term.holds():
                raise self._term.end()
            try:
                if await writer.execute(f"BEGIN; {self._term.fence}") != "SELECT 1":
                    raise self._term.end()
                results = [
                    [
                        [tuple(row) for row in await writer.fetch(sql, *values)]
                        for sql, values in job
                    ]
                    for job in bound
                ]
                await writer.execute("COMMIT")
                return results
            finally:
                if not writer.is_closed() and writer.is_in_transaction():
                    await writer.execute("ROLLBACK")
        except asyncpg.DiskFullError as error:
            raise disk_full() from error
        except CONNECTION_ERRORS as error:
            # It may have committed, so nothing that is held in memory can be trusted now.
            raise self._term.end() from error


@contextlib.asynccontextmanager
async def open_postgres(url: str, history: str, term: Term) -> AsyncIterator[Database]:
    """Raises Unavailable, having ended the term, if the database cannot be reached."""
    with contextlib.ExitStack() as stack:
        try:
            await _migrate(url, history)
            writer = await connections.connect(url)
            stack.callback(writer.terminate)
            readers = await asyncpg.create_pool(
                url,
                min_size=1,
                max_size=_READERS,
                init=connections.prepare,
                reset=_keep_as_it_is,
                **connections.OPTIONS,
            )
            stack.callback(readers.terminate)
        except (*CONNECTION_ERRORS, sa.exc.InterfaceError, sa.exc.OperationalError) as error:
            raise term.end() from error
        database = PostgresDatabase(term, writer, readers)

        async def cut_off_when_over() -> None:
            """Or calls would hang for as long as a dead link does."""
            await term.over.wait()
            writer.terminate()
            readers.terminate()

        stack.callback(asyncio.create_task(cut_off_when_over()).cancel)
        try:
            yield database
        finally:
            await database.drain()


async def _keep_as_it_is(_: object) -> None:
    """Readers change no session state, and the pool's reset would double their round trips."""


async def _migrate(url: str, history: str) -> None:
    engine = create_async_engine(
        "postgresql+asyncpg://",
        async_creator=lambda: asyncpg.connect(url, timeout=5),
        poolclass=sa.NullPool,
    )
    async with engine.begin() as connection:
        await connection.run_sync(migrate, history)
