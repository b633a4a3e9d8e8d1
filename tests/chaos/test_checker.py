"""The checker passes a sound history, and names the promise that each flaw in it breaks."""

import pytest

from mlrun_api.v1.logs_pb2 import StreamLogsResponse as Output
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_api.v1.status_pb2 import Attempt
from tests.chaos.checker import breaches
from tests.chaos.history import Fate, History, Life, Note, Training, Write
from tests.support.service import PARENT, Run


def sound_history():
    counter = [Run(name="c", uid="c", etag=f"c{n}", labels={"count": str(n)}) for n in range(2)]
    managed = Run(name="m", uid="m", etag="m0", spec={}, run_phase=Run.COMPLETED)
    managed.labels["key"] = "life"
    managed.status.attempts.add(number=1, outcome=Attempt.SUCCEEDED)
    tracked = Run(name=f"{PARENT}/machineLearningRuns/t", etag="t0", run_phase=Run.COMPLETED)
    events = [
        Event(type=Event.CREATED, machine_learning_run=run, cursor=run.etag)
        for run in (counter[0], managed, tracked, counter[1])
    ]
    events[-1].type = Event.UPDATED
    lines = [f"1 worker-0 line {n} mlrun-metric step={n} x={1_000_000 + n}\n" for n in (1, 2, 3)]
    log = [Output(attempt=1, replica="worker-0", text=line) for line in lines]
    notes = [("start", 0), ("printed", 1), ("printed", 2), ("printed", 3), ("exit", 0)]
    life = Life(
        "life",
        Fate(lines=3),
        managed,
        followed=log,
        archive=log,
        points={(1, 0): [(n, 1_000_000 + n) for n in (1, 2, 3)]},
        evidence=[Note(1, "worker-0", *each) for each in notes],
    )
    return History(
        lives=[life],
        trainings=[Training("t", 1, exit_code=0, lines=["step 0"], values=[0])],
        writes=[Write("c0", 1, "OK"), Write("c0", 1, "ABORTED")],
        acknowledged=[*counter, managed],
        appended=1,
        watches=[list(events)],
        runs={run.name: run for run in (counter[1], managed, tracked)},
        replay=events,
        counter=counter[0],
        counter_lines=["1"],
        counter_values=[1],
    )


def test_a_sound_history_breaks_nothing():
    assert not any(breaches(sound_history()).values())


GAP = Output(attempt=1, replica="worker-0", gap="Lost.")
FLAWS = {
    "durable": [
        lambda history, life: history.acknowledged.append(Run(name="gone", uid="g")),
        lambda history, life: history.acknowledged.append(Run(name="c", uid="c", etag="c2")),
        lambda history, life: history.counter_lines.clear(),
        lambda history, life: history.counter_values.append(1),
    ],
    "no-lost-update": [
        lambda history, life: history.writes.append(Write("c0", 1, "OK")),
        lambda history, life: history.writes.pop(0),
        lambda history, life: history.writes.append(Write("c1", 2, "OK")),
    ],
    "launch-once": [
        lambda history, life: life.evidence.insert(0, life.evidence[0]),
        lambda history, life: life.evidence.append(Note(2, "worker-0", "start", 0)),
        lambda history, life: history.runs["c"].labels.update(key="life"),
    ],
    "no-orphans": [lambda history, life: life.leftovers.append("jobs/one")],
    "true-state": [
        lambda history, life: life.evidence.pop(),
        lambda history, life: setattr(life.created, "run_phase", Run.FAILED),
    ],
    "whole-logs": [
        lambda history, life: life.archive.pop(),
        lambda history, life: life.archive.pop(1),
        lambda history, life: life.archive.append(life.archive[-1]),
        lambda history, life: life.archive.append(GAP),
        lambda history, life: setattr(life, "followed", life.archive[:-1]),
        lambda history, life: life.points[1, 0].pop(),
    ],
    "ordered-watch": [
        lambda history, life: history.watches[0].pop(1),
        lambda history, life: history.watches[0].reverse(),
        lambda history, life: history.runs.update(new=Run(name="new", etag="n0")),
    ],
    "harmless-tracking": [
        lambda history, life: history.trainings[0].values.append(0),
        lambda history, life: history.trainings[0].lines.clear(),
        lambda history, life: setattr(history.trainings[0], "stalled", True),
        lambda history, life: setattr(history.trainings[0], "exit_code", 1),
    ],
}


@pytest.mark.parametrize(
    ("promise", "spoil"), [(promise, each) for promise, flaws in FLAWS.items() for each in flaws]
)
def test_a_flaw_breaks_its_promise_and_no_other(promise, spoil):
    history = sound_history()
    spoil(history, history.lives[0])
    assert [name for name, found in breaches(history).items() if found] == [promise]
