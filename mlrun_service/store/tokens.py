"""Tokens, each with the SHA-256 of its secret and never the secret."""

import sqlalchemy as sa

from mlrun_api.v1.tokens_pb2 import Token
from mlrun_service.store.database import Database
from mlrun_service.store.sql import Query, insert_rows

metadata = sa.MetaData()

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

_ALL = Query(sa.select(tokens.c.digest, tokens.c.body))
_REMOVE = Query(tokens.delete().where(tokens.c.name == sa.bindparam("name")))


class TokenStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def load(self) -> list[tuple[bytes, Token]]:
        rows = await self._database.scan(_ALL())
        return [(digest, Token.FromString(body)) for digest, body in rows]

    async def put(self, digest: bytes, token: Token) -> None:
        row = (token.name, digest, token.SerializeToString())
        await self._database.write(insert_rows(tokens, [row], replace=True))

    async def remove(self, name: str) -> None:
        await self._database.write([_REMOVE(name=name)])
