"""Finds whose token a call carries."""

import time
from typing import Any

import grpc

from mlrun_service.control.callers import Holder, Keyring, digest_of
from mlrun_service.runs.access import DATA_DIR_ADMIN
from mlrun_service.runs.errors import Unauthenticated


class Authenticator:
    def __init__(self, admin_token: str) -> None:
        self.keyring: Keyring = {digest_of(admin_token): Holder(DATA_DIR_ADMIN)}

    def check(self, context: grpc.aio.ServicerContext[Any, Any]) -> Holder:
        for key, value in context.invocation_metadata() or ():
            if key == "authorization" and isinstance(value, str):
                scheme, _, secret = value.partition(" ")
                # How long a digest takes to look up says nothing about any secret.
                holder = self.keyring.get(digest_of(secret.strip()))
                if holder and scheme.lower() == "bearer":
                    if holder.caller.expiry <= time.time():
                        raise holder.refusal()
                    return holder
        raise Unauthenticated(
            "The call has no valid token. Send 'authorization: Bearer TOKEN', or set MLRUN_TOKEN."
            " An admin makes tokens with `mlrunctl tokens create`, and the first admin's is in the"
            " file 'token' in the service's data dir."
        )
