"""The tokens that work now, and what each has in flight."""

import asyncio
import contextlib
import hashlib
import math
import time
from collections.abc import AsyncIterator

from mlrun_service.runs.access import Caller
from mlrun_service.runs.errors import ResourceExhausted, Unauthenticated
from mlrun_service.runs.quantity import format_bytes

# For each of a token's streams, writes and reads.
CALLS_IN_FLIGHT = 4096
BYTES_IN_FLIGHT = 256 << 20


class Allowance:
    """One token's calls of one kind, and the bytes of their requests."""

    __slots__ = ("_bytes", "_calls", "_kind", "_token")

    def __init__(self, token: str, kind: str) -> None:
        self._token = token
        self._kind = kind
        self._calls = self._bytes = 0

    def take(self, size: int) -> None:
        if self._calls >= CALLS_IN_FLIGHT:
            raise self._refusal(f"{CALLS_IN_FLIGHT:,} {self._kind}")
        if self._bytes + size > BYTES_IN_FLIGHT:
            raise self._refusal(f"{format_bytes(BYTES_IN_FLIGHT)} of {self._kind}")
        self._calls += 1
        self._bytes += size

    def release(self, size: int) -> None:
        self._calls -= 1
        self._bytes -= size

    def _refusal(self, most: str) -> ResourceExhausted:
        return ResourceExhausted(
            f"Token {self._token!r} is at its limit of {most} in flight, so this call did nothing."
            " Retry when some have ended, or spread the work over more tokens.",
            reason="CALLER_LIMIT",
        )


class Holder:
    """Everyone who calls with one token."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.streams = Allowance(caller.name, "streams")
        self.writes = Allowance(caller.name, "writes")
        self.reads = Allowance(caller.name, "reads")
        self._is_revoked = False
        self._deadlines: set[asyncio.Timeout] = set()

    def revoke(self) -> None:
        self._is_revoked = True
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(0)

    def refusal(self) -> Unauthenticated:
        ending = "was revoked" if self._is_revoked else "has expired"
        return Unauthenticated(
            f"Token {self.caller.name!r} {ending}. Ask an admin for another, and set MLRUN_TOKEN.",
            reason="TOKEN_REVOKED" if self._is_revoked else "TOKEN_EXPIRED",
        )

    @contextlib.asynccontextmanager
    async def open_stream(self, size: int) -> AsyncIterator[None]:
        """Count a stream, and end it when the token ends, whatever it is waiting for."""
        left = self.caller.expiry - time.time()
        deadline = asyncio.timeout(None if math.isinf(left) else left)
        self.streams.take(size)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                yield
        except TimeoutError:
            if deadline.expired():
                raise self.refusal() from None
            raise
        finally:
            self._deadlines.discard(deadline)
            self.streams.release(size)


# Holders by the digest of their token's secret.
Keyring = dict[bytes, Holder]


def digest_of(secret: str) -> bytes:
    """A secret is 256 random bits, so a quick hash hides it as well as a slow one would."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
