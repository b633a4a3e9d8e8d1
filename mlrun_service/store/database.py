"""What the stores need from SQLite or PostgreSQL: one durable writer, and readers beside it."""

import abc
import asyncio
from collections.abc import Sequence

from mlrun_service.runs.errors import ResourceExhausted
from mlrun_service.store.group_commit import GroupCommit
from mlrun_service.store.sql import Row, Statement


class Database(abc.ABC):
    def __init__(self) -> None:
        self._commits = GroupCommit(self._transact)

    @abc.abstractmethod
    async def lookup(self, statement: Statement) -> list[Row]:
        """Read a few rows by an index."""

    @abc.abstractmethod
    async def scan(self, statement: Statement) -> list[Row]:
        """Read any number of rows without holding up other calls."""

    def write(self, statements: Sequence[Statement]) -> asyncio.Future[list[list[Row]]]:
        """Commit all of the statements or none, durably, and give the rows that each returned.

        Writes commit in the order of these calls, even if a caller is then cancelled.
        """
        return self._commits.submit(statements)

    async def drain(self) -> None:
        await self._commits.drain()

    @abc.abstractmethod
    async def _transact(self, jobs: list[Sequence[Statement]]) -> list[list[list[Row]]]:
        """Run every job's statements in one transaction."""


def disk_full() -> ResourceExhausted:
    return ResourceExhausted(
        "The database's disk is full, and nothing was written. Free some space and retry.",
        reason="DISK_FULL",
    )
