"""The gRPC server and its port."""

import ipaddress
import socket

import grpc

from mlrun_service.settings import CannotStart, Settings

_OPTIONS = [
    # Or a second service would silently share the port.
    ("grpc.so_reuseport", 0),
    # Clients that follow a quiet stream ping every 10 s or more.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Frees the streams of clients that vanished.
    ("grpc.keepalive_time_ms", 300_000),
    # By default a burst of over 1,000 calls has some cancelled at random.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]


def new_server() -> grpc.aio.Server:
    return grpc.aio.server(options=_OPTIONS)


def bind(server: grpc.aio.Server, settings: Settings) -> str:
    """Returns the address at which clients on this machine reach it."""
    host, _, port = settings.listen.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise CannotStart(f"--listen: {settings.listen!r} is not HOST:PORT, like 127.0.0.1:50051.")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise CannotStart("--tls-cert and --tls-key go together. Give both.")
    if not (settings.tls_cert or settings.behind_tls_proxy or _is_loopback(host)):
        raise CannotStart(
            f"--listen: {host} is beyond loopback, where tokens would travel unencrypted."
            " Give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy adds TLS."
        )
    try:
        if settings.tls_cert and settings.tls_key:
            pair = settings.tls_key.read_bytes(), settings.tls_cert.read_bytes()
            bound = server.add_secure_port(settings.listen, grpc.ssl_server_credentials([pair]))
        else:
            bound = server.add_insecure_port(settings.listen)
    except RuntimeError:
        raise CannotStart(
            f"--listen: cannot listen on {settings.listen}. Is the port taken"
            f"{', or the TLS key wrong' if settings.tls_key else ''}?"
        ) from None
    scheme = "grpcs://" if settings.tls_cert else ""
    return f"{scheme}{'127.0.0.1' if host in ('0.0.0.0', '[::]') else host}:{bound}"


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except socket.gaierror:
        raise CannotStart(f"--listen: there is no host {host!r}.") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
