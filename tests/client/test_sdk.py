import asyncio
import inspect
import os
import subprocess
import sys
from datetime import timedelta

import pytest

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_client import AsyncClient, Client, errors
from mlrun_client.names import id_of
from tests.client.scripts import HANGS, text_of


def test_the_package_imports_neither_grpc_nor_protobuf():
    code = "import sys, mlrun_client; print({'grpc', 'google.protobuf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_both_clients_offer_the_same():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)
    assert inspect.signature(Client) == inspect.signature(AsyncClient)


def test_a_run_is_named_by_id_name_or_message(client):
    run = client.create(run_id="one", labels={"a": 1})
    assert run.name.startswith(f"projects/{os.environ['MLRUN_PROJECT']}/")
    assert client.get("one") == client.get(run.name) == client.get(run) == run


def test_launch_follow_and_wait(client):
    run = client.create(command="echo lr={lr}", configs={"lr": 0.5}, roles={"worker": 2})
    assert text_of(client.logs(run, follow=True)) == "lr=0.5\n" * 2
    assert client.wait(run).run_phase == Run.COMPLETED
    assert text_of(client.logs(run, replica="worker-1", since=timedelta(hours=1))) == "lr=0.5\n"


async def test_the_async_client(client):
    async with AsyncClient() as other:
        run = await other.create({"command": ["echo", "hello"]})
        assert text_of([each async for each in other.logs(run, follow=True)]) == "hello\n"
        assert (await other.wait(run)).run_phase == Run.COMPLETED
        assert [each.name async for each in other.list()] == [run.name]
        with pytest.raises(errors.NotFound):
            await other.get("absent")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(other.wait(await other.create()), 0.05)


async def test_the_blocking_client_works_inside_an_event_loop(client):
    run = client.create()
    assert next(client.list()) == run


def test_validate_only_stores_nothing(client):
    assert "echo" in client.create(command="echo", validate_only=True).status.preview
    assert list(client.list()) == []


def test_list_pages_filters_and_limits(client):
    for number in range(7):
        client.create(run_id=f"r{number}", configs={"n": number})
    assert [id_of(run) for run in client.list(page_size=2)] == [f"r{n}" for n in range(6, -1, -1)]
    found = client.list(
        "configs.user_configs.n > 1", order_by="configs.user_configs.n", limit=3, page_size=2
    )
    assert [id_of(run) for run in found] == ["r2", "r3", "r4"]


@pytest.mark.parametrize("key", ["plain", "a.b/c", "with-dash", "Ünï code"])
def test_label_touches_only_its_keys(client, key):
    run = client.create(labels={"kept": "1"})
    assert client.label(run, {key: 2}).labels == {"kept": "1", key: "2"}
    assert client.label(run, {key: None}).labels == {"kept": "1"}


def test_errors_are_typed_and_detailed(client):
    run = client.create(run_id="taken")
    with pytest.raises(errors.AlreadyExists):
        client.create(run_id="taken")
    with pytest.raises(errors.InvalidArgument) as caught:
        client.create(command="true", resources={"memory": "1 gig"})
    assert "resources" in caught.value.field
    client.label(run, {"a": "b"})
    with pytest.raises(errors.Aborted):
        client.update(run, "display_name")
    with pytest.raises(errors.Aborted):
        client.cancel(run, etag=run.etag)
    with Client(token="wrong") as stranger, pytest.raises(errors.Unauthenticated):
        stranger.get(run)


def test_life_of_a_run(client):
    run = client.create(command=HANGS)
    client.wait(run, until=lambda now: now.run_phase == Run.ACTIVE)
    with pytest.raises(errors.DeadlineExceeded, match="goes on"):
        client.wait(run, timeout=0.05)
    assert client.suspend(run).run_phase == Run.SUSPENDED
    assert client.resume(run).run_phase != Run.SUSPENDED
    with pytest.raises(errors.FailedPrecondition):
        client.delete(run)
    client.cancel(run)
    assert client.wait(run).run_phase == Run.CANCELLED
    assert client.delete(run).HasField("delete_time")
    assert not client.undelete(run).HasField("delete_time")
    client.expunge(run)
    with pytest.raises(errors.NotFound):
        client.wait(run)


def test_watch_continues_from_a_list(client):
    cursor = client.list_page().watch_cursor
    run = client.create()
    client.label(run, {"a": "b"})
    changes = (each.type for each in client.watch(cursor=cursor) if each.type != Event.BOOKMARK)
    assert [next(changes), next(changes)] == [Event.CREATED, Event.UPDATED]


def test_append_logs_splits_what_one_call_cannot_take(client):
    run = client.create()
    text = "".join(f"{number} {'é' * 100}\n" for number in range(8000))
    client.append_logs(run, text)
    assert text_of(client.logs(run)) == text


async def test_concurrent_increments_all_count(client):
    """Promise no-lost-update: 64 writers each add 1 twenty times."""
    run = client.create(labels={"count": 0})

    def increment(current):
        current.labels["count"] = str(int(current.labels["count"]) + 1)

    async with AsyncClient() as shared:

        async def write():
            for _ in range(20):
                await shared.modify(run, increment)

        await asyncio.gather(*(write() for _ in range(64)))
    assert client.get(run).labels["count"] == "1280"
