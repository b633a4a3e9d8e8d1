"""Every change records who made it."""

from mlrun_api.v1 import runs_pb2
from tests.access.people import parent_of, person
from tests.support.service import Run


def watch(service, project):
    request = runs_pb2.WatchMachineLearningRunsRequest(parent=parent_of(project))
    events = service.runs.WatchMachineLearningRuns(request, timeout=90)
    next(events)
    return events


def test_each_event_names_its_actor(service, project):
    alice, bob, admin = (person(service, {project: role}) for role in ("EDITOR", "EDITOR", "ADMIN"))
    events = watch(service, project)

    run = alice.create(parent=parent_of(project), run_set="set", creator="x", last_editor="x")
    bob.update(Run(name=run.name, labels={"a": "b"}, updater="x"))
    alice.runs.CancelRunSet(runs_pb2.CancelRunSetRequest(parent=parent_of(project), run_set="set"))
    bob.call("Heartbeat", run, reopen=True)
    alice.call("Delete", run, force=True)
    service.call("Undelete", run)
    seen = [next(events).machine_learning_run for _ in range(6)]
    admin.call("Expunge", run)

    actors = [alice.name, bob.name, alice.name, bob.name, alice.name, "admin"]
    assert [each.updater for each in seen] == actors
    assert [each.last_editor for each in seen] == ["", *actors[1:]]
    assert {each.creator for each in seen} == {alice.name}
    assert next(events).machine_learning_run.updater == admin.name
    assert f"Token {admin.name!r} expunged {run.name}" in service.log_file.read_text()
    events.cancel()


def test_the_services_changes_are_its_own_and_leave_the_last_editor(service, project):
    admin, editor = person(service, {"*": "ADMIN"}), person(service, {project: "EDITOR"})
    run = admin.create(parent=parent_of(project), spec={"command": ["sleep", "600"]})
    active = service.wait_until(run, lambda now: now.run_phase == Run.ACTIVE)

    assert editor.call("Cancel", run).updater == editor.name

    ended = service.wait_until_finished(run)
    assert (active.updater, active.last_editor) == ("service", "")
    assert (ended.creator, ended.updater, ended.last_editor) == (admin.name, "service", editor.name)


def test_sending_back_what_was_read_records_nobody(service, project):
    alice, bob = (person(service, {project: "EDITOR"}) for _ in range(2))
    run = alice.create(parent=parent_of(project), labels={"a": "b"})

    assert bob.update(run, "*") == run
    assert service.get(run) == run


def test_runs_can_be_listed_by_creator(service, project):
    alice, bob = (person(service, {project: "EDITOR"}) for _ in range(2))
    hers, _ = (each.create(parent=parent_of(project)) for each in (alice, bob))
    request = runs_pb2.ListMachineLearningRunsRequest(
        parent=parent_of(project), filter=f"creator = {alice.name}"
    )

    assert list(bob.runs.ListMachineLearningRuns(request).machine_learning_runs) == [hers]
