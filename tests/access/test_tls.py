import pytest

from mlrun_client import Client, errors
from tests.client.test_tls import write_localhost_certificate
from tests.support.service import Service


def test_tokens_work_over_tls_and_only_to_the_certificates_host(tmp_path, request):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    write_localhost_certificate(certificate, key)
    service = Service(tmp_path / "data", "--tls-cert", str(certificate), "--tls-key", str(key))
    port = service.start().address.rpartition(":")[2]
    request.addfinalizer(service.stop)

    def client(host, token):
        address, home = f"{host}:{port}", tmp_path / "elsewhere"
        return Client(address, token=token, ca_file=certificate, home=home, retry_for=0)

    with client("grpcs://localhost", service.token) as admin:
        secret = admin.tokens.create("reader", "viewer").secret
    with client("grpcs://localhost", secret) as viewer:
        assert list(viewer.list()) == []
        with pytest.raises(errors.PermissionDenied):
            viewer.cancel("any")
    for host in ("grpcs://127.0.0.1", "127.0.0.1"):
        with client(host, secret) as refused, pytest.raises(errors.Unavailable):
            refused.list_page()
