import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_client.cli import COMMANDS, mlrunctl
from mlrun_client.cli.launch import set_code
from tests.client.scripts import HANGS


def test_run_follows_each_replica(ctl):
    result = ctl("run", "--name", "two", "--replicas", "2", "sh", "-c", "echo I am $MLRUN_INDEX")
    assert sorted(result.stdout.splitlines()) == ["[worker-0] I am 0", "[worker-1] I am 1"]
    assert "Run two completed" in result.stderr
    assert ctl("logs", "two", "--replica", "worker-1", "--no-prefix").stdout == "I am 1\n"
    lines = ctl("logs", "two", "--json", "--grep", "am 0").stdout.splitlines()
    assert [json.loads(line)["replica"] for line in lines] == ["worker-0"]
    assert "worker-1  EXITED  0" in ctl("get", "two").stdout
    ctl("wait", "two")


def test_a_failed_run_fails_the_command_and_says_why(ctl):
    command = ["--", "sh", "-c", "echo try $MLRUN_ATTEMPT; exit 3"]
    result = ctl("run", "--name", "bad", "--retries", "1", "--json", *command, code=1)
    assert json.loads(result.stdout)["runPhase"] == "FAILED"
    assert "--- attempt 2 ---\n[worker-0] try 2\n" in result.stderr
    why = ctl("wait", "bad", code=1).stderr
    assert "worker-0" in why
    assert "code 3" in why


