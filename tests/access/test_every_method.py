"""Every method in the descriptors, against every kind of caller."""

import importlib
import io
import pkgutil
import tarfile
from functools import cached_property
from typing import NamedTuple

import grpc
import pytest
from google.protobuf import message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import mlrun_api.v1
from mlrun_api.v1 import artifacts_pb2, artifacts_pb2_grpc, metrics_pb2, metrics_pb2_grpc
from mlrun_service.api.access_rules import RULES
from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.google import schema
from mlrun_service.api.google.operations import finished_operation
from mlrun_service.api.routes import Routes
from tests.access.people import make_token, parent_of, person, revoke, unique
from tests.support.service import Run

PROJECT = "ours"
PARENT = parent_of(PROJECT)
OUR_SERVICES = [
    service
    for module in pkgutil.iter_modules(mlrun_api.v1.__path__, "mlrun_api.v1.")
    if module.name.endswith("_pb2")
    for service in importlib.import_module(module.name).DESCRIPTOR.services_by_name.values()
]
METHODS = [
    method
    for service in [*OUR_SERVICES, schema.RUNS_SERVICE, schema.OPERATIONS_SERVICE]
    for method in service.methods
]

ANYONE, VIEWER, EDITOR, ADMIN = range(4)
# Each caller's roles, and what they amount to in PROJECT.
CALLERS = {
    "another project's admin": ({"theirs": "ADMIN"}, ANYONE),
    "viewer": ({PROJECT: "VIEWER", "theirs": "ADMIN"}, VIEWER),
    "viewer of all": ({"*": "VIEWER"}, VIEWER),
    "editor": ({PROJECT: "EDITOR", "*": "VIEWER"}, EDITOR),
    "editor of all": ({"*": "EDITOR", PROJECT: "VIEWER"}, EDITOR),
    "admin": ({PROJECT: "ADMIN"}, ADMIN),
    "admin of all": ({"*": "ADMIN"}, ADMIN),
}


class Things:
    """What a request names, made when it is first asked for."""

    def __init__(self, service):
        self.service = service
        self.run_set = unique("set")

    @cached_property
    def tracked(self):
        return self.service.create(parent=PARENT, run_set=self.run_set)

    def run(self, *verbs, managed=False):
        spec = {"image": "train:1", "command": ["train"]}
        run = self.service.create(parent=PARENT, spec=spec) if managed else self.tracked
        for verb in verbs:
            self.service.call(verb, run)
        return run.name

    def run_with_output(self):
        run, channel = self.run(), self.service.channel
        upload = artifacts_pb2.UploadArtifactsRequest(run=run, parts=[FILE], complete=True)
        artifacts_pb2_grpc.ArtifactServiceStub(channel).UploadArtifacts(iter([upload]))
        write = metrics_pb2.WriteMetricsRequest(run=run, series=[POINTS])
        metrics_pb2_grpc.MetricServiceStub(channel).WriteMetrics(write)
        return run

    def operation(self):
        return finished_operation("create", self.tracked).name

    def token(self):
        return make_token(self.service, {PROJECT: "VIEWER"}).name


class MissingThings(Things):
    tracked = Run(name=f"{PARENT}/machineLearningRuns/missing", uid="00", run_set="missing")

    def run(self, *verbs, managed=False):
        return self.tracked.name

    run_with_output = run

    def token(self):
        return "missing"


def archive():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("train.py"), io.BytesIO())
    return packed.getvalue()


class Case(NamedTuple):
    needs: int
    request: object
    allowed: str = "OK"


