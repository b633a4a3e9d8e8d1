"""Google's method paths. test_google_client.py shows that these messages are really Google's."""

import re
import subprocess
import sys
import uuid
from types import SimpleNamespace

import pytest
from google.longrunning import operations_pb2, operations_pb2_grpc
from google.protobuf import message_factory
from google.protobuf.empty_pb2 import Empty

from mlrun_api.v1 import metrics_pb2, metrics_pb2_grpc, runs_pb2
from mlrun_service.api.google import schema
from tests.support.errors import refused
from tests.support.service import Run
from tests.support.waiting import wait_for

GoogleRun = schema.message_class("MachineLearningRun")
TYPE_URL = "type.googleapis.com/google.cloud.hypercomputecluster.v1alpha."
SLEEPER = {"command": ["sleep", "600"], "secrets": {"KEY": "hunter22"}, "stop_grace": {}}


def caller(channel, method):
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    call = channel.unary_unary(f"/{method.containing_service.full_name}/{method.name}")
    return lambda raw=b"", **fields: reply.FromString(
        call(request(**fields).SerializeToString() + raw, timeout=60)
    )


def stub(channel):
    methods = schema.RUNS_SERVICE.methods
    return SimpleNamespace(
        **{re.sub("MachineLearningRuns?", "", each.name): caller(channel, each) for each in methods}
    )


@pytest.fixture
def google(service):
    return stub(service.channel)


@pytest.fixture
def parent():
    return f"projects/p{uuid.uuid4().hex[:12]}/locations/us-east5"


def response(operation):
    assert operation.done
    assert operation.response.type_url == f"{TYPE_URL}MachineLearningRun"
    return GoogleRun.FromString(operation.response.value)


def run_in_phase(service, parent, phase):
    run = service.create(parent=parent, spec=SLEEPER, annotations={"note": "ours"})
    service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)
    if phase != Run.ACTIVE:
        service.call("Suspend" if phase == Run.SUSPENDED else "Cancel", run)
        service.wait_until(
            run, lambda now: now.run_phase == phase and now.status.attempts[0].HasField("end_time")
        )
    return service.get(run)


def run_with_nan_loss(service):
    run = service.create()
    points = {"name": "loss", "steps": [1, 2], "values": [0.5, float("nan")]}
    metrics_pb2_grpc.MetricServiceStub(service.channel).WriteMetrics(
        metrics_pb2.WriteMetricsRequest(run=run.name, series=[points])
    )
    list_events = stub(service.channel).ListMonitoredEvents
    wait_for(lambda: list_events(parent=run.name).monitored_events, "the event")
    return run


def test_each_change_returns_a_finished_operation_that_can_be_fetched(service, google, parent):
    operations = operations_pb2_grpc.OperationsStub(service.channel)
    created = google.Create(parent=parent, machine_learning_run={"display_name": "a"})
    name = response(created).name
    updated = google.Update(machine_learning_run={"name": name, "run_phase": "COMPLETED"})
    deleted = google.Delete(name=name)

    assert response(updated).state == runs_pb2.STATE_COMPLETED
    assert deleted.response.Is(Empty.DESCRIPTOR)
    for verb, operation in {"create": created, "update": updated, "delete": deleted}.items():
        assert operation.metadata.type_url == f"{TYPE_URL}OperationMetadata"
        metadata = schema.message_class("OperationMetadata").FromString(operation.metadata.value)
        assert (metadata.verb, metadata.target, metadata.api_version) == (verb, name, "v1alpha")
        again = operations.GetOperation(operations_pb2.GetOperationRequest(name=operation.name))
        waited = operations.WaitOperation(operations_pb2.WaitOperationRequest(name=operation.name))
        assert again.done
        assert waited.name == again.name == operation.name
        assert again.metadata.value == operation.metadata.value
        assert again.response.type_url == operation.response.type_url

    service.call("Expunge", Run(name=name))
    service.create(name.rpartition("/")[2], parent)
    for gone in (created.name, f"{parent}/operations/nothing", f"{created.name} ?"):
        with refused("NOT_FOUND", "no operation"):
            operations.CancelOperation(operations_pb2.CancelOperationRequest(name=gone))


@pytest.mark.parametrize(
    ("phase", "shown"),
    [(Run.ACTIVE, Run.ACTIVE), (Run.SUSPENDED, Run.ACTIVE), (Run.CANCELLED, Run.FAILED)],
)
def test_sending_back_what_was_read_changes_nothing(service, google, parent, phase, shown):
    before = run_in_phase(service, parent, phase)
    read = google.Get(name=before.name)
    assert (read.run_phase, read.orchestrator) == (shown, Run.ORCHESTRATOR_UNSPECIFIED)
    assert not Run.FromString(read.SerializeToString()).HasField("spec")

    for paths in ([], ["*"], ["run_phase", "orchestrator", "artifacts", "tools"]):
        operation = google.Update(machine_learning_run=read, update_mask={"paths": paths})
        assert response(operation).etag == before.etag

    read.labels["team"] = "vision"
    google.Update(machine_learning_run=read, update_mask={"paths": ["*"]})
    after = service.get(before)
    assert after.labels == {"team": "vision"}
    assert (after.spec, after.annotations) == (before.spec, before.annotations)
    assert (after.run_phase, len(after.status.attempts)) == (phase, len(before.status.attempts))
    service.call("Delete", after, force=True)


