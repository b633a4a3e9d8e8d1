"""ExperimentClient against a real service."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from mlrun_client import errors, submarine
from tests.support.git_server import GitServer
from tests.support.waiting import wait_for

SAY_AND_SLEEP = """sh -c 'echo "$MLRUN_ROLE-$MLRUN_INDEX of $MLRUN_WORLD_SIZE"; exec sleep 600'"""
STATUSES = ("Accepted", "Created", "Running", "Suspended", "Succeeded", "Failed", "Deleted")


@pytest.fixture
def experiments(client, monkeypatch):
    monkeypatch.setenv("MLRUN_ON", "local")
    with submarine.ExperimentClient() as made:
        yield made


def spec_of(cmd, roles=None, **more):
    return {
        "meta": {"name": "Digits", "framework": "TensorFlow", "cmd": cmd},
        "environment": {"image": "trainer:1"},
        "spec": roles or {"Worker": {}},
        **more,
    }


def run_to_end(experiments, spec):
    id = experiments.create_experiment(spec)["experimentId"]
    experiments.wait_for_finish(id)
    return experiments.get_experiment(id)


def listed_under(experiments, id):
    return [
        status
        for status in STATUSES
        if id in [each["experimentId"] for each in experiments.list_experiments(status.upper())]
    ]


def test_an_experiment_is_accepted_runs_and_is_deleted(experiments, client):
    client.create(display_name="not an experiment")
    created = experiments.create_experiment(spec_of("sleep 600"))
    id = created["experimentId"]
    assert (created["status"], created["name"]) == ("Accepted", "digits")
    assert created["createdTime"] is created["runningTime"] is created["finishedTime"] is None
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", created["acceptedTime"])

    wait_for(lambda: experiments.get_experiment(id)["status"] == "Running")
    running = experiments.get_experiment(id)
    assert running["acceptedTime"] <= running["createdTime"] <= running["runningTime"]
    assert running["spec"] == created["spec"]
    assert experiments.list_experiments() == [running]
    assert listed_under(experiments, id) == ["Running"]
    pods = [{"podName": "digits-worker-0", "podLog": []}]
    assert experiments.list_log("running") == [{"experimentId": id, "logContent": pods}]

    client.suspend(id)
    assert listed_under(experiments, id) == [experiments.get_experiment(id)["status"]]

    deleted = experiments.delete_experiment(id)
    experiments.wait_for_finish(id)
    assert deleted["status"] == experiments.get_experiment(id)["status"] == "Deleted"
    assert deleted["finishedTime"]
    assert listed_under(experiments, id) == ["Deleted"]
    assert experiments.list_experiments() == []
    with pytest.raises(errors.InvalidArgument, match="Did you mean 'Running'"):
        experiments.list_experiments("runing")


@pytest.mark.parametrize(("code", "status"), [(0, "Succeeded"), (3, "Failed")])
def test_waiting_prints_the_log_and_ends_either_way(experiments, capsys, code, status):
    ended = run_to_end(experiments, spec_of(f"""sh -c 'echo "a  b $JOB_ID"; exit {code}'"""))

    printed = capsys.readouterr()
    assert printed.out == f"a  b {ended['experimentId']}\n"
    assert ("code 3" in printed.err) == bool(code)
    assert ended["status"] == status
    assert listed_under(experiments, ended["experimentId"]) == [status]


def test_a_patch_restarts_the_run_in_the_new_shape(experiments, client, capsys, tmp_path):
    def wait_for_log(text):
        wait_for(lambda: list(client.logs(id, contains=text)), text)

    first = spec_of(SAY_AND_SLEEP, {"Ps": {}, "Worker": {}})
    first["meta"] |= {"envVars": {"OLD": "1"}, "tags": ["old"]}
    id = experiments.create_experiment(first)["experimentId"]
    wait_for_log("ps-0")
    wait_for_log("worker-0")
    experiments.patch_experiment(id, experiments.get_experiment(id)["spec"])
    assert not client.get(id).status.attempts[0].outcome

    patched = experiments.patch_experiment(id, spec_of(SAY_AND_SLEEP, {"Worker": {"replicas": 2}}))
    wait_for_log("worker-1")
    wait_for(lambda: list(client.logs(id, replica="worker-0", attempt=2)))

    assert patched["experimentId"] == id
    assert list(patched["spec"]["spec"]) == ["Worker"]
    run = client.get(id)
    assert [each.name for each in run.status.attempts[1].replicas] == ["worker-0", "worker-1"]
    assert "OLD" not in run.spec.env
    assert "submarine_tags" not in run.labels
    assert run.spec.local.working_dir == str(tmp_path)
    master = "The logs of Pod digits-worker-0:\n\nworker-0 of 2\nworker-0 of 2\n"
    experiments.get_log(id, onlyMaster=True)
    assert capsys.readouterr().out == master
    experiments.get_log(id)
    assert capsys.readouterr().out == (
        f"{master}The logs of Pod digits-worker-1:\n\nworker-1 of 2\n"
        "The logs of Pod digits-ps-0:\n\nps-0 of 2\n"
    )
    experiments.delete_experiment(id)


@pytest.mark.parametrize("shape", ["url", "git"])
def test_code_is_where_scripts_expect_and_its_password_is_never_echoed(
    experiments, client, capsys, tmp_path, shape
):
    with GitServer(tmp_path / "git", "me:hunter22") as git:
        git.commit({"run.sh": 'cat "$CODE_PATH/current/note"; exec sleep 600', "note": "main\n"})
        code = submarine.CodeSpec(sync_mode="git", url=git.url(credentials="me:hunter22"))
        if shape == "git":
            git.git("switch", "--create", "other")
            git.commit({"note": "other\n"})
            git.git("switch", "main")
            source = {"url": git.url(), "branch": "other", "username": "me", "password": "hunter22"}
            code = {"syncMode": "git", "git": source}
        created = experiments.create_experiment(spec_of("sh /code/current/run.sh", code=code))
        id = created["experimentId"]
        [message] = wait_for(lambda: list(client.logs(id)))

    assert message.text == ("other\n" if shape == "git" else "main\n")
    assert list(created["spec"]["code"]) == ["syncMode", shape]
    patched = experiments.patch_experiment(id, created["spec"])
    assert not client.get(id).status.attempts[0].outcome
    everything = [created, patched, client.get(id), experiments.delete_experiment(id)]
    assert "hunter22" not in str(everything)


def test_a_registered_environment_is_the_operators_image(start_service, monkeypatch):
    monkeypatch.setenv("MLRUN_ON", "local")
    service = start_service("--image-alias", "team-env=trainer:7")
    with submarine.ExperimentClient(f"http://{service.address}", token=service.token) as client:
        ended = run_to_end(client, spec_of("true", environment={"name": "team-env"}))
        assert client.client.get(ended["experimentId"]).spec.image == "trainer:7"
        assert ended["spec"]["environment"]["name"] == "team-env"
        with pytest.raises(errors.FailedPrecondition, match="no image named 'other-env'"):
            client.create_experiment(spec_of("true", environment={"name": "other-env"}))


@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
def test_mlrunctl_runs_a_file_as_it_is(ctl, experiments, tmp_path, dump):
    (tmp_path / "spec").write_text(dump(spec_of("echo 'two  words'")))

    assert "two  words" in ctl("run", "-f", "spec", "--name", "from-file").stdout

    [listed] = experiments.list_experiments("succeeded")
    assert listed["experimentId"] == "from-file"
    assert listed["spec"]["meta"]["cmd"] == "echo 'two  words'"


LOG_THINGS = """
import sys
from mlrun_client import submarine
submarine.log_param("lr", 0.1)
for step in range(3):
    submarine.log_metric("loss", 1 / (step + 1), step)
submarine.log_param("optimizer", "adam")
submarine.log_metric("accuracy", 0.5)
print([name for name in ("grpc", "google.protobuf") if name in sys.modules])
"""


def assert_logged(run):
    assert run.configs.user_configs == {"lr": "0.1", "optimizer": "adam"}
    assert (run.metrics.series["loss"].count, run.metrics.series["loss"].last) == (3, 1 / 3)
    assert run.metrics.series["accuracy"].last == 0.5


def test_a_replica_logs_metrics_and_params_without_grpc(experiments, client, capsys):
    ended = run_to_end(experiments, spec_of(shlex.join([sys.executable, "-c", LOG_THINGS])))

    assert capsys.readouterr().out == "[]\n"
    assert_logged(client.get(ended["experimentId"]))


def test_elsewhere_they_go_to_one_tracked_run(client):
    subprocess.run([sys.executable, "-c", LOG_THINGS], check=True)

    [run] = client.list()
    assert_logged(run)
