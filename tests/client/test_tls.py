from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from mlrun_client import Client, errors
from mlrun_client.cli import local_service


def write_localhost_certificate(certificate_file, key_file):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    certificate_file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def test_tls_needs_a_trusted_certificate(home, tmp_path, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    write_localhost_certificate(certificate, key)
    monkeypatch.setenv("MLRUN_TLS_CERT", str(certificate))
    monkeypatch.setenv("MLRUN_TLS_KEY", str(key))
    address = f"grpcs://localhost:{local_service.start(home).address.port}"

    with Client(address, retry_for=0) as client, pytest.raises(errors.Unavailable, match="CERT"):
        client.list_page()
    monkeypatch.setenv("MLRUN_CA_FILE", str(certificate))
    with Client(address) as client:
        assert list(client.list()) == []
