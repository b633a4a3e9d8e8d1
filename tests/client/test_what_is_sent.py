"""Who gets the home's token, and the caller's directory and environment."""

import json
import os

import pytest

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import Client, caller, endpoint, errors, load_run
from tests.client.scripts import text_of

REPORT = ["sh", "-c", 'pwd -P; echo "${FROM_CALLER-unset} ${MLRUN_TOKEN-unset}"']


@pytest.fixture(autouse=True)
def marked_environment(own_settings, monkeypatch):
    monkeypatch.setenv("FROM_CALLER", "yes")
    monkeypatch.setenv("NOT_UTF8", os.fsdecode(b"\xff"))


def report(client):
    return text_of(client.logs(client.create(command=REPORT), follow=True)).splitlines()


def test_a_local_run_starts_as_in_the_callers_shell(service, monkeypatch):
    monkeypatch.setenv("MLRUN_TOKEN", service.token)
    with Client(home=service.data_dir) as client:
        assert report(client) == [os.getcwd(), "yes unset"]


def test_this_machines_service_is_recognised_outside_the_home(service):
    with Client(service.address, token=service.token) as client:
        assert report(client) == [os.getcwd(), "yes unset"]


def test_a_service_behind_a_tunnel_gets_neither_directory_nor_environment(service, relay):
    with Client(relay.address, token=service.token) as client:
        directory, variables = report(client)
    assert directory != os.getcwd()
    assert variables == "unset unset"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, False),
        ({"command": "a"}, True),
        ({"image": "i"}, False),
        ({"roles": {"worker": {"image": "i"}}}, False),
        ({"command": "a", "orchestrator": "kubernetes"}, False),
        ({"image": "i", "orchestrator": "local"}, True),
    ],
)
def test_only_a_run_that_may_be_local_gets_them(fields, expected):
    assert caller.may_be_local(load_run(fields)) == expected


def test_mlrun_on_is_only_a_default(client, monkeypatch):
    monkeypatch.setenv("MLRUN_ON", "Local")
    assert client.create(command="true", image="i", validate_only=True).orchestrator == Run.LOCAL
    assert not client.create().orchestrator
    monkeypatch.setenv("MLRUN_ON", "kubernets")
    assert client.create(command="true", on="local", validate_only=True).orchestrator == Run.LOCAL
    with pytest.raises(errors.InvalidArgument, match=r"MLRUN_ON: .* 'kubernetes'"):
        client.create(command="true")


def test_the_homes_token_goes_only_to_its_own_service(service, relay):
    with Client(service.address.replace("127.0.0.1", "localhost"), home=service.data_dir) as own:
        assert list(own.list()) == []
    with (
        Client(relay.address, home=service.data_dir) as elsewhere,
        pytest.raises(errors.Unauthenticated, match="Set MLRUN_TOKEN"),
    ):
        elsewhere.list_page()


def test_a_dead_services_files_are_not_believed(service, tmp_path):
    (tmp_path / "service.lock").touch()
    (tmp_path / "token").write_text("private")
    (tmp_path / "server.json").write_text(json.dumps({"pid": 1, "address": service.address}))
    assert endpoint.resolve(service.address, None, tmp_path).token == ""


def test_a_proxy_setting_does_not_capture_loopback(service, relay, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://{relay.address}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    with Client(home=service.data_dir) as client:
        assert list(client.list()) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" LocalHost:1 ", ("localhost", 1, False)),
        ("[::1]:2", ("[::1]", 2, False)),
        ("grpc://a.example:3/", ("a.example", 3, False)),
        ("grpcs://a.example", ("a.example", 443, True)),
    ],
)
def test_addresses(text, expected):
    assert endpoint.Address.parse(text) == expected


@pytest.mark.parametrize("text", ["host", "https://host:1", "host:70000", "host:1/path"])
def test_bad_addresses(text):
    with pytest.raises(errors.InvalidArgument, match="HOST:PORT"):
        endpoint.Address.parse(text)
