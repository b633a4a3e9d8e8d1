"""Who goes first when runs compete. Derived from the stored runs, so it survives restarts."""

import bisect
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.runs.attempts import (
    current_attempt,
    is_closed,
    is_launched,
    is_prepared,
    seconds,
)
from mlrun_service.runs.observation import Observation, Waiting
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.replicas import role_resources

# A run's age, uid and id. Groups keep their members oldest first.
_Member = tuple[float, str, str]
_Group = tuple[str, Hashable]

_NEEDS_ROOM = "needs room"  # waits to launch on the local backend
_HOLDS_ROOM = "holds room"
_NEEDS_SLOT = "needs slot"  # waits for its run_set's parallelism
_HOLDS_SLOT = "holds slot"
_PARTLY_PLACED = "partly placed"
_REQUEUED = "requeued"

_LOCAL = ""


class Queues:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._members: defaultdict[_Group, list[_Member]] = defaultdict(list)
        self._groups: dict[str, set[_Group]] = {}

    def track(self, run: Run) -> None:
        """Take note of a managed run's latest state, and wake the runs that this lets on."""
        member = _member(run)
        before = self._groups.pop(run.uid, set())
        after = set() if is_finished(run) else set(_groups_of(run))
        if after:
            self._groups[run.uid] = after
        for group in after - before:
            bisect.insort(self._members[group], member)
        for group in before - after:
            members = self._members[group]
            del members[bisect.bisect_left(members, member)]
            if not members:
                del self._members[group]
            self._after_leaving(*group)

    def reason_to_wait(self, run: Run) -> Waiting | None:
        """Why a run that is ready to launch must let others go first."""
        me = _member(run)
        for kind, scope in self._groups.get(run.uid, ()):
            if kind == _NEEDS_ROOM and self._of(kind, scope)[0] != me:
                return Waiting("QUEUED", "It waits for room on this machine, behind older runs.")
            if kind == _REQUEUED and (older := self._of(_PARTLY_PLACED, scope)) and older[0] < me:
                return Waiting("QUEUED", f"It waits for the older run {older[0][2]} to find room.")
            if kind == _NEEDS_SLOT and (
                self._of(kind, scope)[0] != me
                or len(self._of(_HOLDS_SLOT, scope)) >= run.run_set_parallelism
            ):
                return Waiting(
                    "QUEUED",
                    f"It waits its turn in run set {run.run_set!r}, which runs"
                    f" {run.run_set_parallelism} at a time.",
                )
        return None

    def has_younger_rival(self, run: Run) -> bool:
        """Whether a younger gang holds part of its room too, and so should make way first."""
        rivals = self._of(_PARTLY_PLACED, run.orchestrator)
        return bool(rivals) and rivals[-1] > _member(run)

    def _of(self, kind: str, scope: Hashable) -> list[_Member]:
        return self._members.get((kind, scope), [])

    def _after_leaving(self, kind: str, scope: Hashable) -> None:
        if kind == _PARTLY_PLACED:
            next_up = self._of(_PARTLY_PLACED, scope) + self._of(_REQUEUED, scope)
        else:
            line = _NEEDS_ROOM if kind in (_NEEDS_ROOM, _HOLDS_ROOM) else _NEEDS_SLOT
            next_up = self._of(line, scope)[:1]
        for _, uid, _ in next_up:
            self._wake(uid)


def _member(run: Run) -> _Member:
    return seconds(run.create_time), run.uid, run.name.rpartition("/")[2]


def _groups_of(run: Run) -> Iterator[_Group]:
    attempt = current_attempt(run)
    if is_closed(attempt):
        return
    prepared = is_prepared(attempt)
    waiting = not (is_launched(attempt) or attempt.outcome or run.run_phase == Run.SUSPENDED)
    if run.run_set and (prepared or (waiting and run.run_set_parallelism)):
        run_set = run.name.rpartition("/")[0], run.run_set
        yield _HOLDS_SLOT if prepared else _NEEDS_SLOT, run_set
    if run.orchestrator == Run.LOCAL and prepared:
        declares = any(role_resources(attempt.spec, role) for role in attempt.spec.roles)
        yield _NEEDS_ROOM if waiting and declares else _HOLDS_ROOM, _LOCAL
    if attempt.outcome == Attempt.REQUEUED or (
        not attempt.outcome and Observation(attempt.replicas).partly_placed
    ):
        yield _PARTLY_PLACED, run.orchestrator
    if waiting and attempt.number > 1 and run.status.attempts[-2].outcome == Attempt.REQUEUED:
        yield _REQUEUED, run.orchestrator
