"""All that a namespace holds, or lately held, of one attempt."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator

from mlrun_service.backends.base import AttemptKey, AttemptPlan
from mlrun_service.backends.kubernetes.judge import Verdict
from mlrun_service.backends.kubernetes.objects import Job, Pod


class Attempt:
    """Deleted Jobs and pods stay here, marked as gone, since they are the evidence."""

    def __init__(self, key: AttemptKey) -> None:
        self.key = key
        self.plan: AttemptPlan | None = None  # unknown after a restart until it is asked about
        self.jobs: dict[str, Job] = {}  # by uid
        self.pods: dict[str, Pod] = {}  # by uid
        self.released = False
        self.any_trainer_ended = False
        self.peers_released = False
        self.endings: dict[str, Verdict] = {}  # by replica; an ending is final
        self.confirmed: set[tuple[str, int, int]] = set()
        self._pod_uids: defaultdict[str, list[str]] = defaultdict(list)
        self._changes: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def put(self, item: Job | Pod) -> bool:
        """Returns whether it is news. Replies and watches bring versions in any order."""
        known = self.find(item.uid)
        if known and (known.gone or known.version >= item.version):
            return False
        if isinstance(item, Job):
            self.jobs[item.uid] = item
            return True
        if not known:
            self._pod_uids[item.replica].append(item.uid)
        self.pods[item.uid] = item
        self.any_trainer_ended |= bool(item.ending and item.start_time)
        return True

    def find(self, uid: str) -> Job | Pod | None:
        return self.pods.get(uid) or self.jobs.get(uid)

    def job(self, role: str) -> Job | None:
        jobs = (each for each in self.jobs.values() if each.role == role)
        return max(jobs, key=lambda each: not each.gone, default=None)

    def pods_of(self, replica: str) -> list[Pod]:
        """Oldest first. Only a suspension of the Job gives a replica a second pod."""
        pods = (self.pods[uid] for uid in self._pod_uids.get(replica, ()))
        return sorted(pods, key=lambda each: each.created)

    def live_jobs(self) -> Iterator[Job]:
        return (each for each in self.jobs.values() if not each.gone)

    def live_pods(self) -> Iterator[Pod]:
        return (each for each in self.pods.values() if not each.gone)

    @property
    def all_gone(self) -> bool:
        return not (any(self.live_jobs()) or any(self.live_pods()))

    @property
    def has_begun(self) -> bool:
        """A trainer has started, which none does until every Job has its pods."""
        started = any(pod.start_time for pod in self.pods.values())
        return started or any(job.completed for job in self.jobs.values())

    def next_change(self, replica: str = "") -> asyncio.Event:
        """Is set when the replica, or without one the attempt, may look different."""
        return self._changes[replica]

    def announce(self, replica: str | None = None) -> None:
        for name in list(self._changes) if replica is None else (replica, ""):
            if change := self._changes.pop(name, None):
                change.set()
