import json
import threading

import pytest
from click.testing import CliRunner

from mlrun_api.v1 import artifacts_pb2, artifacts_pb2_grpc, logs_pb2, runs_pb2, tokens_pb2
from mlrun_client import AsyncClient, errors
from mlrun_client.cli import mlrunctl
from tests.access.people import holding, make_token, parent_of, person, revoke, tokens_of, unique
from tests.support.errors import refused

DAY = 86_400


def describe(caller):
    return caller.runs.DescribeService(runs_pb2.DescribeServiceRequest())


def listed(caller):
    request, names = tokens_pb2.ListTokensRequest(page_size=2), []
    while True:
        page = tokens_of(caller).ListTokens(request)
        assert not any(token.secret for token in page.tokens)
        names += [token.name for token in page.tokens]
        if not page.next_page_token:
            return names
        request.page_token = page.next_page_token


def test_tokens_and_revocations_outlast_a_crash_and_no_file_has_a_secret(start_service):
    service = start_service()
    kept, gone = (make_token(service, {"vision": "EDITOR"}) for _ in range(2))
    revoke(service, gone.name)

    service.kill()
    files = [service.log_file, *filter(lambda path: path.is_file(), service.data_dir.rglob("*"))]
    written = b"".join(file.read_bytes() for file in files)
    service.start()

    assert kept.name.encode() in written
    assert kept.secret.encode() not in written
    assert kept.expire_time.seconds - kept.create_time.seconds == 90 * DAY
    assert holding(service, kept).create(parent=parent_of("vision")).creator == kept.name
    with refused("UNAUTHENTICATED"):
        describe(holding(service, gone))


def test_a_projects_admin_cannot_give_more_than_it_has(service, project):
    own = make_token(service, {project: "ADMIN", "*": "EDITOR"}, lifetime={"seconds": DAY})
    admin = holding(service, own)

    for roles in ({"*": "VIEWER"}, {"other": "VIEWER"}, {project: "ADMIN", "other": "EDITOR"}):
        with refused("PERMISSION_DENIED", reason="ROLE_REQUIRED"):
            make_token(admin, roles)
    with refused("PERMISSION_DENIED", reason="OUTLIVES_CREATOR"):
        make_token(admin, {project: "VIEWER"}, lifetime={"seconds": 2 * DAY})
    made = make_token(admin, {project: "ADMIN"})
    assert (made.creator, made.expire_time) == (own.name, own.expire_time)


def test_a_caller_lists_and_revokes_its_own_token_and_those_it_manages(service, project):
    admin, viewer, editor = (
        person(service, {project: role}) for role in ("ADMIN", "VIEWER", "EDITOR")
    )
    wider = make_token(service, {project: "VIEWER", "other": "VIEWER"})

    assert listed(admin) == sorted([admin.name, viewer.name, editor.name])
    assert listed(viewer) == [viewer.name]
    for name in (wider.name, "admin"):
        with refused("PERMISSION_DENIED"):
            revoke(admin, name)
    revoke(viewer, viewer.name)
    revoke(admin, editor.name)
    assert listed(admin) == [admin.name]
    with refused("NOT_FOUND"):
        revoke(service, editor.name)
    with refused("FAILED_PRECONDITION", "restart"):
        revoke(service, "admin")


def test_a_name_is_free_again_when_its_token_has_expired(service, project):
    old = make_token(service, {project: "VIEWER"}, lifetime={"nanos": 1000})
    with refused("UNAUTHENTICATED", old.name, reason="TOKEN_EXPIRED"):
        describe(holding(service, old))
    with refused("ALREADY_EXISTS"):
        make_token(person(service, {"other": "ADMIN"}), {"other": "VIEWER"}, old.name)

    new = make_token(service, {project: "VIEWER"}, old.name)

    assert describe(holding(service, new)).version
    with refused("UNAUTHENTICATED"):
        describe(holding(service, old))
    with refused("ALREADY_EXISTS", reason="TOKEN_EXISTS"):
        make_token(service, {project: "VIEWER"}, old.name)


@pytest.mark.parametrize(
    ("field", "wrong"),
    [
        *(("token.name", {"name": name}) for name in ("service", "admin", "Alice", "a\nb")),
        ("token.name", {"name": "a" * 129}),
        *(("token.roles", {"roles": roles}) for roles in ({}, {"p": 0}, {"p": 9}, {"-": 1})),
        ("token.roles", {"roles": {"a/b": 1}}),
        ("token.roles", {"roles": {f"p{number}": 1 for number in range(65)}}),
        *(("lifetime", {"lifetime": {"seconds": each}}) for each in (0, -1, 3651 * DAY)),
    ],
)
def test_a_bad_token_is_refused(service, field, wrong):
    with refused("INVALID_ARGUMENT", field=field):
        make_token(service, **{"roles": {"p": "VIEWER"}} | wrong)


