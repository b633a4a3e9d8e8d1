"""Whether an attempt's replicas have settled its outcome, and which of them is to blame."""

from collections.abc import Sequence
from typing import NamedTuple

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_service.runs.attempts import seconds
from mlrun_service.runs.replicas import awaited_replicas

# Peers can notice a death before the backend does, and a cluster's times are whole seconds.
_NEAR_TIE_SECONDS = 2.0
_NEVER_CAUSED_BY_PEERS = (
    Replica.OUT_OF_MEMORY,
    Replica.EVICTED,
    Replica.DELETED,
    Replica.NOT_STARTED,
    Replica.TIMED_OUT,
)
_OUTCOMES = {
    Replica.EVICTED: Attempt.PREEMPTED,
    Replica.LOST: Attempt.LOST,
    Replica.NOT_STARTED: Attempt.START_FAILED,
    Replica.TIMED_OUT: Attempt.TIMED_OUT,
}
_WHAT_HAPPENED = {
    Replica.SIGNALED: "was killed by a signal",
    Replica.OUT_OF_MEMORY: "ran out of memory",
    Replica.EVICTED: "was evicted",
    Replica.DELETED: "was deleted from outside",
    Replica.LOST: "was lost",
    Replica.NOT_STARTED: "could not start",
    Replica.TIMED_OUT: "reached the run's timeout",
}


class Verdict(NamedTuple):
    outcome: Attempt.Outcome.ValueType
    message: str
    blamed_replica: str = ""


def judge(spec: RunSpec, replicas: Sequence[Replica]) -> Verdict | None:
    by_name = {replica.name: replica for replica in replicas}
    awaited = [by_name.get(name, Replica()) for name in awaited_replicas(spec)]
    failed = [replica for replica in replicas if _has_failed(replica)]
    if all(map(_has_succeeded, awaited)):
        # What the others died of once the work was done, perhaps unwatched, does not matter.
        done = max(seconds(replica.end_time) for replica in awaited)
        failed = [each for each in failed if 0 < seconds(each.end_time) < done - _NEAR_TIE_SECONDS]
        if not failed:
            return Verdict(Attempt.SUCCEEDED, "It completed.")
    if not failed:
        return None
    first = _first_to_fail(failed)
    return Verdict(_OUTCOMES.get(first.cause, Attempt.FAILED), _describe(first), first.name)


def _has_succeeded(replica: Replica) -> bool:
    exited = replica.state == Replica.ENDED and replica.cause == Replica.EXITED
    return exited and replica.HasField("exit_code") and replica.exit_code == 0


def _has_failed(replica: Replica) -> bool:
    if replica.cause == Replica.EXITED:
        return replica.state == Replica.ENDED and not _has_succeeded(replica)
    return replica.cause not in (Replica.CAUSE_UNSPECIFIED, Replica.STOPPED)


def _first_to_fail(failed: list[Replica]) -> Replica:
    def order(replica: Replica) -> tuple[float, bool]:
        if replica.cause in _NEVER_CAUSED_BY_PEERS:
            # With no end time it is still being evicted or deleted, which came first.
            return seconds(replica.end_time) - _NEAR_TIE_SECONDS, False
        return seconds(replica.end_time) or float("inf"), replica.cause == Replica.EXITED

    return min(failed, key=order)


def _describe(replica: Replica) -> str:
    what = _WHAT_HAPPENED.get(replica.cause, f"exited with code {replica.exit_code}")
    if replica.message.startswith("It was ") and replica.cause == Replica.SIGNALED:
        return replica.name + replica.message.removeprefix("It")
    return f"{replica.name} {what}. {replica.message}".rstrip()
