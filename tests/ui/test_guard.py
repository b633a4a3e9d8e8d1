"""The guard of a real `mlrunctl ui`, and its downloads, without a browser."""

import http.client
import subprocess
import sys
from urllib.parse import urlencode

import psutil
import pytest

from mlrun_client import Client
from tests.ui.support import Dashboard

SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlIGtleQ==",
}
PATHS = [
    "/",
    "/runs/any",
    "/compare",
    "/download/log?run=any",
    "/download/artifact?run=any&path=any",
    "/_nicegui_ws/socket.io/?EIO=4&transport=polling",
]


@pytest.fixture(scope="module")
def dashboard(service):
    started = Dashboard(service)
    yield started
    started.close()
    assert started.process.returncode == 0
    assert "Traceback" not in started.log_file.read_text()


@pytest.fixture(scope="module")
def cookie(dashboard):
    reply, _ = get(dashboard, f"/?secret={dashboard.secret}")
    return {"Cookie": reply.getheader("Set-Cookie").partition(";")[0]}


@pytest.fixture
def client(service):
    with Client(service.address, token=service.token) as opened:
        yield opened


def get(dashboard, path, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", dashboard.port, timeout=90)
    try:
        connection.request("GET", path, headers=headers or {})
        reply = connection.getresponse()
        return reply, reply.read()
    finally:
        connection.close()


def status(dashboard, path, headers=None):
    return get(dashboard, path, headers)[0].status


def test_it_listens_only_on_loopback(dashboard):
    sockets = psutil.Process(dashboard.process.pid).net_connections()
    listening = [tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", dashboard.port)]


def test_the_link_becomes_a_cookie_and_leaves_the_address(dashboard, cookie, service):
    reply, _ = get(dashboard, f"/?show=failed&secret={dashboard.secret}")
    assert (reply.status, reply.getheader("Location")) == (303, f"{dashboard.origin}/?show=failed")
    assert "HttpOnly" in reply.getheader("Set-Cookie")

    reply, page = get(dashboard, "/", cookie)
    assert reply.status == 200
    assert "frame-ancestors 'none'" in reply.getheader("Content-Security-Policy")
    assert service.token.encode() not in page
    assert dashboard.secret.encode() not in page


@pytest.mark.parametrize("path", PATHS)
def test_nothing_is_served_without_the_secret(dashboard, cookie, path):
    assert status(dashboard, path) == 403
    assert status(dashboard, path, {"Cookie": cookie["Cookie"][:-1]}) == 403
    assert status(dashboard, path, cookie) in (200, 404)


@pytest.mark.parametrize("secret", ["", "wrong", "%C3%A9", "%FF"])
def test_a_wrong_secret_is_told_the_remedy(dashboard, secret):
    reply, body = get(dashboard, f"/?secret={secret}")
    assert (reply.status, reply.getheader("Set-Cookie")) == (403, None)
    assert b"mlrunctl ui" in body


@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "127.0.0.1.other.test"])
def test_another_host_name_is_refused_even_with_the_secret(dashboard, cookie, host):
    named = cookie | {"Host": f"{host}:{dashboard.port}"}
    assert status(dashboard, f"/?secret={dashboard.secret}", named) == 403
    assert status(dashboard, SOCKET, named | UPGRADE | {"Origin": f"http://{named['Host']}"}) == 403


def test_a_tunnel_may_use_another_port(dashboard):
    reply, _ = get(dashboard, f"/?secret={dashboard.secret}", {"Host": "localhost:9000"})
    assert reply.getheader("Location") == "http://localhost:9000/"


@pytest.mark.parametrize("origin", ["http://other.test", "http://127.0.0.1:1", "null"])
def test_another_origin_is_refused(dashboard, cookie, origin):
    for path in PATHS:
        assert status(dashboard, path, cookie | {"Origin": origin}) == 403
    assert status(dashboard, SOCKET, cookie | UPGRADE | {"Origin": origin}) == 403


def test_the_websocket_needs_both_the_cookie_and_its_own_origin(dashboard, cookie):
    own = {"Origin": dashboard.origin}
    assert status(dashboard, SOCKET, UPGRADE | own) == 403
    assert status(dashboard, SOCKET, UPGRADE | cookie) == 403
    assert status(dashboard, SOCKET, UPGRADE | cookie | own) == 101


@pytest.mark.parametrize(
    ("kind", "expected"), [("document", 200), ("script", 403), ("iframe", 403)]
)
def test_another_page_may_only_link_here(dashboard, cookie, kind, expected):
    headers = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": kind}
    assert status(dashboard, "/", cookie | headers) == expected


@pytest.mark.parametrize("content", [b"", b"<script>alert(1)</script>" * 200_000], ids=len)
def test_an_artifact_is_a_download_whatever_it_holds(dashboard, cookie, client, tmp_path, content):
    run, path = client.create(), 'pages/"é" report.html'
    (tmp_path / "page").write_bytes(content)
    client.artifacts.upload(run, tmp_path / "page", path)

    link = "/download/artifact?" + urlencode({"run": run.name, "path": path})
    reply, body = get(dashboard, link, cookie)

    assert body == content
    assert reply.getheader("Content-Type") == "application/octet-stream"
    assert reply.getheader("X-Content-Type-Options") == "nosniff"
    disposition = "attachment; filename*=UTF-8''%22%C3%A9%22%20report.html"
    assert reply.getheader("Content-Disposition") == disposition
    assert status(dashboard, f"/download/artifact?run={run.name}&path=pages", cookie) == 404


def test_a_log_downloads_whole_or_as_filtered(dashboard, cookie, client):
    run = client.create()
    client.append_logs(run, "one\ntwo\n")
    client.append_logs(run, "three\n", replica="worker-1")
    link = f"/download/log?run={run.name}"
    assert get(dashboard, link, cookie)[1] == b"[worker-0] one\n[worker-0] two\n[worker-1] three\n"
    assert get(dashboard, f"{link}&replica=worker-0&contains=t", cookie)[1] == b"two\n"


def run_cli(service, prelude, *arguments):
    program = f"import sys; {prelude}; from mlrun_client.cli import main; main()"
    command = [sys.executable, "-c", program, "ui", *arguments]
    env = service.client_environment()
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def test_without_the_extra_it_names_the_remedy(service):
    ended = run_cli(service, "sys.modules['nicegui'] = None")
    assert ended.returncode == 1
    assert "pip install 'mlrun-service[ui]'" in ended.stderr


def test_a_taken_port_is_named(service, dashboard):
    ended = run_cli(service, "pass", "--port", str(dashboard.port))
    assert ended.returncode == 2
    assert "--port: Address already in use" in ended.stderr
