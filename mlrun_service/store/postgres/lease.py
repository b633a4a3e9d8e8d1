"""The lease that makes one replica the leader. Its expiry goes by the database's clock."""

import asyncio
import contextlib
import time
from typing import NamedTuple

import asyncpg

from mlrun_service.runs.errors import Unavailable
from mlrun_service.store.migrate import UnusableDatabase
from mlrun_service.store.postgres.connections import CONNECTION_ERRORS, connect

LEASE_SECONDS = 9.0
_RENEW_EVERY_SECONDS = 1.0
# The leader stops this long before another may start, for requests that are under way.
_MARGIN_SECONDS = 2.0

# Not among the migrations, because a replica needs the lease before it may migrate.
_CREATE = """
    SELECT pg_advisory_xact_lock(hashtext('mlrun-service leader'));
    CREATE TABLE IF NOT EXISTS leader (
        term BIGINT PRIMARY KEY,
        holder TEXT NOT NULL,
        address TEXT NOT NULL,
        expire_time TIMESTAMPTZ NOT NULL,
        key_check TEXT NOT NULL DEFAULT ''
    );
    INSERT INTO leader SELECT 0, '', '', now() WHERE NOT EXISTS (SELECT FROM leader);
"""
_UNTIL = f"clock_timestamp() + interval '{LEASE_SECONDS} seconds'"
_READ = "SELECT term, holder, address, expire_time > clock_timestamp(), key_check FROM leader"
_TAKE = f"""
    UPDATE leader
    SET term = term + 1, holder = $2, address = $3, key_check = $4, expire_time = {_UNTIL}
    WHERE term = $1 AND (expire_time <= clock_timestamp() OR holder = $2)
    RETURNING term
"""
_RENEW = f"UPDATE leader SET expire_time = {_UNTIL} WHERE term = $1 RETURNING term"
_GIVE_UP = "UPDATE leader SET expire_time = clock_timestamp() WHERE term = $1"


class Leader(NamedTuple):
    """Another replica that holds the lease."""

    term: int
    address: str


class Term:
    """One spell as the leader. Once over, it never resumes: all state is rebuilt in the next."""

    def __init__(self, number: int, renewed: float) -> None:
        self.number = number
        self.over = asyncio.Event()
        self.renewed = renewed

    @property
    def fence(self) -> str:
        """SQL that finds a row only in this term, and holds off the next until the commit."""
        # The term is the key, so this lock conflicts with a takeover and not with a renewal.
        return f"SELECT FROM leader WHERE term = {self.number} FOR KEY SHARE"

    @property
    def seconds_left(self) -> float:
        return self.renewed + LEASE_SECONDS - _MARGIN_SECONDS - time.monotonic()

    def holds(self) -> bool:
        if self.seconds_left <= 0:
            self.over.set()
        return not self.over.is_set()

    def end(self) -> Unavailable:
        self.over.set()
        return Unavailable(
            "This replica has lost its database or its lease. Call again.", reason="NOT_LEADER"
        )


class Lease:
    def __init__(self, url: str, holder: str, address: str, key_check: str) -> None:
        """`holder` belongs to a locked data dir, so a lease in its name is a dead process's."""
        self._url = url
        self._claim = holder, address, key_check
        self._connection: asyncpg.Connection[asyncpg.Record] | None = None

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
            self._connection = None

    async def contend(self) -> Term | Leader | None:
        """Take the lease if it is free. None if nobody is known to lead. Raises ConnectionError."""
        holder, _, key_check = self._claim
        began = time.monotonic()
        [(term, other, address, is_live, their_check)] = await self._fetch(_READ)
        if their_check not in ("", key_check):
            raise UnusableDatabase(
                "--secret-key-file: this database's secrets were encrypted with another key."
                " Give every replica the file that the first one had (secret.key in its data dir)."
            )
        if is_live and other != holder:
            return Leader(term, address)
        taken = await self._fetch(_TAKE, term, *self._claim)
        return Term(taken[0][0], began) if taken else None

    async def keep(self, term: Term) -> None:
        """Renew the lease until the term is over."""
        with contextlib.suppress(ConnectionError, TimeoutError):
            while term.holds():
                began = time.monotonic()
                async with asyncio.timeout(term.seconds_left):
                    if not await self._fetch(_RENEW, term.number) or not term.holds():
                        break
                term.renewed = began
                await asyncio.sleep(_RENEW_EVERY_SECONDS)
        term.over.set()

    async def give_up(self, term: Term) -> None:
        with contextlib.suppress(ConnectionError):
            await self._fetch(_GIVE_UP, term.number)

    async def _fetch(self, sql: str, *values: object) -> list[asyncpg.Record]:
        try:
            async with asyncio.timeout(LEASE_SECONDS):
                if self._connection is None:
                    self._connection = await connect(self._url)
                    await self._connection.execute(_CREATE)
                return await self._connection.fetch(sql, *values)
        except (*CONNECTION_ERRORS, asyncpg.PostgresError, ValueError) as error:
            self.close()
            raise ConnectionError(str(error) or "it does not answer") from error
        except asyncio.CancelledError:
            self.close()
            raise