FILE = {"path": "model.bin", "data": b"weights"}
POINTS = {"name": "loss", "values": [0.5]}
# By method name: Google's alias takes the same requests, and must give the same answers.
CASES = {
    "CreateMachineLearningRun": Case(
        EDITOR, lambda _: {"parent": PARENT, "machine_learning_run": {}}
    ),
    "GetMachineLearningRun": Case(VIEWER, lambda the: {"name": the.run()}),
    "ListMachineLearningRuns": Case(VIEWER, lambda _: {"parent": PARENT, "page_size": 1}),
    "UpdateMachineLearningRun": Case(
        EDITOR, lambda the: {"machine_learning_run": {"name": the.run(), "labels": {"a": "b"}}}
    ),
    "DeleteMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run("Cancel")}),
    "UndeleteMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run("Cancel", "Delete")}),
    "ExpungeMachineLearningRun": Case(ADMIN, lambda the: {"name": the.run("Cancel")}),
    "CancelMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run()}),
    "SuspendMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run(managed=True)}),
    "ResumeMachineLearningRun": Case(
        EDITOR, lambda the: {"name": the.run("Suspend", managed=True)}
    ),
    "RerunMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run(managed=True)}),
    "CancelRunSet": Case(EDITOR, lambda the: {"parent": PARENT, "run_set": the.tracked.run_set}),
    "WatchMachineLearningRuns": Case(
        VIEWER, lambda the: {"name": the.run(), "parent": parent_of("theirs")}
    ),
    "HeartbeatMachineLearningRun": Case(EDITOR, lambda the: {"name": the.run()}),
    "DescribeService": Case(ANYONE, lambda _: {}),
    "StreamLogs": Case(VIEWER, lambda the: {"run": the.run()}),
    "AppendLogs": Case(EDITOR, lambda the: {"run": the.run(), "text": "hello\n"}),
    "WriteMetrics": Case(EDITOR, lambda the: {"run": the.run(), "series": [POINTS]}),
    "ListMetricSeries": Case(VIEWER, lambda the: {"run": the.run()}),
    "ReadMetrics": Case(VIEWER, lambda the: {"runs": [the.run_with_output()]}),
    "WatchMetrics": Case(VIEWER, lambda the: {"run": the.run_with_output()}),
    "UploadSnapshot": Case(EDITOR, lambda _: {"parent": PARENT, "data": archive()}),
    "UploadArtifacts": Case(
        EDITOR, lambda the: {"run": the.run(), "parts": [FILE], "complete": True}
    ),
    "DownloadArtifacts": Case(VIEWER, lambda the: {"run": the.run_with_output()}),
    "ListArtifacts": Case(VIEWER, lambda the: {"run": the.run()}),
    "DeleteArtifacts": Case(
        EDITOR, lambda the: {"run": the.run_with_output(), "path": FILE["path"]}
    ),
    "ExplainMachineLearningRun": Case(VIEWER, lambda the: {"name": the.run()}),
    "ListMonitoredEvents": Case(VIEWER, lambda the: {"parent": the.run()}),
    "GetMonitoredEvent": Case(
        VIEWER, lambda the: {"name": f"{the.run()}/monitoredEvents/stall-1"}, "NOT_FOUND"
    ),
    "CreateToken": Case(
        ADMIN, lambda _: {"token": {"name": unique("new"), "roles": {PROJECT: "VIEWER"}}}
    ),
    "ListTokens": Case(ANYONE, lambda _: {}),
    "RevokeToken": Case(ADMIN, lambda the: {"name": the.token()}),
    "ListOperations": Case(ANYONE, lambda _: {"name": PARENT}),
    **{
        f"{verb}Operation": Case(VIEWER, lambda the: {"name": the.operation()})
        for verb in ("Get", "Wait", "Cancel", "Delete")
    },
    **dict.fromkeys(schema.UNSERVED_METHODS, Case(ANYONE, lambda _: {}, "UNIMPLEMENTED")),
}


@pytest.fixture(scope="module")
def callers(team_service):
    return {title: person(team_service, roles) for title, (roles, _) in CALLERS.items()}


@pytest.fixture(scope="module")
def strangers(team_service):
    """The metadata of callers whose tokens, if they worked, would allow everything."""
    expired = person(team_service, {"*": "ADMIN"}, lifetime={"nanos": 1000})
    revoked = person(team_service, {"*": "ADMIN"})
    revoke(team_service, revoked.name)
    return {
        "no token": (),
        "unknown": (("authorization", "Bearer mlrun_unknown"),),
        "expired": expired.metadata,
        "revoked": revoked.metadata,
    }


def status_of(service, method, fields, metadata):
    request = message_factory.GetMessageClass(method.input_type)(**fields).SerializeToString()
    path = f"/{method.containing_service.full_name}/{method.name}"
    call = service.bare_channel.stream_stream(path)(iter([request]), metadata=metadata, timeout=60)
    try:
        if method.server_streaming:
            next(call, None)
        else:
            list(call)
    except grpc.RpcError as error:
        return error.code().name
    call.cancel()
    return "OK"


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.full_name)
def test_a_method_serves_those_with_its_role_and_nobody_else(
    method, team_service, callers, strangers
):
    case = CASES[method.name]
    existing, missing = case.request(Things(team_service)), case.request(MissingThings(None))
    seen, expected = {}, {}

    def call(title, fields, metadata, status):
        seen[title], expected[title] = status_of(team_service, method, fields, metadata), status

    for title, metadata in strangers.items():
        call(title, existing, metadata, "UNAUTHENTICATED")
    for title, (_, role) in CALLERS.items():
        metadata = callers[title].metadata
        if role >= case.needs:
            call(title, case.request(Things(team_service)), metadata, case.allowed)
        else:
            call(title, existing, metadata, "PERMISSION_DENIED")
            call(f"{title}, on what is missing", missing, metadata, "PERMISSION_DENIED")
    # Last, and on the same things: it would fail if a refused call had deleted or resumed them.
    call("the data dir's token", existing, team_service.metadata, case.allowed)

    assert seen == expected


def test_the_table_and_the_rules_cover_just_what_is_served(team_service):
    listed = ProtoReflectionDescriptorDatabase(team_service.bare_channel).get_services()

    assert {name for name in listed if not name.startswith("grpc.")} == {
        service.full_name for service in OUR_SERVICES
    }
    assert {f"{service}.{method}" for service in RULES for method in RULES[service]} == {
        method.full_name for method in METHODS
    }


async def test_a_method_without_a_rule_cannot_be_served(monkeypatch):
    service = metrics_pb2.DESCRIPTOR.services_by_name["MetricService"]
    monkeypatch.delitem(RULES[service.full_name], "ReadMetrics")
    routes = Routes(grpc.aio.server(), Authenticator("token"))

    with pytest.raises(LookupError, match="ReadMetrics has no access rule"):
        routes.add(service, metrics_pb2_grpc.MetricServiceServicer())
