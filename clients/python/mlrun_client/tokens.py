"""Makes, lists and revokes the tokens that callers send."""

from collections.abc import AsyncGenerator, Mapping
from datetime import timedelta

from mlrun_api.v1.tokens_pb2 import CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Token
from mlrun_api.v1.tokens_pb2_grpc import TokenServiceStub
from mlrun_client.blocking import BlockingApi, blocking, blocking_stream
from mlrun_client.connection import Api, methods_of
from mlrun_client.errors import invalid, quoted, suggest

TOKENS = methods_of(TokenServiceStub)

ALL_PROJECTS = "*"
_ROLES = {name.lower(): role for name, role in Token.Role.items() if role}


class AsyncTokens(Api):
    async def create(
        self, name: str, roles: str | Mapping[str, str], *, lifetime: timedelta | None = None
    ) -> Token:
        """Make a token. Only the result has its `secret`.

        `roles` is `viewer`, `editor` or `admin` in this client's project, or such a role for each
        of several projects, where `*` stands for all. The default lifetime is 90 days.
        """
        if isinstance(roles, str):
            roles = {self.connection.parent.split("/")[1]: roles}
        token = Token(name=name, roles={project: _role(role) for project, role in roles.items()})
        request = CreateTokenRequest(token=token)
        if lifetime is not None:
            request.lifetime.FromTimedelta(lifetime)
        return await self.connection.call(TOKENS.CreateToken, request, idempotent=False)

    async def list(self) -> AsyncGenerator[Token, None]:
        """This client's own token and those that it manages, by name."""
        request = ListTokensRequest()
        while True:
            page = await self.connection.call(TOKENS.ListTokens, request)
            for token in page.tokens:
                yield token
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def revoke(self, name: str) -> None:
        """Stop a token from working, and end its streams."""
        request = RevokeTokenRequest(name=name)
        await self.connection.call(TOKENS.RevokeToken, request, idempotent=False)


class Tokens(BlockingApi[AsyncTokens]):
    create = blocking(AsyncTokens.create)
    list = blocking_stream(AsyncTokens.list)
    revoke = blocking(AsyncTokens.revoke)


def _role(text: str) -> Token.Role.ValueType:
    if role := _ROLES.get(text.lower()):
        return role
    raise invalid("role", f"{quoted(text)} is not a role. {suggest(text, _ROLES)}")
