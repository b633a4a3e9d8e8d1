import shutil
import subprocess

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.operations.support import command
from tests.support.service import Service


def make_pair(directory):
    directory.mkdir()
    make = "openssl req -x509 -nodes -days 1 -newkey rsa:2048 -subj /CN=runs.test -addext"
    options = "subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{make} {options}".split(), cwd=directory, check=True, capture_output=True)
    return directory


def shake_hands(service, trusted):
    credentials = grpc.ssl_channel_credentials((trusted / "cert.pem").read_bytes())
    target = service.address.removeprefix("grpcs://")
    with grpc.secure_channel(target, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)


def test_a_renewed_certificate_is_served_without_a_restart(tmp_path):
    old, new = make_pair(tmp_path / "old"), make_pair(tmp_path / "new")
    mounted = shutil.copytree(old, tmp_path / "mounted")
    flags = ("--tls-cert", str(mounted / "cert.pem"), "--tls-key", str(mounted / "key.pem"))
    service = Service(tmp_path / "data", *flags).start()
    try:
        shutil.copy(new / "cert.pem", mounted)
        shake_hands(service, old)

        shutil.copy(new / "key.pem", mounted)
        shake_hands(service, new)
        with pytest.raises(grpc.RpcError):
            shake_hands(service, old)
    finally:
        service.stop()

    shutil.copy(old / "key.pem", mounted)
    assert "key" in command("--data-dir", tmp_path, "--listen", "127.0.0.1:0", *flags, status=1)
