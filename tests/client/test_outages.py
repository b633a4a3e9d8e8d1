import itertools
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_client import Client, errors
from tests.client.scripts import python, text_of, until_exists


@pytest.fixture
def relayed(client, relay, service):
    """A connected client whose replies can be lost."""
    with Client(relay.address, token=service.token) as made:
        made.list_page()
        yield made


def test_a_create_whose_reply_is_lost_makes_one_run(client, relay, relayed):
    """Promise launch-once: the retry carries the same request id."""
    relay.lose_replies_until(lambda: list(client.list()))
    run = relayed.create()
    assert [each.name for each in client.list()] == [run.name]


def test_a_modify_whose_reply_is_lost_is_not_applied_again(client, relay, relayed):
    run = client.create(labels={"count": "0"})

    def increment(current):
        current.labels["count"] = str(int(current.labels["count"]) + 1)
        relay.lose_replies_until(lambda: client.get(run).labels["count"] != "0")

    with pytest.raises(errors.OutcomeUnknown):
        relayed.modify(run, increment)
    assert client.get(run).labels["count"] == "1"


def test_an_append_whose_reply_is_lost_is_stored_once(client, relay, relayed):
    run = client.create()
    relay.lose_replies_until(lambda: text_of(client.logs(run)))
    relayed.append_logs(run, "once\n")
    assert text_of(client.logs(run)) == "once\n"


def test_a_watch_resumes_after_each_cut(client, relay, relayed):
    """Promise ordered-watch: no event is missed or repeated across reconnects."""
    run = client.create()
    events = (each for each in relayed.watch(run) if each.type != Event.BOOKMARK)
    assert next(events).type == Event.CURRENT
    for number in "012":
        relay.cut()
        client.label(run, {"n": number})
        assert next(events).machine_learning_run.labels["n"] == number


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_following_and_waiting_outlast_the_service(start_service, tmp_path, how):
    """Promise whole-logs: every line once and in order, though the service died and moved."""
    service = start_service()
    gate = tmp_path / "gate"
    code = f"for n in range(100): print(n)\n{until_exists(gate)}for n in range(100, 200): print(n)"
    with Client(home=service.data_dir) as client, ThreadPoolExecutor() as pool:
        run = client.create(command=python(code))
        messages = client.logs(run, follow=True, timeout=120)
        first = next(each for each in messages if each.text)
        waiting = pool.submit(client.wait, run, timeout=120)
        service.stop(how)
        following = pool.submit(text_of, itertools.chain([first], messages))
        gate.touch()
        service.address = "127.0.0.1:0"
        service.start()
        assert following.result().split() == [str(n) for n in range(200)]
        assert waiting.result().run_phase == Run.COMPLETED


def test_no_service_names_the_remedy():
    with pytest.raises(errors.Unavailable, match="mlrunctl server start"):
        Client(retry_for=0).get("any")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(errors.Unavailable, match=f"{address}. Check MLRUN_ADDRESS"):
            Client(address, retry_for=0).wait("any")
