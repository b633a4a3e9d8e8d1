"""Asking a service why."""

from mlrun_api.v1 import diagnostics_pb2, diagnostics_pb2_grpc

Explanation = diagnostics_pb2.Explanation
ONE_SCREEN = 36


def diagnostics(service):
    return diagnostics_pb2_grpc.DiagnosticServiceStub(service.channel)


def why(service, run):
    request = diagnostics_pb2.ExplainMachineLearningRunRequest(name=run.name)
    explanation = diagnostics(service).ExplainMachineLearningRun(request)
    print(explanation.text)
    assert explanation.text.startswith(explanation.summary)
    assert explanation.text.count("\n") < ONE_SCREEN
    return explanation


def events_of(service, run, **fields):
    request = diagnostics_pb2.ListMonitoredEventsRequest(parent=run.name, **fields)
    return list(diagnostics(service).ListMonitoredEvents(request).monitored_events)
