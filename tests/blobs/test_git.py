"""Runs that start from a git repository."""

import contextlib
import os
import socket
import subprocess

import psutil
import pytest

from mlrun_api.v1.spec_pb2 import Code
from mlrun_service.runs.code_rules import check_code
from mlrun_service.runs.errors import InvalidArgument
from tests.blobs.helpers import client_of, output, write
from tests.support.git_server import GitServer
from tests.support.waiting import wait_for

PASSWORD = "s3cr3t-'$(x)"


def failure(client, code):
    run = client.wait(client.create(command="true", code=code), timeout=120)
    assert run.run_phase == run.FAILED
    return run.error_details


def git_processes(service):
    found = []
    for process in psutil.Process(service.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] if process.name().startswith("git") else []
    return found


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("url", "clean", "username", "password"),
    [
        ("HTTPS://me:p%2Fw@h.test:8/a", "https://h.test:8/a", "me", "p/w"),
        ("https://me:p@w@h.test/a", "https://h.test/a", "me", "p@w"),
        ("https://token@h.test/a", "https://h.test/a", "", "token"),
        ("https://token:x-oauth-basic@h.test/a", "https://h.test/a", "", "token"),
        ("ssh://git@h.test/a", "ssh://git@h.test/a", "", ""),
        ("git@h.test:a/b.git", "git@h.test:a/b.git", "", ""),
    ],
)
def test_credentials_leave_the_url(url, clean, username, password):
    code = Code(git={"url": url})
    for _ in ("first", "again"):
        check_code(code)
        assert code == Code(git={"url": clean, "username": username, "password": password})


BAD_URLS = ["file:///r", "/r", "../r", "ext::true", "--upload-pack=true", "ssh://-oX=y/r"]
BAD_URLS += ["git@-oX:r", "-x@h.test:r", "https://h.test/r?token=hush", "https://h.test/r\nx"]
BAD_URLS += ["https://me:hush/x@h.test/r", "ssh://me:hush@h.test/r", "https://me:hush%0A@h.test/r"]


@pytest.mark.parametrize(
    "fields",
    [
        *({"git": {"url": url}} for url in BAD_URLS),
        *({"git": {"url": "git://h.test/r", "ref": ref}} for ref in ["-x", "+a", "a:b", "*", "a^"]),
        *({"snapshot": "0" * 64, "mount_path": path} for path in ["code", "/", "/a/../b"]),
        {"snapshot": "../token"},
        {},
    ],
    ids=str,
)
def test_bad_code_is_refused_without_showing_the_url(fields):
    with pytest.raises(InvalidArgument, match=r"^spec\.code") as raised:
        check_code(Code(**fields))
    assert "hush" not in str(raised.value)


def test_a_branch_a_tag_or_a_commit(client, git):
    commits = {text: git.commit({"x": f"{text}\n"}) for text in ("old", "tagged", "side", "new")}
    git.git("tag", "--annotate", "--message=Release", "v1", commits["tagged"])
    git.git("branch", "topic/x", commits["side"])
    refs = {"old": f"@{commits['old']}", "tagged": "@v1", "side": "#topic/x", "new": ""}
    runs = {text: client.create(command="cat x", code=git.url() + refs[text]) for text in refs}
    for text, run in runs.items():
        assert output(client, run) == f"{text}\n"
        assert client.get(run).status.attempts[0].commit == commits[text]
    assert "no such branch, tag or commit" in failure(client, git.url() + "@absent")
    assert "not found" in failure(client, git.url("absent"))


