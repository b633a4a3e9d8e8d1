from mlrun_api.v1 import logs_pb2, runs_pb2
from tests.support.errors import refused
from tests.support.service import Run


def listed(service, parent, **fields):
    request = runs_pb2.ListMachineLearningRunsRequest(parent=parent, **fields)
    return [run.uid for run in service.runs.ListMachineLearningRuns(request).machine_learning_runs]


def test_delete_hides_a_run_until_it_is_undeleted(service, parent):
    run = service.create("r", parent, run_phase=Run.COMPLETED)

    deleted = service.call("Delete", run, etag=run.etag)

    assert deleted.HasField("delete_time")
    assert service.get(run) == deleted
    assert (listed(service, parent), listed(service, parent, show_deleted=True)) == ([], [run.uid])
    with refused("NOT_FOUND", "deleted already"):
        service.call("Delete", run)
    with refused("FAILED_PRECONDITION", "Undelete"):
        service.update(Run(name=run.name, run_set="s"))
    with refused("ALREADY_EXISTS", "expunge"):
        service.create("r", parent)
    assert service.call("Delete", run, allow_missing=True) == deleted

    assert not service.call("Undelete", run).HasField("delete_time")
    assert listed(service, parent) == [run.uid]
    with refused("ALREADY_EXISTS"):
        service.call("Undelete", run)


def test_a_live_run_is_deleted_only_by_force_and_never_expunged(service, parent):
    run = service.create("r", parent)

    with refused("FAILED_PRECONDITION", "force"):
        service.call("Delete", run)
    with refused("FAILED_PRECONDITION", "Cancel"):
        service.call("Expunge", run)

    assert service.call("Delete", run, force=True).run_phase == Run.CANCELLED


def test_expunge_frees_the_name_and_leaves_nothing_to_its_heir(service, parent):
    old = service.create("r", parent, run_phase=Run.FAILED, labels={"old": "yes"})
    service.logs.AppendLogs(logs_pb2.AppendLogsRequest(run=old.name, text="old line\n"))

    service.call("Expunge", old)

    with refused("NOT_FOUND"):
        service.get(old)
    assert service.call("Delete", old, allow_missing=True) == Run()
    new = service.create("r", parent, run_phase=Run.FAILED)
    assert (new.uid, new.etag) != (old.uid, old.etag)
    assert service.log_lines(new) == []
    assert listed(service, parent, filter="labels.old:*") == []
    with refused("ABORTED"):
        service.call("Delete", new, etag=old.etag)


def test_illegal_transitions_are_refused(service, parent):
    tracked = service.create("t", parent)
    done = service.wait_until_finished(service.create("d", parent, spec={"command": ["true"]}))

    for verb, run in [("Suspend", tracked), *((v, done) for v in ("Cancel", "Suspend", "Resume"))]:
        with refused("FAILED_PRECONDITION"):
            service.call(verb, run)

    cancelled = service.call("Cancel", tracked)
    assert service.call("Cancel", tracked) == cancelled
