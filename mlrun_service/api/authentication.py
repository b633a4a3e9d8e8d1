"""Checks the token that a call carries."""

import hmac
from typing import Any

import grpc

from mlrun_service.runs.errors import Unauthenticated


class Authenticator:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token.encode()

    def check(self, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        for key, value in context.invocation_metadata() or ():
            if key == "authorization" and isinstance(value, str):
                scheme, _, token = value.partition(" ")
                if scheme.lower() == "bearer" and hmac.compare_digest(
                    token.strip().encode(errors="replace"), self._admin_token
                ):
                    return
        raise Unauthenticated(
            "The call has no valid token. Send 'authorization: Bearer TOKEN', or set MLRUN_TOKEN."
            " The admin token is in the file 'token' in the service's data dir."
        )
