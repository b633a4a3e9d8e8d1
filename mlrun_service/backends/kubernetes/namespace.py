"""One namespace's attempts, kept up to date by three watches however many runs there are."""

import asyncio
from collections.abc import Callable, Sequence

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.base import AttemptKey, AttemptPlan, BackendHost, BackendUnavailable
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.api import Api
from mlrun_service.backends.kubernetes.attempt import Attempt
from mlrun_service.backends.kubernetes.chores import Chores
from mlrun_service.backends.kubernetes.judge import Verdict, judge
from mlrun_service.backends.kubernetes.names import Json
from mlrun_service.backends.kubernetes.objects import Job, Note, Pod
from mlrun_service.backends.kubernetes.watch import Watch, relist
from mlrun_service.runs.observation import Observation
from mlrun_service.runs.replicas import ReplicaPlan

# Troubles that no Job or pod shows in its own status.
_EVENT_REASONS = ("FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_OWN_SECRET = f'secret "{names.NAME_PREFIX}'


class Namespace:
    def __init__(self, api: Api, host: BackendHost) -> None:
        self.api = api
        self.attempts: dict[AttemptKey, Attempt] = {}
        self._host = host
        self._owners: dict[str, Attempt] = {}  # by the uid of a Job or pod
        self._warnings = _Warnings(self._touch)
        self._chores = Chores(api, host, self.put, self._touch)
        ours = {"labelSelector": names.selector({names.INSTALLATION: host.installation})}
        warnings = {"fieldSelector": "type=Warning"}
        self._watches = [
            Watch(api, "jobs", ours, _Objects(self, "jobs"), self._announce_all),
            Watch(api, "pods", ours, _Objects(self, "pods"), self._announce_all),
            Watch(api, "events", warnings, self._warnings, self._announce_all),
        ]
        self._tasks = [asyncio.create_task(each.run()) for each in self._watches]

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, self._chores.close(), return_exceptions=True)

    async def in_sync(self) -> None:
        """Raises BackendUnavailable rather than let a stale view be taken for the truth."""
        for watch in self._watches:
            await watch.tried.wait()
            if problem := watch.problem:
                raise BackendUnavailable(problem)

    def attempt(self, plan: AttemptPlan) -> Attempt | None:
        """The attempt, unless it is absent. Its chores begin now if they lacked the plan."""
        attempt = self.attempts.get(plan.key)
        if not attempt or attempt.released:
            return None
        if not attempt.plan:
            attempt.plan = plan
            for pod in attempt.live_pods():
                self._chores.review(attempt, pod)
        return attempt

    async def observe(self, plan: AttemptPlan) -> Observation:
        await self.in_sync()
        if not (attempt := self.attempt(plan)):
            return Observation()
        if not all(map(attempt.job, plan.spec.roles)) and not attempt.has_begun:
            # Its launch was cut short. The missing Jobs are yet to be made, and were not deleted.
            return Observation()
        verdicts = await self.verdicts(attempt, plan.replicas)
        waiting = next((each.waiting for each in verdicts if each.waiting), None)
        return Observation([each.replica for each in verdicts], waiting)

    async def verdicts(self, attempt: Attempt, replicas: Sequence[ReplicaPlan]) -> list[Verdict]:
        checked: set[tuple[str, int, int]] = set()
        while True:
            verdicts = [self._judge(attempt, each) for each in replicas]
            doubts = {
                (each.replica.name, each.replica.state, each.replica.cause)
                for each in verdicts
                if each.inferred
            }
            attempt.confirmed |= doubts & checked
            if doubts <= attempt.confirmed:
                break
            await self.refresh(attempt.key)
            checked = set(doubts)
        ended = (each for each in verdicts if each.replica.state == Replica.ENDED)
        attempt.endings.update((each.replica.name, each) for each in ended)
        return verdicts

    async def refresh(self, key: AttemptKey) -> None:
        """Read one attempt afresh. A Job records a pod's end before the pod goes, so pods first."""
        labels = names.attempt_labels(self._host.installation, key)
        for kind in ("pods", "jobs"):
            query = {"labelSelector": names.selector(labels)}
            await relist(self.api, kind, query, _Objects(self, kind, key))

    def put(self, kind: str, item: Json) -> None:
        if not (key := names.attempt_key(item["metadata"].get("labels", {}))):
            return
        parsed = Job.parse(item) if kind == "jobs" else Pod.parse(item)
        attempt = self.attempts.get(key) or self.attempts.setdefault(key, Attempt(key))
        if attempt.put(parsed):
            self._owners[parsed.uid] = attempt
            self._touch(parsed.uid)

    def remove(self, uid: str) -> None:
        if (attempt := self._owners.get(uid)) and (item := attempt.find(uid)):
            item.gone = True
            self._touch(uid)
            self.drop_if_done(attempt)

    def drop_if_done(self, attempt: Attempt) -> None:
        if (attempt.released or not attempt.plan) and attempt.all_gone:
            attempt.released = True
            if self.attempts.get(attempt.key) is attempt:
                del self.attempts[attempt.key]
            for uid in (*attempt.jobs, *attempt.pods):
                self._owners.pop(uid, None)

    def _judge(self, attempt: Attempt, replica: ReplicaPlan) -> Verdict:
        if ending := attempt.endings.get(replica.name):
            return ending
        job, pods = attempt.job(replica.role), attempt.pods_of(replica.name)
        uid = pods[0].uid if pods else job.uid if job else ""
        return judge(replica, job, pods, self._chores.trouble(uid) or self._warnings.on(uid))

    def _touch(self, uid: str) -> None:
        if not (attempt := self._owners.get(uid)):
            return
        pod = attempt.pods.get(uid)
        if pod:
            self._chores.review(attempt, pod)
        attempt.announce(pod.replica if pod else None)
        self._host.changed(attempt.key.uid)

    def _announce_all(self) -> None:
        for attempt in self.attempts.values():
            attempt.announce()
            self._host.changed(attempt.key.uid)


