"""Connecting to PostgreSQL, and making it treat our types as SQLite does."""

from typing import Any

import asyncpg
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateColumn
from sqlalchemy.sql.compiler import DDLCompiler

# After any of these, it is unknown whether the statement took effect.
CONNECTION_ERRORS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.TooManyConnectionsError,
)

OPTIONS: dict[str, Any] = {
    "timeout": 5,
    "statement_cache_size": 512,
    "server_settings": {
        "application_name": "mlrun-service",
        "synchronous_commit": "on",
        # A leader that froze within a transaction would otherwise block its successor.
        "idle_in_transaction_session_timeout": "5s",
        "jit": "off",
    },
}


async def connect(url: str) -> "asyncpg.Connection[asyncpg.Record]":
    connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(url, **OPTIONS)
    await prepare(connection)
    return connection


async def prepare(connection: Any) -> None:
    # Our only numerics are sums of integers.
    await connection.set_type_codec("numeric", schema="pg_catalog", encoder=str, decoder=int)


@compiles(sa.Integer, "postgresql")
def _write_integer(*_: Any, **__: Any) -> str:
    return "BIGINT"


@compiles(CreateColumn, "postgresql")
def _write_column(element: CreateColumn, compiler: DDLCompiler, **options: Any) -> str:
    """Integers have 64 bits, and text sorts by code point whatever the database's locale."""
    sql: str = compiler.visit_create_column(element, **options)  # type: ignore[no-untyped-call]
    return sql.replace(" SERIAL", " BIGSERIAL").replace(" TEXT", ' TEXT COLLATE "C"')