def test_the_git_protocol(client, git):
    git.commit({"x": "from the daemon\n"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        url = f"git://127.0.0.1:{listener.getsockname()[1]}/code"
        run = client.create(command="cat x", code=url)
        daemon = ["git", "daemon", "--inetd", "--export-all", f"--base-path={git.directory}"]
        with listener.accept()[0] as caller:
            subprocess.run(daemon, stdin=caller, stdout=caller, env=git.environment(), timeout=60)
    assert output(client, run) == "from the daemon\n"


def test_a_commit_gives_the_snapshot_of_its_files(client, git):
    attributes = "a.txt export-ignore\na/b export-subst\n"
    tree = write(git.directory / "code", {"a.txt": "1", "a/b": "$Format:%H$", "é" * 90: ""})
    (tree / "a.txt").chmod(0o755)
    (tree / "a/link").symlink_to("../a.txt")
    git.commit({".gitattributes": attributes, "a0": "x" * 3_000_000})
    [attempt] = client.wait(client.create(command="true", code=git.url())).status.attempts
    run = client.create(command="cat a/link", code={"snapshot": attempt.snapshot})
    assert output(client, run).strip() == "1"
    assert attempt.snapshot == client.artifacts.upload_snapshot(tree)


def test_a_retry_does_not_follow_the_branch(client, git, service, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    git.commit({"run.sh": f"{wait}; echo first; [ $MLRUN_ATTEMPT = 2 ]"})
    run = client.create(command="sh run.sh", code=git.url(), retries=1)
    service.wait_until(run, lambda now: now.run_phase == now.ACTIVE)
    git.commit({"run.sh": "echo second"})
    write(tmp_path, {"go": ""})
    assert output(client, run).split() == ["first", "first"]


def test_a_repository_cannot_reach_the_services_files(client, git, service):
    private = git.commit({"private": "x"}, repository="other")
    git.commit({".gitmodules": f'[submodule "s"]\npath = s\nurl = {git.directory}/other\n'})
    git.git("update-index", "--add", "--cacheinfo", f"160000,{private},s")
    git.git("commit", "--message=Add a submodule")
    assert output(client, client.create(command="find s", code=git.url())) == "s\n"
    (git.directory / "code/token").symlink_to(service.data_dir / "token")
    git.commit()
    assert "'token' links to" in failure(client, git.url())


def test_a_password_is_used_and_shown_nowhere(client, git, service):
    git.commit({"x": "private\n"})
    git.credentials = f"me:{PASSWORD}"
    run = client.create(command="cat x", code=git.url(credentials=git.credentials))
    assert output(client, run) == "private\n"
    refusal = failure(client, git.url(credentials=f"you:{PASSWORD}"))
    assert "other credentials" in refusal
    assert "s3cr3t" not in refusal + str(client.get(run)) + service.log_file.read_text()
    assert not any(b"s3cr3t" in each.read_bytes() for each in service.data_dir.glob("runs.db*"))


def test_a_redirect_does_not_carry_the_password(client, git, tmp_path):
    with GitServer(tmp_path / "elsewhere", credentials="me:pw") as elsewhere:
        elsewhere.commit({"x": ""})
        git.redirect_to = elsewhere.address
        assert "other credentials" in failure(client, git.url(credentials="me:pw"))
        assert elsewhere.requested.is_set()
        assert elsewhere.seen_credentials == []


def test_cancelling_kills_the_fetch_whose_arguments_hold_no_password(client, git, service):
    git.answering.clear()
    run = client.create(command="true", code=git.url(credentials=f"me:{PASSWORD}"))
    assert git.requested.wait(60)
    fetching = git_processes(service)
    assert fetching
    assert "s3cr3t" not in str([each.cmdline() for each in fetching])
    client.cancel(run)
    assert client.wait(run, timeout=60).run_phase == run.CANCELLED
    wait_for(lambda: all(map(is_gone, fetching)), "git to end")


def test_the_services_credentials_need_a_flag_and_fetches_have_limits(start_service, git, tmp_path):
    git.commit({"x": "private\n"})
    git.credentials = "service:pw"
    config = "[credential]\nhelper = store\n"
    files = {".gitconfig": config, ".git-credentials": f"http://service:pw@{git.address}\n"}
    netrc = {".netrc": "machine 127.0.0.1 login service password pw\n"}
    home = write(tmp_path / "account", files | netrc)
    service = start_service("--snapshot-limit=1Mi", env={"HOME": str(home)})
    with client_of(service) as client:
        assert "other credentials" in failure(client, git.url())
        assert git.seen_credentials == []
        assert "--git-service-credentials" in failure(client, f"ssh://{git.address}/code")

        service.stop()
        service.flags.append("--git-service-credentials")
        service.start()
        assert output(client, client.create(command="cat x", code=git.url())) == "private\n"
        git.commit({"big": os.urandom(600_000).hex()})
        assert "--snapshot-limit of 1.0 MiB" in failure(client, git.url())

        service.stop()
        service.flags.append("--git-timeout=0.2")
        service.start()
        git.answering.clear()
        assert "--git-timeout" in failure(client, git.url())
