"""A run as the experiment that Submarine's server would have returned."""

from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.errors import invalid, quoted, suggest
from mlrun_client.submarine import original

_UNDER_WAY = "state = ACTIVE AND run_phase != SUSPENDED AND run_phase != ACCEPTED"
# The list filter for each status. They say what `status_of` says.
_FILTERS = {
    "Accepted": "run_phase = ACCEPTED",
    "Created": f"{_UNDER_WAY} AND NOT start_time:*",
    "Running": f"{_UNDER_WAY} AND start_time:*",
    "Suspended": "run_phase = SUSPENDED",
    "Succeeded": "state = COMPLETED",
    "Failed": "state = FAILED",
    "Deleted": "delete_time:*",
}
_STATUSES = {
    Run.ACCEPTED: "Accepted",
    Run.SUSPENDED: "Suspended",
    Run.COMPLETED: "Succeeded",
    Run.FAILED: "Failed",
    Run.CANCELLED: "Failed",
}


def status_of(run: Run) -> str:
    """An experiment that has started is Running while it restarts, too."""
    if run.HasField("delete_time"):
        return "Deleted"
    return _STATUSES.get(run.run_phase, "Running" if run.HasField("start_time") else "Created")


def filter_for(status: str) -> str:
    if found := _FILTERS.get(status.strip().title()):
        return found
    raise invalid("status", f"{quoted(status)} is not a status. {suggest(status, _FILTERS)}")


def as_experiment(run: Run) -> dict[str, Any]:
    launches = (each.launch_time for each in run.status.attempts if each.HasField("launch_time"))
    return {
        "experimentId": names.id_of(run),
        "name": run.display_name or names.id_of(run),
        "uid": run.uid,
        "status": status_of(run),
        "acceptedTime": _time(run.create_time),
        "createdTime": _time(next(launches, Timestamp())),
        "runningTime": _time(run.start_time),
        "finishedTime": _time(run.end_time) or _time(run.delete_time),
        "spec": original.recall(run),
    }


def replicas_of(run: Run) -> list[str]:
    """The master first, as Submarine's users expect, and last those that a patch removed."""
    spec = run.spec
    leaders = ("chief", "master", "worker")
    roles = sorted(spec.roles, key=lambda role: ((*leaders, role).index(role), role))
    planned = [f"{role}-{index}" for role in roles for index in range(spec.roles[role].replicas)]
    earlier = [each.name for attempt in run.status.attempts for each in attempt.replicas]
    return list(dict.fromkeys(planned + earlier)) or ["worker-0"]


def pod_name(run: Run, replica: str) -> str:
    return f"{run.display_name or names.id_of(run)}-{replica}"


def _time(time: Timestamp) -> str | None:
    return Timestamp(seconds=time.seconds).ToJsonString() if time.seconds else None
