"""Two ways to abuse the service, and the gathering of what it holds afterwards."""

import contextlib
import itertools
import random
import threading
import time
from concurrent.futures import Future

from mlrun_api.v1 import logs_pb2, metrics_pb2, runs_pb2
from tests.chaos.clients import ENDLESS, Clients
from tests.chaos.faults import Faults
from tests.chaos.history import Fate, Note
from tests.support.service import PARENT, Run
from tests.support.waiting import wait_for

_OWNERS = 2
_WATCHERS = 2
_STEPS_PER_TRAINING = 200
# Between them, these take every step that a run can.
_LIVES_TO_CRASH = (
    Fate(lines=2, failures=1, retries=1),
    Fate(lines=ENDLESS, verbs=("Suspend", "Resume", "Cancel")),
)


def _in_background(work, *arguments):
    """A daemon thread, so that a client of a dead service cannot keep us from exiting."""
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def random_faults(system, history, count, seed, kinds):
    with _recording(system, history) as clients:
        working = [
            _in_background(clients.race_to_count),
            _in_background(clients.append),
            _in_background(clients.train, _STEPS_PER_TRAINING if count > 20 else 60),
            *(
                _in_background(clients.own_runs, random.Random(f"{seed} owner {number}"))
                for number in range(_OWNERS)
            ),
        ]
        wait_for(lambda: any(each.text for life in history.lives for each in life.followed[:]))
        faults = Faults(system, clients, history, random.Random(seed), kinds)
        while history.faults.total() < count and not any(each.done() for each in working):
            faults.inject_next()
        clients.stopping.set()
        for each in working:
            each.result()


def crash_points(system, history, stride, seed):
    """Crash at the Nth point of a run's life, for each `stride`th N until a life has no more."""
    with _recording(system, history) as clients:
        for fate in _LIVES_TO_CRASH:
            for countdown in itertools.count(1 + seed % stride, stride):
                node = system.leader()
                node.trap.set(countdown, "^(?!.*list_attempts)")
                living = _in_background(clients.live, fate)
                while not (living.done() or node.trap.sprung_at):
                    time.sleep(0.02)
                node.trap.countdown = 0
                if point := node.trap.sprung_at.decode():
                    history.faults["crash-at-point"] += 1
                    history.crash_points[point] += 1
                    node.stop()
                    node.start()
                living.result()
                if not point:
                    break


@contextlib.contextmanager
def _recording(system, history):
    clients = Clients(system, history)
    history.watches = [[] for _ in range(_WATCHERS)]
    watching = [_in_background(clients.watch, seen) for seen in history.watches]
    yield clients
    for node in system.nodes:
        node.wait_until_it_answers()
    names = [f"{PARENT}/machineLearningRuns/{each.name}" for each in history.trainings]
    # What is still amiss after these waits is for the checker to name.
    with contextlib.suppress(AssertionError):
        wait_for(lambda: all(map(clients.has_finished, names)))
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not system.place.remains(), timeout=90)
    clients.create("end", Run())
    for each in watching:
        each.result()
    clients.watch(history.replay)
    _gather(system, clients.calls, history, names)


def _gather(system, calls, history, training_names):
    request = runs_pb2.ListMachineLearningRunsRequest(parent=PARENT, show_deleted=True)
    while True:
        page = calls.insist("ListMachineLearningRuns", request)
        history.runs |= {run.name: run for run in page.machine_learning_runs}
        request.page_token = page.next_page_token
        if not page.next_page_token:
            break

    def log(name):
        known = name in history.runs
        return calls.read("StreamLogs", logs_pb2.StreamLogsRequest(run=name)) if known else []

    def lines(name):
        return "".join(each.text for each in log(name) if not each.partial).splitlines()

    def series(name, attempt=0):
        selector = {"names": ["x"], "all_ranks": True}
        request = metrics_pb2.ReadMetricsRequest(runs=[name], selector=selector, attempt=attempt)
        replies = calls.read("ReadMetrics", request) if name in history.runs else []
        return [each for reply in replies for each in reply.series]

    def values(name):
        return [value for each in series(name) for value in each.values]

    history.counter_lines = lines(history.counter.name)
    history.counter_values = values(history.counter.name)
    for training, name in zip(history.trainings, training_names, strict=True):
        training.lines, training.values = lines(name), values(name)
    remains = system.place.remains()
    lives = {life.key: life for life in history.lives}
    for line in system.place.evidence().splitlines():
        key, attempt, replica, what, number = line.split()
        lives[key].evidence.append(Note(int(attempt), replica, what, int(number)))
    for life in history.lives:
        name = life.created.name
        life.archive = log(name)
        life.leftovers = [what for owner, what in remains if owner in (name, life.created.uid)]
        for attempt in history.runs.get(name, Run()).status.attempts:
            for each in series(name, attempt.number):
                points = life.points.setdefault((attempt.number, each.rank), [])
                points += zip(each.steps, each.values, strict=True)
