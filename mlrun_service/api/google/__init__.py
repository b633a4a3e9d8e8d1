"""Google's MachineLearningRuns service, as an alias over our own handlers."""

from mlrun_service.api.diagnostics import DiagnosticServicer
from mlrun_service.api.google import schema
from mlrun_service.api.google.operations import OperationsAlias
from mlrun_service.api.google.runs import RunsAlias
from mlrun_service.api.routes import Routes
from mlrun_service.api.runs import RunServicer


def add_google_routes(routes: Routes, runs: RunServicer, diagnostics: DiagnosticServicer) -> None:
    routes.add(schema.RUNS_SERVICE, RunsAlias(runs, diagnostics))
    routes.add(schema.OPERATIONS_SERVICE, OperationsAlias(runs))
