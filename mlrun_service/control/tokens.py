"""Makes, lists and revokes tokens. A change reaches the keyring once it has committed."""

import asyncio
import logging
import secrets
import time

from mlrun_api.v1.tokens_pb2 import (
    CreateTokenRequest,
    ListTokensRequest,
    ListTokensResponse,
    Token,
)
from mlrun_service.control.callers import Holder, Keyring, digest_of
from mlrun_service.runs.access import (
    ADMIN,
    ALL_PROJECTS,
    CALLER,
    DATA_DIR_ADMIN,
    Caller,
    describe_roles,
)
from mlrun_service.runs.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    quoted,
)
from mlrun_service.runs.token_rules import MOST_TOKENS, expiry_of, manages, plan_token
from mlrun_service.store.tokens import TokenStore

_log = logging.getLogger(__name__)

_PAGE_SIZE = 500


class Tokens:
    def __init__(self, store: TokenStore, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._by_name: dict[str, tuple[bytes, Token]] = {}
        self._changing = asyncio.Lock()

    async def start(self) -> None:
        for digest, token in await self._store.load():
            self._admit(digest, token)

    async def create(self, request: CreateTokenRequest) -> Token:
        # Shielded, or a caller who hangs up could leave the keyring behind the database.
        return await asyncio.shield(self._create(plan_token(request, CALLER.get())))

    async def revoke(self, name: str) -> None:
        await asyncio.shield(self._revoke(name))

    def page(self, request: ListTokensRequest) -> ListTokensResponse:
        if request.page_size < 0:
            raise InvalidArgument("page_size", "it is negative. Use 1 to 500, or omit it.")
        try:
            after = bytes.fromhex(request.page_token).decode()
        except ValueError:
            raise InvalidArgument("page_token", "it is not this list's. Omit it.") from None
        size = min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)
        reply = ListTokensResponse()
        for name in sorted(self._by_name):
            if name > after and (token := self._in_reach(name)):
                if len(reply.tokens) == size:
                    reply.next_page_token = reply.tokens[-1].name.encode().hex()
                    break
                reply.tokens.append(token)
        return reply

    async def _create(self, token: Token) -> Token:
        secret = f"mlrun_{secrets.token_urlsafe(32)}"
        async with self._changing:
            self._check_room(token.name)
            await self._store.put(digest_of(secret), token)
            self._dismiss(token.name)
            self._admit(digest_of(secret), token)
        roles = describe_roles(token.roles)
        _log.info("Token %r made token %r: %s", token.creator, token.name, roles)
        shown = Token(secret=secret)
        shown.MergeFrom(token)
        return shown

    async def _revoke(self, name: str) -> None:
        async with self._changing:
            if not self._in_reach(name):
                raise _cannot_revoke(name)
            await self._store.remove(name)
            self._dismiss(name)
        _log.info("Token %r revoked token %r", CALLER.get().name, name)

    def _check_room(self, name: str) -> None:
        if name in self._by_name:
            taken = self._in_reach(name)
            if not taken or expiry_of(taken) > time.time():
                raise AlreadyExists(
                    f"There is a token {name!r}. Choose another name, or revoke that one first.",
                    reason="TOKEN_EXISTS",
                )
        elif len(self._by_name) >= MOST_TOKENS:
            raise ResourceExhausted(
                f"The service has {MOST_TOKENS:,} tokens, which is its limit. Revoke some.",
                reason="TOO_MANY_TOKENS",
            )

    def _in_reach(self, name: str) -> Token | None:
        """The token, if it is the caller's own or one that the caller manages."""
        caller = CALLER.get()
        _, token = self._by_name.get(name, (b"", None))
        return token if token and (name == caller.name or manages(caller, token)) else None

    def _admit(self, digest: bytes, token: Token) -> None:
        self._by_name[token.name] = digest, token
        self._keyring[digest] = Holder(Caller(token.name, dict(token.roles), expiry_of(token)))

    def _dismiss(self, name: str) -> None:
        if known := self._by_name.pop(name, None):
            self._keyring.pop(known[0]).revoke()


def _cannot_revoke(name: str) -> Exception:
    caller = CALLER.get()
    if not caller.has(ADMIN, ALL_PROJECTS):
        return PermissionDenied(
            f"Token {caller.name!r} manages no token {quoted(name)}. Ask an admin of all the"
            " projects that it has a role in.",
            reason="ROLE_REQUIRED",
        )
    if name == DATA_DIR_ADMIN.name:
        return FailedPrecondition(
            "That is the data dir's token. To replace it, delete the file 'token' there and"
            " restart the service.",
            reason="DATA_DIR_TOKEN",
        )
    return NotFound(f"There is no token {quoted(name)}. List them.", reason="TOKEN_NOT_FOUND")
