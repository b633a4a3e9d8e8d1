import json
import shutil
from pathlib import Path

import pytest

from mlrun_client import errors
from tests.support.git_server import GitServer
from tests.support.service import Run


def test_a_rerun_has_the_stored_code_secret_and_environment(client, ctl, monkeypatch, tmp_path):
    Path("code").mkdir()
    Path("code/t.sh").write_text('echo "lr=$1 depth=$2 key=${#KEY} shell=$FROM_SHELL"')
    monkeypatch.setenv("KEY", "hunter2hunter2")
    monkeypatch.setenv("FROM_SHELL", "then")
    flags = "--name a --code code --secret KEY --config lr=1 --config depth=2 --label team=x"
    ctl("run", *flags.split(), "--run-set", "s", "--", "sh", "t.sh", "{lr}", "{depth}")
    shutil.rmtree("code")
    monkeypatch.delenv("KEY")
    monkeypatch.setenv("FROM_SHELL", "now")

    again = ctl("rerun", "a", "--name", "b", "--config", "lr=3")

    assert "lr=3 depth=2 key=14 shell=then" in again.stdout
    assert "Warning" not in again.stderr
    run = client.get("b")
    assert (run.rerun_of, run.labels, run.run_set) == (client.get("a").name, {"team": "x"}, "")
    assert "hunter2" not in str(run)
    client.expunge("a")
    assert "lr=3 depth=2 key=14 shell=then" in ctl("rerun", "b").stdout


def test_a_rerun_of_git_code_has_the_same_commit(client, service, tmp_path):
    with GitServer(tmp_path / "git") as git:
        commit = git.commit({"t.sh": "echo first"})
        origin = client.wait(client.create(command="sh t.sh", code=git.url()))
        git.commit({"t.sh": "echo second"})

    again = client.wait(client.rerun(origin))

    assert service.log_lines(again) == ["first"]
    assert again.status.attempts[0].commit == commit


def test_with_no_snapshot_it_says_that_it_uses_todays_files(ctl, tmp_path):
    Path("t.sh").write_text("echo old")
    ctl("run", "--name", "a", "--config", "rate=1", "sh", "t.sh")
    Path("t.sh").write_text("echo new; exit 4")

    again = ctl("rerun", "a", "--config", "rat=2", code=1)

    assert "new" in again.stdout
    assert f"uses today's files in {tmp_path}" in again.stderr
    assert "Did you mean 'rate'?" in again.stderr
    assert "exited with code 4" in again.stderr
    assert json.loads(ctl("rerun", "a", "-d", "--json").stdout)["rerunOf"].endswith("/a")


def test_configs_that_the_program_reported_are_not_carried_over(client):
    program = "import mlrun_client; mlrun_client.init(config={'twice': 2 * {n}})"
    origin = client.wait(client.create(command=["python", "-c", program], configs={"n": 1}))
    assert origin.configs.user_configs["twice"] == "2"

    again = client.wait(client.rerun(origin, configs={"n": 5}))

    assert again.configs.user_configs == {"n": "5", "twice": "10"}


def test_a_repeated_request_makes_one_run_and_a_refused_one_none(client):
    origin = client.create(command="true")

    first, second = (client.rerun(origin, request_id="once") for _ in range(2))

    assert first.uid == second.uid
    assert client.rerun(origin, validate_only=True).orchestrator == Run.LOCAL
    with pytest.raises(errors.FailedPrecondition, match="no kubernetes backend"):
        client.rerun(origin, image="trainer:2")
    with pytest.raises(errors.InvalidArgument, match="not a backend"):
        client.rerun(origin, on="slurm")
    with pytest.raises(errors.FailedPrecondition, match="tracked run"):
        client.rerun(client.create())
    assert len(list(client.list())) == 3
