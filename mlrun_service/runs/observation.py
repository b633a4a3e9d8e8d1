"""The facts that a backend reports about an attempt."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlrun_api.v1.status_pb2 import Replica


@dataclass(frozen=True)
class Waiting:
    """Why some replica has not started. It becomes the run's `status.reason` and `message`."""

    reason: str
    message: str


@dataclass(frozen=True)
class Observation:
    """One look at an attempt. `Observation()` means that the backend holds nothing of it.

    `replicas` has every replica of the spec, by rank:
    - PENDING waits for room (a node, quota, a queue), and STARTING for anything else.
    - EVICTED and DELETED are reported as soon as they are known, even while it still RUNS.
    - A replica that ends after `stop` reached it is STOPPED, whatever its exit code.
    - ENDED means that none of its processes remain, and that none will start.
    """

    replicas: Sequence[Replica] = ()
    waiting: Waiting | None = None

    @property
    def absent(self) -> bool:
        return not self.replicas

    @property
    def all_ended(self) -> bool:
        return all(replica.state == Replica.ENDED for replica in self.replicas)

    @property
    def all_placed(self) -> bool:
        return not self.absent and all(each.state != Replica.PENDING for each in self.replicas)

    @property
    def partly_placed(self) -> bool:
        states = {replica.state for replica in self.replicas}
        return Replica.PENDING in states and bool(states & {Replica.STARTING, Replica.RUNNING})

    @property
    def all_started(self) -> bool:
        return not self.absent and all(each.HasField("start_time") for each in self.replicas)
