"""Monitored events in a real service."""

import contextlib
import math
import sqlite3

import numpy as np
import pytest

from mlrun_api.v1 import diagnostics_pb2 as pb
from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_client import Client
from mlrun_service.runs.diagnosis.episodes import Episode
from mlrun_service.store.monitored_events import MonitoredEventStore
from tests.support.errors import refused
from tests.support.explanations import diagnostics, events_of, why
from tests.support.waiting import wait_for


def test_a_printed_nan_loss_is_an_event_that_why_shows(client, service):
    lines = "echo mlrun-metric step=1 loss=0.5; echo mlrun-metric step=2 loss=nan; exit 1"
    run = client.wait(client.create(command=["sh", "-c", lines]))

    [event] = client.monitored_events(run)

    assert (event.type, event.series, event.start_step) == (MonitoredEvent.NAN_LOSS, "loss", 2)
    assert event.HasField("end_time")
    assert event.analyzer_insight_found
    [report] = event.analyzer_reports
    assert report.detection_state == pb.AnalyzerReport.DETECTED
    text = why(service, run).text
    assert "loss became NaN at step 2" in text
    assert report.recommended_actions[0].description in text
    request = pb.GetMonitoredEventRequest(name=event.name)
    assert diagnostics(service).GetMonitoredEvent(request) == event


def test_events_are_paged_filtered_and_removed_with_their_run(client, service, pytestconfig):
    run = client.create()
    for _ in range(3):
        client.metrics.write(run, {"loss": [math.nan] + [0.5] * 30})
    stub = diagnostics(service)

    request, steps = pb.ListMonitoredEventsRequest(parent=run.name, page_size=2), []
    first = stub.ListMonitoredEvents(request)
    request.page_token = first.next_page_token
    for page in (first, last := stub.ListMonitoredEvents(request)):
        steps += [event.start_step for event in page.monitored_events]

    assert (steps, last.next_page_token) == ([62, 31, 0], "")
    assert events_of(service, run, order_by="start_time")[0].start_step == 0
    assert len(events_of(service, run, filter='type="NAN_LOSS"')) == 3
    assert events_of(service, run, filter="type = STALL") == []
    for field, value in {"filter": "type = NAN", "order_by": "name", "page_token": "x"}.items():
        with refused("INVALID_ARGUMENT", field=field):
            events_of(service, run, **{field: value})
    with refused("NOT_FOUND"):
        stub.GetMonitoredEvent(pb.GetMonitoredEventRequest(name=f"{run.name}/monitoredEvents/x"))

    def stored():
        with contextlib.closing(sqlite3.connect(service.data_dir / "output.db")) as database:
            query = "SELECT count(*) FROM monitored_events WHERE run = ?"
            return database.execute(query, [run.uid]).fetchone()[0]

    if pytestconfig.getoption("--engine") == "sqlite":
        assert stored() == 3
        client.expunge(client.cancel(run))
        assert stored() == 0


async def test_the_store_replaces_an_event_and_forgets_one_run(open_database):
    store = MonitoredEventStore(await open_database("output"))
    for uid, step in (("a", 1), ("a", 2), ("b", 3)):
        await store.put(
            uid, [Episode(MonitoredEvent(name="stall-1", start_step=step), {"n": step})]
        )

    await store.forget("b")

    assert await store.read("a") == [(MonitoredEvent(name="stall-1", start_step=2), {"n": 2})]
    assert await store.read("b") == []


def test_each_episode_is_raised_once_across_a_crash_and_still_ends(start_service, tmp_path):
    service = start_service()
    client = Client(service.address, token=service.token, project="default")
    gate = tmp_path / "gate"
    script = (
        f"echo ready; until [ -e {gate} ]; do sleep 0.1; done; while echo on; do sleep 0.1; done"
    )
    quiet = service.create(spec={"command": ["sh", "-c", script], "stall_timeout": {"seconds": 3}})
    slow, diverged = client.create(), client.create()
    client.metrics.write(slow, {"step_time": np.repeat([1.0, 3.0], 100)})
    client.metrics.write(diverged, {"loss": [1, math.nan]})
    service.wait_until(quiet, lambda now: now.status.reason == "STALLED")
    before = [events_of(service, run) for run in (quiet, slow, diverged)]
    assert [len(each) for each in before] == [1, 1, 1]
    assert why(service, quiet).last_output.startswith("ready")

    service.kill()
    service.start()
    # The new service counts the silence afresh. On a slow machine the stall timeout may come first.
    service.wait_until(quiet, lambda now: not now.status.reason or now.error_details)
    service.wait_until(quiet, lambda now: now.status.reason == "STALLED")
    gate.touch()
    client.metrics.write(slow, {"step_time": np.repeat([3.0, 1.0], 100)})
    client.metrics.write(diverged, {"loss": [math.nan] * 5 + [1] * 50})

    for run, [began] in zip((quiet, slow, diverged), before, strict=True):
        wait_for(lambda run=run: events_of(service, run)[-1].HasField("end_time"), "its end")
        [event] = events_of(service, run)
        assert (event.name, event.start_time) == (began.name, began.start_time)
    assert "3.0 times the earlier 1 s" in why(service, slow).text
    client.close()


@pytest.mark.parametrize("tail", ["", "; trap 'echo bye; exit' TERM"], ids=["mute", "last-word"])
def test_a_stall_that_ends_its_attempt_is_one_event_that_ends_with_it(client, tail):
    command = ["sh", "-c", f"true{tail}; sleep 600 & wait"]
    run = client.wait(client.create(command=command, stall_timeout="0.6s"))

    [event] = client.monitored_events(run)

    assert (event.type, event.attempt) == (MonitoredEvent.STALL, 1)
    assert event.end_time == run.status.attempts[0].end_time
