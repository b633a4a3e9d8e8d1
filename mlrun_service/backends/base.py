"""What the reconciler needs from a backend."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from mlrun_api.v1.runs_pb2 import WorkloadDetails
from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs.names import RunName
from mlrun_service.runs.observation import Observation
from mlrun_service.runs.replicas import ReplicaPlan, plan_replicas
from mlrun_service.runs.wiring import Address, Environment, replica_environments


class BackendUnavailable(Exception):
    """Try again later. It says nothing about the run; its text is shown in the run's status."""


class NoTrace(BackendUnavailable):
    """The backend cannot look for the attempt now, and has no record of having begun it."""


class LaunchRejected(Exception):
    """This attempt can never start here. Its text becomes the run's error."""


class NoRoom(Exception):
    """Nothing was started, because other attempts hold what this one needs.

    The reconciler queues the run, and launches again when an attempt here has ended.
    """


class OutputsLost(Exception):
    """The output directory cannot be read, now or later. Its text goes in the run's status."""


class AttemptKey(NamedTuple):
    uid: str  # the run's: 32 hex digits
    number: int


@dataclass(frozen=True)
class AttemptPlan:
    """One attempt, as it was stored before its launch. It is the same after a restart."""

    key: AttemptKey
    run: RunName
    spec: RunSpec  # valid, with roles filled in; secret values are blank
    user_configs: Mapping[str, str]
    snapshot: str = ""  # the id of its code, for `BackendHost.snapshot_file`
    site: str = ""  # the `Placement.site` of the run's launches so far

    @cached_property
    def replicas(self) -> list[ReplicaPlan]:
        return plan_replicas(self.spec, self.user_configs)

    def environments(self, addresses: Mapping[str, Address]) -> dict[str, Environment]:
        return replica_environments(
            self.run,
            self.key.number,
            self.spec.framework,
            self.user_configs,
            self.replicas,
            addresses,
        )


@dataclass(frozen=True)
class LaunchInputs:
    """What only the launch needs. The secrets and the environment never rest on our disk."""

    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    caller_environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Seconds that the replicas may run. The backend enforces it even while the service is away.
    time_limit: float | None = None


@dataclass(frozen=True)
class Placement:
    site: str
    workload: WorkloadDetails | None = None


class LogRead(NamedTuple):
    """A stretch of one replica's output. It may begin and end anywhere within a line.

    It holds at most about 256 KiB, all printed within 100 ms of `time_ns`. Make it as long as
    that allows, since each one costs a commit.
    """

    data: bytes
    time_ns: int
    position: str  # resumes `read_logs` just after this stretch
    gap: str = ""  # output was lost before `data`: how much, if known, and why


@dataclass(frozen=True)
class BackendHost:
    """What the service gives a backend."""

    # Tells this service's workloads from another installation's: 16 hex digits.
    installation: str
    # A directory of the backend's own, which lasts.
    directory: Path
    # Call it with a run's uid whenever `observe` may answer differently. Nothing polls.
    changed: Callable[[str], None]
    # A snapshot as a .tar.gz on this machine, with only safe, relative members.
    snapshot_file: Callable[[str], Awaitable[Path]]
    # Raises BackendUnavailable once another replica may lead. A lease cannot fence a cluster, so
    # call it just before each request that changes one.
    check_leading: Callable[[], None] = lambda: None


class Admission(Protocol):
    """A backend's rules about specs. Handlers call these, so they must not wait on anything."""

    def check(self, run: RunName, spec: RunSpec) -> list[str]:
        """Return warnings, or raise InvalidArgument, FailedPrecondition or PermissionDenied."""

    def preview(self, plan: AttemptPlan) -> str:
        """What a launch would start, as YAML, without secret values."""


class Backend(Protocol):
    """Runs attempts. Any call may be repeated, even after a restart.

    Any call may raise BackendUnavailable. Calls about one run never overlap, but for `read_logs`.
    """

    @property
    def admission(self) -> Admission: ...

    async def open(self) -> None:
        """Take up what an earlier service left. It does not wait for, or fail on, a cluster."""

    async def close(self) -> None:
        """Stop watching. The attempts run on."""

    async def launch(self, plan: AttemptPlan, inputs: LaunchInputs) -> Placement:
        """Start all replicas, or adopt the ones that this key already has.

        From its return until `release`, `observe` is absent only if the attempt really is gone.
        Raises LaunchRejected or NoRoom.
        """

    async def observe(self, plan: AttemptPlan) -> Observation:
        """Report each replica's state, changing nothing. It must be cheap."""

    async def stop(self, plan: AttemptPlan) -> None:
        """Begin stopping all replicas: SIGTERM, the spec's grace, then SIGKILL.

        Their last output must still reach `read_logs`. `observe` shows when they have ended.
        """

    def read_logs(
        self, plan: AttemptPlan, replica: str, position: str
    ) -> AsyncGenerator[LogRead, None]:
        """Follow one replica's output after `position` ("" is the start).

        It waits for a replica that has not started, and ends only when the replica has ENDED
        (or the attempt is absent) and everything that can be read has been yielded.
        """

    async def fetch_outputs(self, plan: AttemptPlan, scratch: Path) -> Path:
        """Return a directory on this machine with an ended attempt's `spec.output_dir`.

        It may be `scratch`, which starts empty and is removed afterwards. Raises OutputsLost.
        """

    async def release(self, key: AttemptKey) -> None:
        """Kill and delete all that the attempt has, logs included. `observe` is then absent."""

    async def forget(self, uid: str) -> None:
        """Delete what an expunged run kept across attempts, such as checkpoints."""

    async def list_attempts(self) -> set[AttemptKey]:
        """List what this installation holds here, so that orphans can be found."""
