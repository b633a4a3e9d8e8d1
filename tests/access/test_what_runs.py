"""Who may decide what a run executes: local runs, and runs that hold secrets."""

import socket

import pytest

from mlrun_api.v1 import runs_pb2
from tests.access.people import parent_of, person
from tests.support.errors import refused
from tests.support.service import Run

SLEEP = {"command": ["sleep", "600"]}
NOT_FOR_LOCAL = [{"*": "EDITOR"}, {"local": "ADMIN"}]


def rerun(caller, run, **fields):
    request = runs_pb2.RerunMachineLearningRunRequest(name=run.name, **fields)
    return caller.runs.RerunMachineLearningRun(request)


def change(caller, run, path, **fields):
    return caller.update(Run(name=run.name, **fields), path)


def local_refusal():
    return refused("PERMISSION_DENIED", "admin of all projects", reason="LOCAL_NEEDS_ADMIN")


def secrets_refusal(owner):
    return refused("PERMISSION_DENIED", owner.name, reason="SECRETS_NOT_YOURS")


@pytest.mark.parametrize("roles", NOT_FOR_LOCAL)
def test_only_an_admin_of_all_projects_decides_what_runs_locally(service, roles):
    caller, admin = person(service, roles), person(service, {"*": "ADMIN"})
    run = admin.create(parent=parent_of("local"), spec=SLEEP, configs={"user_configs": {"a": "1"}})
    caller.call("Suspend", run)

    for orchestrator in ("LOCAL", "ORCHESTRATOR_UNSPECIFIED"):
        with local_refusal():
            caller.create(parent=parent_of("local"), spec=SLEEP, orchestrator=orchestrator)
    with local_refusal():
        change(caller, run, "spec.env", spec={"env": {"A": "1"}})
    with local_refusal():
        change(caller, run, "configs.user_configs.a", configs={"user_configs": {"a": "2"}})
    with local_refusal():
        change(caller, run, "configs")
    with local_refusal():
        caller.call("Resume", run)
    with local_refusal():
        rerun(caller, run)
    with local_refusal():
        rerun(caller, run, image="train:1")

    whole = service.wait_until(run, lambda now: now.run_phase == Run.SUSPENDED)
    whole.labels["seen"], whole.etag = "yes", ""
    assert caller.update(whole).labels["seen"] == "yes"
    change(admin, run, "spec.env", spec={"env": {"A": "1"}})
    admin.call("Resume", run)
    caller.call("Cancel", run)
    assert service.wait_until_finished(run).run_phase == Run.CANCELLED


def test_a_cluster_run_cannot_be_brought_onto_the_services_machine(team_service, project):
    editor = person(team_service, {project: "EDITOR"})
    run = editor.create(parent=parent_of(project), spec=SLEEP | {"image": "train:1"})

    with local_refusal():
        rerun(editor, run, orchestrator="LOCAL")
    with refused("INVALID_ARGUMENT", field="orchestrator"):
        change(editor, run, "orchestrator", orchestrator="LOCAL")


def test_only_those_who_may_launch_locally_learn_the_data_dir(service):
    def data_dir(roles):
        request = runs_pb2.DescribeServiceRequest()
        return person(service, roles).runs.DescribeService(request).data_dir

    assert [data_dir(roles) for roles in NOT_FOR_LOCAL] == ["", ""]
    assert data_dir({"*": "ADMIN"}) == str(service.data_dir)


@pytest.fixture
def team(team_service, project):
    return [person(team_service, {project: role}) for role in ("EDITOR", "EDITOR", "ADMIN")]


@pytest.fixture(params=["secret", "git password"])
def private(request):
    if request.param == "secret":
        yield {"secrets": {"KEY": "alice's"}}
        return
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/code"
        yield {"code": {"git": {"url": url, "username": "alice", "password": "alice's"}}}


def test_an_editor_cannot_run_anything_else_with_anothers_secrets(team, project, private):
    alice, bob, admin = team
    run = alice.create(parent=parent_of(project), spec=SLEEP | private | {"image": "train:1"})
    printing = {"command": ["env"]}

    with secrets_refusal(alice):
        change(bob, run, "spec.command", spec=printing)
    with secrets_refusal(alice):
        change(bob, run, "configs.user_configs", configs={"user_configs": {"script": "env"}})
    with secrets_refusal(alice):
        rerun(bob, run)

    whole = Run(name=run.name, spec=run.spec, labels={"seen": "yes"})
    assert bob.update(whole).spec == run.spec
    assert change(alice, run, "spec.command", spec=printing).spec.command == ["env"]
    changed = change(admin, run, "spec.command", spec=SLEEP)
    assert (changed.secrets_owner, changed.last_editor) == (alice.name, admin.name)
    assert rerun(alice, run).secrets_owner == alice.name
    assert rerun(admin, run).secrets_owner == admin.name


def test_secrets_belong_to_whoever_last_sent_them(team, project):
    alice, bob, _ = team
    spec = SLEEP | {"image": "train:1", "secrets": {"A": "a", "B": "b"}}
    run = alice.create(parent=parent_of(project), spec=spec)

    # A right guess and a wrong one get the same answer.
    for guess in ("a", "not a"):
        with secrets_refusal(alice):
            change(bob, run, "spec.secrets.A", spec={"secrets": {"A": guess}})
    own = {"secrets": {"A": "bob's", "B": "bob's"}}
    assert change(bob, run, "spec.secrets", spec=own).secrets_owner == bob.name
    with secrets_refusal(bob):
        change(alice, run, "spec.command", spec={"command": ["env"]})
    assert change(alice, run, "spec.secrets").secrets_owner == ""