def watch(caller, run):
    request = runs_pb2.WatchMachineLearningRunsRequest(name=run.name)
    events = caller.runs.WatchMachineLearningRuns(request, timeout=90)
    next(events)
    return events


def test_revoking_a_token_ends_its_idle_streams_and_no_others(service, project):
    caller, other = (person(service, {project: "EDITOR"}) for _ in range(2))
    run = caller.create(parent=parent_of(project))
    caller.logs.AppendLogs(logs_pb2.AppendLogsRequest(run=run.name, text="hello\n"))
    finished = threading.Event()

    def stalled_upload():
        yield artifacts_pb2.UploadArtifactsRequest(run=run.name, parts=[{"path": "a"}])
        finished.wait(90)

    artifacts = artifacts_pb2_grpc.ArtifactServiceStub(caller.channel)
    upload = artifacts.UploadArtifacts.future(stalled_upload(), timeout=90)
    events, logs = watch(caller, run), caller.stream_logs(run, follow=True)
    others = watch(other, run)
    next(logs)

    revoke(service, caller.name)

    for stream in (events, logs):
        with refused("UNAUTHENTICATED", caller.name, reason="TOKEN_REVOKED"):
            list(stream)
    with refused("UNAUTHENTICATED"):
        upload.result()
    finished.set()
    other.call("Cancel", run)
    assert next(others).machine_learning_run.updater == other.name
    others.cancel()


def test_revoking_a_token_ends_a_stream_that_is_not_being_read(service, project):
    caller, run = person(service, {project: "VIEWER"}), service.create(parent=parent_of(project))
    artifacts = artifacts_pb2_grpc.ArtifactServiceStub
    chunk = {"run": run.name, "parts": [{"path": "big", "data": bytes(1 << 20)}]}
    chunks = [artifacts_pb2.UploadArtifactsRequest(**chunk, complete=not n) for n in range(64)]
    artifacts(service.channel).UploadArtifacts(reversed(chunks))
    request = artifacts_pb2.DownloadArtifactsRequest(run=run.name)
    download = artifacts(caller.channel).DownloadArtifacts(request, timeout=90)
    next(download)

    revoke(service, caller.name)

    with refused("UNAUTHENTICATED", reason="TOKEN_REVOKED"):
        list(download)


def test_a_stream_ends_when_its_token_expires(service, project):
    run = service.create(parent=parent_of(project))
    events = watch(person(service, {project: "VIEWER"}, lifetime={"seconds": 4}), run)

    with refused("UNAUTHENTICATED", reason="TOKEN_EXPIRED"):
        next(events)


def test_the_cli_makes_lists_and_revokes_tokens(service, project):
    def ctl(*arguments, token=service.token, code=0):
        env = {"MLRUN_ADDRESS": service.address, "MLRUN_TOKEN": token, "MLRUN_PROJECT": project}
        result = CliRunner().invoke(mlrunctl, ["tokens", *arguments], env=env)
        assert result.exit_code == code, result.output
        return result

    name = unique("alice")
    made = ctl("create", name, "--role", "Editor", "--role", "*=viewer", "--expires", "2d")
    secret = made.stdout.strip()

    [token] = json.loads(ctl("list", "--json", token=secret).stdout)["tokens"]
    assert (token["name"], token["roles"]) == (name, {project: "EDITOR", "*": "VIEWER"})
    assert f"*=viewer, {project}=editor" in ctl("list", token=secret).stdout
    assert "Did you mean 'editor'?" in ctl("create", "b", "--role", "edtor", code=2).stderr
    assert "two roles" in ctl("create", "b", "--role", "admin", "--role", "viewer", code=2).stderr
    wide = ctl("create", unique("b"), "--role", "viewer", "--all-projects", "--json")
    assert json.loads(wide.stdout)["roles"] == {"*": "VIEWER"}
    ctl("revoke", name)
    assert "no valid token" in ctl("list", token=secret, code=1).stderr


async def test_the_sdk_stops_following_when_its_token_is_revoked(service, project):
    run = service.create(parent=parent_of(project))
    async with AsyncClient(service.address, token=service.token, project=project) as admin:
        token = await admin.tokens.create(unique("reader"), "viewer")
        async with AsyncClient(service.address, token=token.secret) as reader:
            events = reader.watch(run)
            await anext(events)

            await admin.tokens.revoke(token.name)

            with pytest.raises(errors.Unauthenticated, match="revoked"):
                await anext(events)