def test_flags_override_the_file(ctl, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    Path("spec.yaml").write_text(
        "command: old\nretries: 5\nenv: {A: file, B: file}\nroles: {trainer: {env: {C: c}}}\n"
    )
    flags = (
        "--retries 0 --env B=x=y --replicas 3 --resources cpu=1,memory=1Gi --timeout 1h30m"
        " --resources trainer:cpu=2 --stop-grace 5 --label k=v --config lr=1e-3 --secret API_KEY"
    )
    result = ctl("run", "-f", "spec.yaml", *flags.split(), "--dry-run", "--json", "echo", "--json")
    run = json.loads(result.stdout)
    spec = run["spec"]
    assert spec["command"] == ["echo", "--json"]
    assert "retries" not in spec
    assert spec["env"] == {"A": "file", "B": "x=y"}
    assert spec["roles"] == {
        "trainer": {"replicas": 3, "env": {"C": "c"}, "resources": {"cpu": "2"}}
    }
    assert spec["resources"] == {"cpu": "1", "memory": "1Gi"}
    assert (spec["timeout"], spec["stopGrace"]) == ("5400s", "5s")
    assert (run["labels"], run["configs"]["userConfigs"]) == ({"k": "v"}, {"lr": "1e-3"})
    assert spec["secrets"] == {"API_KEY": ""}
    assert "hunter2" not in result.output
    assert ctl("list", "-q").stdout == ""


def test_the_json_of_a_run_launches_it_again(ctl):
    ctl("run", "--name", "first", "--config", "word=again", "echo", "{word}")
    record = ctl("get", "first", "--json").stdout
    assert ctl("run", "-f", "-", input=record).stdout == "[worker-0] again\n"


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("run --framework pytroch true", "Did you mean 'pytorch'?"),
        ("run --framework pytorch --replicas wroker=2 true", "'worker'"),
        ("run --resources memory=1gig true", "memory"),
        ("run --resources memory true", "like memory=1Gi"),
        ("run --resources ps:cpu=1 true", "no role 'ps'"),
        ("run --replicas two true", "whole number"),
        ("run --on locl true", "Did you mean 'local'?"),
        ("run --timeout soon true", "like 90s"),
        ("run --label team true", "KEY=VALUE"),
        ("run --secret NOT_SET_ANYWHERE true", "not set"),
        ("run --secret KEY=hunter2 true", "Export KEY"),
        ("run --code absent true", "no directory"),
        ("run -f absent.yaml", "No such file"),
        ("run --env A=\udcff true", "UTF-8"),
        ("run", "command"),
        ("lsit", "Did you mean 'list'?"),
        ("list --filter lables.a=b", "labels"),
        ("expunge any", "--yes"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(ctl, client, arguments, remedy):
    result = ctl(*arguments.split(), code=2)
    assert remedy in result.stderr
    assert "hunter2" not in result.output
    assert list(client.list()) == []


@pytest.mark.parametrize(
    ("source", "url", "ref"),
    [
        ("https://host.test/a/b.git", "https://host.test/a/b.git", ""),
        ("https://me:pw@host.test/b@feature/x", "https://me:pw@host.test/b", "feature/x"),
        ("ssh://git@host.test/b#v@1", "ssh://git@host.test/b", "v@1"),
        ("git@host.test:a/b.git@main", "git@host.test:a/b.git", "main"),
    ],
)
def test_code_from_git(source, url, ref):
    spec = RunSpec()
    set_code(spec, source, session=None)
    assert (spec.code.git.url, spec.code.git.ref) == (url, ref)


def test_life_of_a_run(ctl, client):
    run = ctl("run", "--detach", "--", *HANGS).stdout.strip()
    assert "goes on" in ctl("wait", run, "--timeout", "0.05", code=124).stderr
    assert ctl("suspend", run).stdout == f"Run {run} is SUSPENDED.\n"
    ctl("resume", run)
    assert "force" in ctl("delete", run, code=1).stderr
    assert "absent" in ctl("cancel", "absent", run, code=1).stderr
    assert "was cancelled" in ctl("wait", run, code=1).stderr
    ctl("delete", run)
    assert run not in ctl("list").stdout
    assert "CANCELLED (deleted)" in ctl("list", "--deleted").stdout
    ctl("undelete", run)
    assert ctl("list", "-q").stdout == f"{run}\n"
    ctl("expunge", run, "--yes")
    assert json.loads(ctl("get", run, "--json", code=1).stderr)["error"]["status"] == "NOT_FOUND"


def test_update_keeps_what_it_does_not_mention(ctl, client):
    ctl("run", "--name", "live", "--detach", "--env", "KEPT=1", "--", *HANGS)
    client.wait("live", until=lambda now: now.run_phase == Run.ACTIVE)
    record = ctl("get", "live", "--json").stdout
    assert "unchanged" in ctl("update", "live", "-f", "-", input=record).stdout
    ctl("label", "live", "a=b")
    assert "has changed" in ctl("update", "live", "-f", "-", input=record, code=1).stderr
    ctl("update", "live", "-f", "-", input="spec:\n  command: sh -c 'echo $KEPT; pwd -P'")
    ctl("wait", "live")
    output = ctl("logs", "live", "--attempt", "2", "--no-prefix").stdout
    assert output == f"1\n{os.getcwd()}\n"


def test_label(ctl, client):
    client.create(run_id="r", labels={"old": "1", "kept": "1"})
    assert ctl("label", "r", "a.b=x-", "old-").stdout == "a.b=x-\nkept=1\n"


def test_list_as_table_and_json(ctl, client):
    assert json.loads(ctl("list", "--json").stdout) == {"machineLearningRuns": []}
    for number in range(101):
        client.create(run_id=f"r{number}", configs={"n": number})
    result = ctl("list", "--order-by", "configs.user_configs.n desc")
    heading, first, *rest = result.stdout.splitlines()
    assert "configs.user_configs.n" in heading
    assert (first.split()[0], first.split()[-1], len(rest)) == ("r100", "100", 99)
    assert "--limit 0" in result.stderr
    assert len(json.loads(ctl("--json", "list").stdout)["machineLearningRuns"]) == 101


def test_a_run_in_another_project_is_printed_by_full_name(ctl):
    project = os.environ["MLRUN_PROJECT"] + "-other"
    name = ctl("run", "--project", project, "--detach", "true").stdout.strip()
    assert name.startswith(f"projects/{project}/")
    ctl("wait", name)


def test_users_text_cannot_steer_the_terminal(ctl, client):
    client.create(run_id="r", labels={"k": "\x1b]0;x\x07[red]\nfake\u202e"})
    for arguments in (["list"], ["get", "r"], ["label", "r"]):
        assert r"k=\x1b]0;x\x07[red]\nfake\u202e" in ctl(*arguments).stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_loads(name):
    assert f" {name} " in CliRunner().invoke(mlrunctl, [name, "--help"]).stdout


@pytest.mark.parametrize(
    ("typed", "expected"),
    [("susp", "suspend"), ("run --framework py", "pytorch"), ("logs al", "alpha")],
)
def test_completion(ctl, client, typed, expected):
    client.create(run_id="alpha")
    client.create(run_id="beta")
    words = {"COMP_WORDS": f"mlrunctl {typed}", "COMP_CWORD": str(len(typed.split()))}
    result = CliRunner().invoke(mlrunctl, env=words | {"_MLRUNCTL_COMPLETE": "bash_complete"})
    assert result.stdout == f"plain,{expected}\n"
    assert "_MLRUNCTL_COMPLETE=zsh_complete" in ctl("completion", "zsh").stdout
