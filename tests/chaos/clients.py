"""The clients that use the service while it is abused, and write down what they see."""

import itertools
import subprocess
import sys
import threading
import time
from pathlib import Path

import grpc

from mlrun_api.v1 import logs_pb2, metrics_pb2, runs_pb2
from tests.chaos.calls import PATIENCE_SECONDS, Calls, Code
from tests.chaos.history import Fate, Life, Training, Write
from tests.support.service import FINAL_PHASES, PARENT, Run, clean_environment

_PROGRAM = Path(__file__).with_name("program.sh").read_text()
_TRAINER = Path(__file__).with_name("trainer.py")
# Lines enough to run until it is stopped.
ENDLESS = 2000
FATES = (
    Fate(),
    Fate(replicas=2, retries=1),
    Fate(failures=1),
    Fate(replicas=2, failures=1, retries=2, lines=8),
    Fate(failures=9, retries=1, lines=8),
    Fate(replicas=2, lines=ENDLESS, retries=1, verbs=("Cancel",)),
    Fate(lines=ENDLESS, verbs=("Delete",)),
    Fate(lines=24, retries=1, verbs=("Suspend", "Resume")),
    Fate(lines=ENDLESS, verbs=("Suspend", "Resume", "Cancel")),
)


class Clients:
    def __init__(self, system, history):
        self.calls = Calls(system, history)
        self.stopping = threading.Event()
        self.first_cursor = self.calls.insist(
            "ListMachineLearningRuns", runs_pb2.ListMachineLearningRunsRequest()
        ).watch_cursor
        self._system = system
        self._history = history
        self._keys = itertools.count(1)
        self._trainer = None
        self.counter = history.counter = self.create("counter", Run(labels={"count": "0"}))

    def create(self, key, run):
        """The service picks the id, so only the request id keeps a retry from making two."""
        run.labels["key"] = key
        request = runs_pb2.CreateMachineLearningRunRequest(machine_learning_run=run, request_id=key)
        created = self.calls.insist("CreateMachineLearningRun", request)
        self._history.acknowledged.append(created)
        return created

    def race_to_count(self):
        """Two writers at once add one to a label, holding the same etag."""
        while not self.stopping.wait(0.3):
            run = self.calls.about("Get", self.counter)
            count = int(run.labels["count"]) + 1
            sent = [
                self.calls.send(
                    "UpdateMachineLearningRun",
                    runs_pb2.UpdateMachineLearningRunRequest(
                        machine_learning_run=Run(
                            name=run.name, etag=run.etag, labels={"count": str(count), "by": by}
                        ),
                        update_mask={"paths": ["labels.count", "labels.by"]},
                    ),
                )
                for by in "ab"
            ]
            for call in sent:
                self._history.writes.append(Write(run.etag, count, call.code().name))
                if call.code() == Code.OK:
                    self._history.acknowledged.append(call.result())

    def append(self):
        """Numbered lines and points, each sent until it is acknowledged."""
        while not self.stopping.wait(0.4):
            number = self._history.appended + 1
            once = {"run": self.counter.name, "writer": "chaos", "sequence": number}
            self.calls.insist("AppendLogs", logs_pb2.AppendLogsRequest(text=f"{number}\n", **once))
            series = [metrics_pb2.Points(name="x", values=[number])]
            self.calls.insist(
                "WriteMetrics", metrics_pb2.WriteMetricsRequest(series=series, **once)
            )
            self._history.appended = number

    def watch(self, seen):
        """Until the run that marks the end of the history is created."""
        request = runs_pb2.WatchMachineLearningRunsRequest(parent=PARENT, cursor=self.first_cursor)
        for event in self.calls.follow("WatchMachineLearningRuns", request):
            if event.type != event.BOOKMARK:
                seen.append(event)
                if event.machine_learning_run.labels.get("key") == "end":
                    return

    def own_runs(self, chance):
        while not self.stopping.is_set():
            self.live(chance.choice(FATES), pause=lambda: chance.choice([None, 0.0, 0.05, 1.0]))

    def live(self, fate, pause=lambda: None):
        """Create a managed run, follow its log to the end, and steer it as its fate says.

        A verb comes after `pause()` seconds, or with None when a new attempt has printed.
        """
        life = Life(f"life{next(self._keys)}", fate)
        self._history.lives.append(life)
        script = {"KEY": life.key, "LAST_LINE": str(fate.lines), "FAILURES": str(fate.failures)}
        run = Run(
            spec={
                "command": ["sh", "-c", _PROGRAM],
                "env": script,
                "roles": {"worker": {"replicas": fate.replicas}},
                # So that no run waits for another.
                "resources": {"cpu": "10m"},
                "retries": fate.retries,
                "stop_grace": {"seconds": 1},
            }
        )
        self._system.place.complete(run)
        life.created = self.create(life.key, run)
        follower = threading.Thread(target=self._follow, args=[life], daemon=True)
        follower.start()
        printed = 0
        for verb in fate.verbs:
            if (seconds := pause()) is not None:
                time.sleep(seconds)
            elif verb != "Resume":
                while follower.is_alive() and _latest_attempt(life) <= printed:
                    time.sleep(0.05)
            printed = max(printed, _latest_attempt(life))
            self._steer(life, verb)
        follower.join()
        life.is_over = True

    def _follow(self, life):
        deadline = time.monotonic() + PATIENCE_SECONDS
        request = logs_pb2.StreamLogsRequest(run=life.created.name, follow=True)
        for message in self.calls.follow(
            "StreamLogs", request, lambda: time.monotonic() > deadline
        ):
            life.followed.append(message)

    def _steer(self, life, verb):
        life.asked.append(verb)
        fields = {"force": True, "allow_missing": True} if verb == "Delete" else {}
        try:
            self._history.acknowledged.append(self.calls.about(verb, life.created, **fields))
        except grpc.RpcError as error:
            # It had ended, or an earlier try had gone through.
            if error.code() != Code.FAILED_PRECONDITION:
                raise

    def train(self, steps):
        """One tracked training script after another."""
        while not self.stopping.is_set():
            training = Training(f"training{next(self._keys)}", steps)
            self._history.trainings.append(training)
            output = self._system.directory / f"{training.name}.log"
            environment = clean_environment() | {
                "MLRUN_ADDRESS": self._system.nodes[0].address,
                "MLRUN_TOKEN": self._system.token,
                "MLRUN_HOME": str(self._system.client_home),
            }
            with output.open("wb") as file:
                self._trainer = training, output
                command = [sys.executable, _TRAINER, training.name, str(steps)]
                done = subprocess.run(command, env=environment, stdout=file, stderr=file)
            training.exit_code = done.returncode

    def see_training_go_on(self):
        """Call it while the service is away. It notes a script that stops making steps."""
        if not self._trainer:
            return
        training, output = self._trainer
        before = output.read_text().count("step ")
        deadline = time.monotonic() + 60
        while (text := output.read_text()).count("step ") < before + 3 and "trained" not in text:
            if training.exit_code is not None or time.monotonic() > deadline:
                training.stalled = training.exit_code is None
                return
            time.sleep(0.05)

    def has_finished(self, name):
        try:
            return self.calls.about("Get", Run(name=name)).run_phase in FINAL_PHASES
        except grpc.RpcError:
            return False


def _latest_attempt(life):
    return max((each.attempt for each in list(life.followed) if each.text), default=0)
