"""Drives decide() and the record's edits against a model gang, in random orders."""

import contextlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_service.runs import decide, progress, transitions
from mlrun_service.runs.attempts import RETRIED, count_outcomes, current_attempt
from mlrun_service.runs.errors import FailedPrecondition
from mlrun_service.runs.observation import Observation
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.verdicts import judge

TWO_WORKERS = {"command": ["x"], "roles": {"worker": {"replicas": 2}}}


def ended(name, at, cause=Replica.EXITED, code=1):
    return Replica(
        name=name, state=Replica.ENDED, cause=cause, exit_code=code, end_time={"seconds": at}
    )


def running(name):
    return Replica(name=name, state=Replica.RUNNING)


class Life(RuleBasedStateMachine):
    @initialize(retries=st.integers(0, 2))
    def create(self, retries):
        spec = TWO_WORKERS | {"retries": retries}
        self.run = Run(spec=spec, run_phase=Run.ACCEPTED, status={"attempts": [{"number": 1}]})
        self.now = 1000
        self.gang = []
        self.gang_number = None
        self.launched = []
        self.stopping = False
        self.cancelled = False

    def live_replicas(self):
        return [each for each in self.gang if each.state != Replica.ENDED]

    @rule(steps=st.integers(1, 4), crash=st.booleans())
    def reconcile(self, steps, crash):
        for _ in range(steps):
            self.step(crash)

    def step(self, crash=False):
        """With `crash`, the service dies between a launch and its record."""
        if is_finished(self.run):
            return
        self.now += 30
        seen = Observation([Replica.FromString(each.SerializeToString()) for each in self.gang])
        progress.reflect(self.run, seen, self.now)
        match decide.decide(self.run, seen, decide.Circumstances(self.now)):
            case decide.Record(verdict):
                progress.record_outcome(self.run, verdict)
            case decide.Prepare():
                progress.prepare(self.run, "", "")
            case decide.Launch():
                self.launch()
                if not crash:
                    progress.mark_launched(self.run, "here", None, self.now)
            case decide.Stop():
                self.stopping = True
            case decide.Close():
                progress.close(self.run, "", self.now)
            case decide.Release():
                assert not self.live_replicas()
                self.gang, self.stopping = [], False
            case decide.Advance():
                progress.advance(self.run, self.now)

    def launch(self):
        """Promise launch-once."""
        number = current_attempt(self.run).number
        if self.gang:
            assert self.gang_number == number
            return
        assert number not in self.launched
        assert not self.cancelled
        self.launched.append(number)
        self.gang_number = number
        self.gang = [running("worker-0"), running("worker-1")]
        for replica in self.gang:
            replica.start_time.seconds = self.now

    @precondition(live_replicas)
    @rule(
        how=st.sampled_from([Replica.EXITED, Replica.EXITED, Replica.EVICTED, Replica.LOST]),
        code=st.sampled_from([0, 0, 0, 1]),
    )
    def a_replica_ends(self, how, code):
        self.now += 5
        replica = self.live_replicas()[0]
        replica.MergeFrom(ended("", self.now, Replica.STOPPED if self.stopping else how, code))

    @rule(verb=st.sampled_from(["suspend", "resume", "resume", "change", "change", "cancel"]))
    def a_caller_steps_in(self, verb):
        with contextlib.suppress(FailedPrecondition):
            if verb == "change":
                transitions.check_spec_may_change(self.run)
                transitions.supersede(self.run)
            else:
                getattr(transitions, verb)(self.run)
                self.cancelled |= verb == "cancel"

    @invariant()
    def the_record_is_true(self):
        """Promises true-state and no-orphans."""
        attempts = self.run.status.attempts
        assert [each.number for each in attempts] == list(range(1, len(attempts) + 1))
        assert count_outcomes(self.run, *RETRIED) <= self.run.spec.retries + 1
        if is_finished(self.run):
            assert not self.gang
        if self.run.run_phase == Run.COMPLETED:
            endings = [(each.cause, each.exit_code) for each in attempts[-1].replicas]
            assert endings == [(Replica.EXITED, 0)] * 2
        if self.run.run_phase == Run.FAILED:
            assert count_outcomes(self.run, *RETRIED) == self.run.spec.retries + 1
            assert self.run.error_details
        if self.run.run_phase == Run.CANCELLED:
            assert self.cancelled

    def teardown(self):
        """From anywhere, a cancel ends the run."""
        if not hasattr(self, "run"):
            return
        self.a_caller_steps_in("cancel")
        for _ in range(10):
            self.step()
            while self.stopping and self.live_replicas():
                self.a_replica_ends(Replica.STOPPED, 143)
        assert is_finished(self.run)
        self.the_record_is_true()


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=120, stateful_step_count=30)


@pytest.mark.parametrize(
    ("replicas", "outcome", "blamed"),
    [
        ([ended("worker-0", 9, code=0), running("worker-1")], None, None),
        ([ended("worker-0", 20), ended("worker-1", 10)], Attempt.FAILED, "worker-1"),
        (
            [ended("worker-0", 10), ended("worker-1", 11, Replica.OUT_OF_MEMORY)],
            Attempt.FAILED,
            "worker-1",
        ),
        (
            [ended("worker-0", 10), ended("worker-1", 60, Replica.EVICTED)],
            Attempt.FAILED,
            "worker-0",
        ),
        (
            [ended("worker-0", 9, code=0), ended("worker-1", 9, Replica.EVICTED, 0)],
            Attempt.PREEMPTED,
            "worker-1",
        ),
        ([ended("worker-0", 9, code=0), ended("worker-1", 9, Replica.STOPPED, 0)], None, None),
    ],
)
def test_the_first_replica_to_fail_is_blamed(replicas, outcome, blamed):
    verdict = judge(RunSpec(**TWO_WORKERS), replicas)

    assert (verdict and (verdict.outcome, verdict.blamed_replica)) == (
        outcome and (outcome, blamed)
    )


@pytest.mark.parametrize(
    ("framework", "leader", "completes"),
    [("TENSORFLOW", "chief", True), ("PYTORCH", "master", False), ("XGBOOST", "master", False)],
)
def test_only_tensorflow_ends_on_its_leader_alone(framework, leader, completes):
    spec = RunSpec(framework=framework, roles={leader: {"replicas": 1}, "worker": {"replicas": 1}})

    verdict = judge(spec, [ended(f"{leader}-0", 9, code=0), running("worker-0")])

    assert bool(verdict and verdict.outcome == Attempt.SUCCEEDED) == completes
