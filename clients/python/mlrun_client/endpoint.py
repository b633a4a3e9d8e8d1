"""Decides which service to call, and with which token."""

import ipaddress
import json
import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from mlrun_client import errors
from mlrun_client.home import DEFAULT_ADDRESS, LOCK_FILE, SERVER_FILE, TOKEN_FILE

_ADDRESS = re.compile(r"(?:(grpcs?)://)?(\[[0-9a-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?/?")
_SAME_AS = {"localhost": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Address(NamedTuple):
    host: str
    port: int
    tls: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ADDRESS.fullmatch(text.strip().lower())
        if match:
            tls = match[1] == "grpcs"
            port = int(match[3] or (443 if tls else 0))
            if 0 < port < 65536:
                return cls(match[2], port, tls)
        raise errors.invalid(
            "MLRUN_ADDRESS", f"{errors.quoted(text)} is not HOST:PORT or grpcs://HOST:PORT."
        )

    def __str__(self) -> str:
        return f"grpcs://{self.target}" if self.tls else self.target

    @property
    def target(self) -> str:
        return f"{self.host}:{self.port}"

    def canonical(self) -> Self:
        """The numeric address at which this machine reaches it."""
        return self._replace(host=_SAME_AS.get(self.host, self.host))

    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.canonical().host.strip("[]")).is_loopback
        except ValueError:
            return False


class Owner(NamedTuple):
    """The live service of a data dir."""

    pid: int
    address: Address

    def listens_at(self, address: Address) -> bool:
        return self.address.canonical().target == address.canonical().target


class Endpoint(NamedTuple):
    address: Address
    token: str
    owns_home: bool

    def is_here(self, data_dir: str) -> bool:
        """Whether it runs on this machine. A loopback address alone may be a tunnel."""
        if self.owns_home:
            return True
        owner = find_owner(Path(data_dir)) if data_dir and self.address.is_loopback() else None
        return owner is not None and owner.listens_at(self.address)


def is_locked(home: Path) -> bool:
    """Whether a service is starting, running or stopping in `home`."""
    try:
        import fcntl

        with (home / LOCK_FILE).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (ImportError, OSError):
        pass  # Windows runs no service, and a home that cannot be read is not ours.
    return False


def find_owner(home: Path) -> Owner | None:
    if not is_locked(home):
        return None
    try:
        server = json.loads((home / SERVER_FILE).read_bytes())
    except FileNotFoundError:
        return None
    return Owner(server["pid"], Address.parse(server["address"]).canonical())


def resolve(address: str | None, token: str | None, home: Path) -> Endpoint:
    """Arguments win over the environment, which wins over what `home` says."""
    address = address or os.environ.get("MLRUN_ADDRESS")
    token = (token or os.environ.get("MLRUN_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise errors.invalid("MLRUN_TOKEN", "a token is one line of ASCII text.")
    wanted = Address.parse(address or DEFAULT_ADDRESS)
    owner = find_owner(home)
    if owner and (not address or owner.listens_at(wanted)):
        # Without TLS, dial the numeric address: `localhost` may also name a stranger on ::1.
        chosen = wanted if address and wanted.tls else owner.address
        return Endpoint(chosen, token or (home / TOKEN_FILE).read_text().strip(), owns_home=True)
    if not token and not owner and wanted.is_loopback() and is_locked(home):
        raise errors.Unavailable(f"The service in {home} is starting or stopping. Try again.")
    if not token and not address:
        raise errors.Unavailable(
            f"No service is running in {home}. Start one with `mlrunctl server start`,"
            " or set MLRUN_ADDRESS and MLRUN_TOKEN to use another."
        )
    return Endpoint(wanted, token, owns_home=False)