def test_a_tracked_run_keeps_the_finer_values_until_others_are_sent(service, google, parent):
    ours = service.create(
        parent=parent,
        orchestrator=Run.KUBERNETES,
        run_phase=Run.CANCELLED,
        heartbeat_timeout={"seconds": 600},
    )
    read = google.Get(name=ours.name)
    assert (read.orchestrator, read.run_phase) == (Run.GKE, Run.FAILED)
    google.Update(machine_learning_run=read, update_mask={"paths": ["*"]})
    assert service.get(ours) == ours

    google.Update(machine_learning_run={"name": ours.name, "orchestrator": "SLURM"})
    assert service.get(ours).orchestrator == Run.SLURM


def test_our_fields_cannot_be_written(service, google, parent):
    smuggled = runs_pb2.CreateMachineLearningRunRequest(
        machine_learning_run={"spec": SLEEPER}, validate_only=True
    )
    run = response(google.Create(smuggled.SerializeToString(), parent=parent))
    assert not service.get(run).HasField("spec")

    for path in ("spec", "annotations.note", "heartbeatTimeout"):
        with refused("INVALID_ARGUMENT", "has no field", field="update_mask"):
            google.Update(machine_learning_run=run, update_mask={"paths": [path]})
    with refused("INVALID_ARGUMENT", "only ACTIVE, COMPLETED, FAILED", field="run_phase"):
        google.Update(machine_learning_run={"name": run.name, "run_phase": Run.CANCELLED})
    with refused("INVALID_ARGUMENT", field="etag"):
        google.Update(machine_learning_run={"name": run.name}, update_mask={"paths": ["*"]})


def test_filters_and_orders_agree_with_what_is_shown(service, google, parent):
    suspended = run_in_phase(service, parent, Run.SUSPENDED)
    service.create(parent=parent, run_phase=Run.CANCELLED, orchestrator=Run.KUBERNETES)
    service.create(parent=parent, run_phase=Run.FAILED, orchestrator=Run.GKE)
    service.create(parent=parent, run_phase=Run.COMPLETED, orchestrator=Run.SLURM)

    def listed(**fields):
        return list(google.List(parent=parent, **fields).machine_learning_runs)

    everything = listed()
    assert len(everything) == 4
    for text, holds in {
        "run_phase = ACTIVE": lambda run: run.run_phase == Run.ACTIVE,
        "run_phase = FAILED": lambda run: run.run_phase == Run.FAILED,
        "run_phase != FAILED": lambda run: run.run_phase != Run.FAILED,
        "orchestrator = ORCHESTRATOR_GKE": lambda run: run.orchestrator == Run.GKE,
        "orchestrator:*": lambda run: run.orchestrator,
        "NOT (orchestrator = GKE OR run_phase = ACTIVE)": lambda run: run.orchestrator == Run.SLURM,
    }.items():
        assert listed(filter=text) == list(filter(holds, everything)), text
    assert [run.run_phase for run in listed(order_by="run_phase desc")] == [3, 3, 2, 1]
    with refused("INVALID_ARGUMENT", "only ACTIVE", field="filter"):
        listed(filter="run_phase = CANCELLED")
    service.call("Delete", suspended, force=True)


def test_a_deleted_run_is_gone(service, google, parent):
    run = response(google.Create(parent=parent, machine_learning_run={}))
    with refused("FAILED_PRECONDITION", "force"):
        google.Delete(name=run.name)
    google.Delete(name=run.name, force=True)

    with refused("NOT_FOUND", "is deleted"):
        google.Get(name=run.name)
    with refused("NOT_FOUND", "is deleted"):
        google.Update(machine_learning_run={"name": run.name, "display_name": "x"})
    assert not google.List(parent=parent).machine_learning_runs


def test_monitored_events_are_listed_in_googles_shape(service, google):
    run = run_with_nan_loss(service)

    [event] = google.ListMonitoredEvents(parent=run.name).monitored_events

    assert event.type == 0
    assert "NaN" in event.display_name
    assert event.analyzer_reports[0].analyzer == "nan-loss"
    assert google.GetMonitoredEvent(name=event.name) == event


def test_other_methods_say_that_they_are_not_served(google):
    for method in schema.UNSERVED_METHODS:
        with refused("UNIMPLEMENTED", f"does not serve {method}"):
            getattr(google, method)()


def test_every_method_needs_a_token(service):
    for method in (*schema.RUNS_SERVICE.methods, *schema.OPERATIONS_SERVICE.methods):
        with refused("UNAUTHENTICATED"):
            caller(service.bare_channel, method)()


def test_the_default_pool_is_left_to_googles_library():
    program = f"""
import mlrun_service.api.google
from google.protobuf import descriptor_pool
descriptor_pool.Default().FindMessageTypeByName("{schema.PACKAGE}.MachineLearningRun")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("KeyError")
