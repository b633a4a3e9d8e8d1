"""The role that each method needs, and in which projects. `Routes` serves no other method.

What depends on a stored run (is it local, whose are its secrets) is checked inside the change
that reads it, with `runs.access.Caller`.
"""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor

from mlrun_service.runs.access import ADMIN, EDITOR, VIEWER
from mlrun_service.runs.names import ANY, Parent, RunName

# The projects that a request names. Of a client's stream, the first message counts.
_Projects = Callable[[Any], Iterable[str]]


class Rule(NamedTuple):
    role: int
    projects: _Projects
    # Whether it counts against the token's limit for writes, or the one for reads.
    writes: bool


def _read(projects: _Projects) -> Rule:
    return Rule(VIEWER, projects, writes=False)


def _write(projects: _Projects, role: int = EDITOR) -> Rule:
    return Rule(role, projects, writes=True)


def _run_in(field: str) -> _Projects:
    get = attrgetter(field)
    return lambda request: (RunName.parse(get(request), field).project,)


_name, _run = _run_in("name"), _run_in("run")


def _runs(request: Any) -> Iterable[str]:
    return (RunName.parse(name, "runs").project for name in request.runs)


def _parent(request: Any) -> Iterable[str]:
    return (Parent.parse(request.parent).project,)


def _listed(request: Any) -> Iterable[str]:
    """Across projects, `Listing` shows what the caller may see."""
    project = Parent.parse(request.parent, allow_any=True).project
    return () if project == ANY else (project,)


def _watched(request: Any) -> Iterable[str]:
    return _name(request) if request.name else _listed(request)


def _event(request: Any) -> Iterable[str]:
    return (RunName.parse(request.name.partition("/monitoredEvents/")[0]).project,)


def _operation(request: Any) -> Iterable[str]:
    return (Parent.parse(request.name.partition("/operations/")[0]).project,)


def _granted(request: Any) -> Iterable[str]:
    return sorted(request.token.roles)


def _no_project(_: Any) -> Iterable[str]:
    """Any valid token will do."""
    return ()


_RUNS = {
    "CreateMachineLearningRun": _write(_parent),
    "GetMachineLearningRun": _read(_name),
    "ListMachineLearningRuns": _read(_listed),
    "UpdateMachineLearningRun": _write(_run_in("machine_learning_run.name")),
    "DeleteMachineLearningRun": _write(_name),
}
_MONITORED_EVENTS = {
    "ListMonitoredEvents": _read(_run_in("parent")),
    "GetMonitoredEvent": _read(_event),
}
_UNIMPLEMENTED_OF_GOOGLES = (
    *(f"{verb}MonitoredEvent" for verb in ("Create", "Update", "Delete")),
    *(f"{verb}ProfilerTarget" for verb in ("Create", "Get", "Delete")),
    *(f"{verb}ProfilerSession" for verb in ("Create", "Get", "Delete")),
    *("ListProfilerTargets", "ListProfilerSessions", "GetProfileSession", "ListProfileSessions"),
)

RULES: Mapping[str, Mapping[str, Rule]] = {
    "mlrun_api.v1.MachineLearningRunService": {
        **_RUNS,
        "UndeleteMachineLearningRun": _write(_name),
        "ExpungeMachineLearningRun": _write(_name, ADMIN),
        "CancelMachineLearningRun": _write(_name),
        "SuspendMachineLearningRun": _write(_name),
        "ResumeMachineLearningRun": _write(_name),
        # The new run has the parent of the old.
        "RerunMachineLearningRun": _write(_name),
        "CancelRunSet": _write(_parent),
        "WatchMachineLearningRuns": _read(_watched),
        # A backlog of writes must not make a token's runs look lost.
        "HeartbeatMachineLearningRun": Rule(EDITOR, _name, writes=False),
        "DescribeService": _read(_no_project),
    },
    "mlrun_api.v1.LogService": {
        "StreamLogs": _read(_run),
        "AppendLogs": _write(_run),
    },
    "mlrun_api.v1.MetricService": {
        "WriteMetrics": _write(_run),
        "ListMetricSeries": _read(_run),
        "ReadMetrics": _read(_runs),
        "WatchMetrics": _read(_run),
    },
    "mlrun_api.v1.ArtifactService": {
        "UploadSnapshot": _write(_parent),
        "UploadArtifacts": _write(_run),
        "DownloadArtifacts": _read(_run),
        "ListArtifacts": _read(_run),
        "DeleteArtifacts": _write(_run),
    },
    "mlrun_api.v1.DiagnosticService": {
        **_MONITORED_EVENTS,
        "ExplainMachineLearningRun": _read(_name),
    },
    "mlrun_api.v1.TokenService": {
        "CreateToken": _write(_granted, ADMIN),
        # `Tokens` keeps these two to the caller's own token and those that it manages.
        "ListTokens": _read(_no_project),
        "RevokeToken": _read(_no_project),
    },
    "google.cloud.hypercomputecluster.v1alpha.MachineLearningRuns": {
        **_RUNS,
        **_MONITORED_EVENTS,
        **dict.fromkeys(_UNIMPLEMENTED_OF_GOOGLES, _read(_no_project)),
    },
    # Operations are born finished and are not stored, so none of these changes anything.
    "google.longrunning.Operations": {
        "GetOperation": _read(_operation),
        "WaitOperation": _read(_operation),
        "CancelOperation": _read(_operation),
        "DeleteOperation": _read(_operation),
        "ListOperations": _read(_no_project),
    },
}


def rule_for(method: MethodDescriptor) -> Rule:
    if rule := RULES.get(method.containing_service.full_name, {}).get(method.name):
        return rule
    raise LookupError(f"{method.full_name} has no access rule. Add one to {__name__}.")