class _Objects:
    """The Jobs or the pods of a namespace, or of one attempt in it, as a Mirror."""

    def __init__(self, namespace: Namespace, kind: str, key: AttemptKey | None = None) -> None:
        self._namespace = namespace
        self._kind = kind
        self._key = key

    def put(self, item: Json) -> None:
        self._namespace.put(self._kind, item)

    def remove(self, uid: str) -> None:
        self._namespace.remove(uid)

    def uids(self) -> set[str]:
        attempts = self._namespace.attempts
        return {
            item.uid
            for key in ([self._key] if self._key else attempts)
            if (attempt := attempts.get(key))
            for item in (attempt.live_jobs() if self._kind == "jobs" else attempt.live_pods())
        }


class _Warnings:
    """The latest warning about each of our Jobs and pods. Events carry no labels to select by."""

    def __init__(self, changed: Callable[[str], None]) -> None:
        self._changed = changed
        self._subjects: dict[str, str] = {}  # by the event's uid
        self._latest: dict[str, tuple[int, str, Note]] = {}  # by the subject's uid

    def on(self, uid: str) -> Note | None:
        return self._latest[uid][2] if uid in self._latest else None

    def put(self, item: Json) -> None:
        subject, note = item["involvedObject"], Note.of(item)
        ours = subject.get("name", "").startswith(names.NAME_PREFIX) and "uid" in subject
        # An attempt's own Secret follows its Jobs by a moment, which is no news to its owner.
        if ours and note and note.reason in _EVENT_REASONS and _OWN_SECRET not in note.message:
            entry = (int(item["metadata"]["resourceVersion"]), item["metadata"]["uid"], note)
            self._subjects[entry[1]] = subject["uid"]
            self._latest[subject["uid"]] = max(entry, self._latest.get(subject["uid"], entry))
            self._changed(subject["uid"])

    def remove(self, uid: str) -> None:
        subject = self._subjects.pop(uid, "")
        if subject in self._latest and self._latest[subject][1] == uid:
            del self._latest[subject]

    def uids(self) -> set[str]:
        return set(self._subjects)
