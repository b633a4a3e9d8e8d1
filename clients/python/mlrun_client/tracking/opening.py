"""Finds or makes the run that a spool is for."""

from google.protobuf.duration_pb2 import Duration

from mlrun_api.v1 import runs_pb2 as pb
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import Client, errors, names
from mlrun_client.blocking import finish
from mlrun_client.runs import RUNS
from mlrun_client.tracking.journal import read_json, write_json
from mlrun_client.tracking.spool import Plan, Spool

# How long the service waits for a machine that has gone silent.
HEARTBEAT_TIMEOUT = Duration(seconds=120)


def open_run(client: Client, spool: Spool, plan: Plan) -> tuple[str, int]:
    """Returns the run's name, and the attempt to write points under. It may be repeated."""
    if known := read_json(spool.run_file):
        if client.get(known["name"]).uid != known["uid"]:
            raise errors.NotFound(f"{known['name']} was expunged, and another run has its name.")
        return known["name"], known["attempt"]
    run, attempt = _find_or_create(client, spool, plan), 0
    if plan.resume or plan.restarted:
        # A later attempt replaces each series from the step at which it takes it up.
        ours = [each for each in client.metrics.list(run) if each.rank == plan.rank]
        attempt = 1 + max((each.attempt for each in ours), default=0)
        if plan.rank == 0:
            set_heartbeat_timeout(client, run.name, HEARTBEAT_TIMEOUT)
            beat(client, run.name, reopen=True)
    write_json(spool.run_file, {"name": run.name, "uid": run.uid, "attempt": attempt})
    return run.name, attempt


def beat(client: Client, name: str, *, reopen: bool = False) -> int:
    """Returns the run's phase."""
    request = pb.HeartbeatMachineLearningRunRequest(name=name, reopen=reopen)
    return finish(client.connection.call(RUNS.HeartbeatMachineLearningRun, request)).run_phase


def set_heartbeat_timeout(client: Client, name: str, timeout: Duration) -> None:
    client.update(Run(name=name, heartbeat_timeout=timeout), "heartbeat_timeout")


def _find_or_create(client: Client, spool: Spool, plan: Plan) -> Run:
    try:
        return _create(client, spool, plan, plan.run_id)
    except errors.AlreadyExists:
        if plan.resume:
            run = client.get(names.full_name(plan.run_id, names.parent_of(plan.project)))
            if not (run.HasField("spec") or run.HasField("delete_time")):
                return run
    except errors.InvalidArgument as error:
        if error.field != "request_id":  # That is, another rank has found the id taken.
            raise
    run = _create(client, spool, plan, f"{plan.run_id[:54]}-{plan.request_id[:8]}")
    spool.notify(
        f"Another run is called {plan.run_id}, so this one is {names.id_of(run)}."
        + ("" if plan.resume else " To continue a run, pass resume=True.")
    )
    return run


def _create(client: Client, spool: Spool, plan: Plan, run_id: str) -> Run:
    request = pb.CreateMachineLearningRunRequest(
        parent=names.parent_of(plan.project),
        machine_learning_run=Run(
            heartbeat_timeout=HEARTBEAT_TIMEOUT, tools=[pb.Tool(smon=pb.Smon())], **plan.fields
        ),
        machine_learning_run_id=run_id,
        request_id=plan.request_id,
    )
    try:
        return finish(client.connection.call(RUNS.CreateMachineLearningRun, request))
    except errors.InvalidArgument as error:
        field = next((each for each in plan.fields if error.field.startswith(each)), None)
        if not field:
            raise
        spool.notify(f"The run is recorded without its {field}. {error}")
    others = {key: value for key, value in plan.fields.items() if key != field}
    return _create(client, spool, plan._replace(fields=others), run_id)
