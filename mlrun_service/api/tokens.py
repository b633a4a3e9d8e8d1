"""TokenService."""

from dataclasses import dataclass

from google.protobuf.empty_pb2 import Empty

from mlrun_api.v1 import tokens_pb2 as pb
from mlrun_service.api.routes import Routes
from mlrun_service.control.tokens import Tokens
from mlrun_service.store.database import Database
from mlrun_service.store.tokens import TokenStore


@dataclass(frozen=True)
class TokenServicer:
    tokens: Tokens

    async def CreateToken(self, request: pb.CreateTokenRequest) -> pb.Token:
        return await self.tokens.create(request)

    async def ListTokens(self, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        return self.tokens.page(request)

    async def RevokeToken(self, request: pb.RevokeTokenRequest) -> Empty:
        await self.tokens.revoke(request.name)
        return Empty()


async def add_token_routes(routes: Routes, database: Database) -> None:
    tokens = Tokens(TokenStore(database), routes.authenticator.keyring)
    await tokens.start()
    routes.add(pb.DESCRIPTOR.services_by_name["TokenService"], TokenServicer(tokens))
