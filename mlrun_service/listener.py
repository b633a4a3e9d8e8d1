"""The service's port, on which a replica's servers follow one another."""

import ipaddress
import logging
import socket
import ssl
from pathlib import Path

import grpc

from mlrun_service.data_dir import DataDir
from mlrun_service.settings import CannotStart, Settings

_log = logging.getLogger(__name__)

_SERVER_OPTIONS = [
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
    # And so has any call that waited 30 s to be accepted, whatever its own deadline.
    ("grpc.server_max_unrequested_time_in_server", 3600),
]
_PEER_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
]


def new_server() -> grpc.aio.Server:
    return grpc.aio.server(options=_SERVER_OPTIONS)


def split_address(flag: str, address: str) -> tuple[str, str]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65_535:
        raise CannotStart(f"{flag}: {address!r} is not HOST:PORT, like 127.0.0.1:50051.")
    return host, port


class _Certificate:
    """Its files are read again when they change, since a renewal replaces them in place."""

    def __init__(self, cert: Path, key: Path) -> None:
        self._cert, self._key = cert, key
        self._pair = key.read_bytes(), cert.read_bytes()

    def credentials(self) -> grpc.ServerCredentials:
        first = grpc.ssl_server_certificate_configuration([self._pair])
        # The stubs leave out the None that gRPC documents.
        return grpc.dynamic_ssl_server_credentials(first, self._renewed)  # type: ignore[arg-type]

    def _renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """Called before each handshake. None keeps the pair in use."""
        try:
            if (pair := (self._key.read_bytes(), self._cert.read_bytes())) == self._pair:
                return None
            # It raises while only one of the two files has been replaced.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self._cert, self._key, "")
        except OSError as error:
            _log.warning("Keeping the old TLS certificate, as the new one does not load: %s", error)
            return None
        self._pair = pair
        _log.info("Using the renewed TLS certificate")
        return grpc.ssl_server_certificate_configuration([pair])


class Listener:
    def __init__(self, settings: Settings, data_dir: DataDir) -> None:
        self._settings = settings
        self._data_dir = data_dir
        self._host, self._port = split_address("--listen", settings.listen)
        if bool(settings.tls_cert) != bool(settings.tls_key):
            raise CannotStart("--tls-cert and --tls-key go together. Give both.")
        if not (settings.tls_cert or settings.behind_tls_proxy or _is_loopback(self._host)):
            raise CannotStart(
                f"--listen: {self._host} is beyond loopback, where tokens would travel unencrypted."
                " Give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy adds TLS."
            )

    async def start(self, server: grpc.aio.Server) -> None:
        target = f"{self._host}:{self._port}"
        cert, key = self._settings.tls_cert, self._settings.tls_key
        try:
            if cert and key:
                credentials = _Certificate(cert, key).credentials()
                self._port = str(server.add_secure_port(target, credentials))
            else:
                self._port = str(server.add_insecure_port(target))
        except RuntimeError:
            also = ", or the TLS key wrong" if key else ""
            raise CannotStart(
                f"--listen: cannot listen on {target}. Is the port taken{also}?"
            ) from None
        await server.start()
        scheme = "grpcs://" if self._settings.tls_cert else ""
        host = "127.0.0.1" if self._host in ("0.0.0.0", "[::]") else self._host
        address = f"{scheme}{host}:{self._port}"
        self._data_dir.announce(address)
        _log.info("Listening on %s, with the data dir %s", address, self._data_dir.path)

    def dial(self, peer: str) -> grpc.aio.Channel:
        """A channel to another replica, which must have a certificate for the same name."""
        cert = self._settings.tls_cert
        if not cert:
            return grpc.aio.insecure_channel(peer, _PEER_OPTIONS)
        credentials = grpc.ssl_channel_credentials((self._settings.tls_ca or cert).read_bytes())
        options = [*_PEER_OPTIONS, ("grpc.ssl_target_name_override", _name_in(cert.read_bytes()))]
        return grpc.aio.secure_channel(peer, credentials, options)


def _name_in(pem: bytes) -> str:
    from cryptography import x509

    extensions = x509.load_pem_x509_certificate(pem).extensions
    names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return str(names[0].value).replace("*", "replica")


def _is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except socket.gaierror:
        raise CannotStart(f"--listen: there is no host {host!r}.") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)
