"""What pods need from the service between its calls. Each follows from the pod's state alone,
so a restarted service takes it up again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from mlrun_service.backends.base import AttemptPlan, BackendHost, BackendUnavailable, LaunchRejected
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.api import Api, ApiError
from mlrun_service.backends.kubernetes.attempt import Attempt
from mlrun_service.backends.kubernetes.names import Json
from mlrun_service.backends.kubernetes.objects import Note, Pod
from mlrun_service.backends.kubernetes.transfer import deliver_code
from mlrun_service.runs.replicas import stop_grace_seconds

logger = logging.getLogger(__name__)

_CONCURRENT_DELIVERIES = 4
# The kubelet shows a pod its annotations at once, or at worst at its next periodic sync.
_SIGNAL_SECONDS = 100
_STATUS_LAG_SECONDS = 3

Put = Callable[[str, Json], None]


async def stop_pod(api: Api, put: Put, pod: Pod, *, force: bool = False) -> None:
    """A deleted pod loses its log, so one that may have a log is ended in place."""
    patch: Json = {"metadata": {"annotations": {names.STOP: "true"}}}
    # The kubelet stops every container of a pod that is past its deadline. To spare the one
    # that holds the outputs, the launcher stops the trainer when it sees the annotation.
    if force or not (pod.start_time and pod.keeps_outputs):
        patch["spec"] = {"activeDeadlineSeconds": 1}
    try:
        item = await api.patch(f"pods/{pod.name}", patch)
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        await api.delete(f"pods/{pod.name}", pod.uid)  # some policy forbids the gentler way
        return
    if item:
        if not item["spec"].get("nodeName"):
            await api.delete(f"pods/{pod.name}", pod.uid)
        put("pods", item)


class Chores:
    def __init__(self, api: Api, host: BackendHost, put: Put, changed: Callable[[str], None]):
        self._api = api
        self._host = host
        self._put = put
        self._changed = changed
        self._deliveries = asyncio.Semaphore(_CONCURRENT_DELIVERIES)
        self._tasks: dict[str, dict[str, asyncio.Task[None]]] = {}  # by pod uid, then chore
        self._troubles: dict[str, Note] = {}

    async def close(self) -> None:
        tasks = [task for each in self._tasks.values() for task in each.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def trouble(self, uid: str) -> Note | None:
        return self._troubles.get(uid)

    def review(self, attempt: Attempt, pod: Pod) -> None:
        """Start what the pod needs, and cancel what it needs no more."""
        needs = self._needs(attempt, attempt.plan, pod) if attempt.plan else {}
        tasks = self._tasks.pop(pod.uid, {})
        for name in tasks.keys() - needs.keys():
            tasks.pop(name).cancel()
        for name in needs.keys() - tasks.keys():
            tasks[name] = asyncio.create_task(self._until_done(pod, name, needs[name]))
        if tasks:
            self._tasks[pod.uid] = tasks
        else:
            self._troubles.pop(pod.uid, None)
        if pod.ending and attempt.any_trainer_ended and not attempt.peers_released and attempt.plan:
            attempt.peers_released = True
            for peer in list(attempt.live_pods()):
                self.review(attempt, peer)

    def _needs(
        self, attempt: Attempt, plan: AttemptPlan, pod: Pod
    ) -> dict[str, Callable[[], Awaitable[None]]]:
        if pod.ended or pod.deleting:
            return {}
        if pod.past_deadline:
            return {} if pod.start_time else {"delete the pod": lambda: self._delete_unbegun(pod)}
        if pod.stopped:
            return {"enforce the stop": lambda: self._enforce_stop(plan, pod)}
        job = attempt.jobs.get(pod.job_uid)
        if job and job.stopped:  # it was being created when the attempt was stopped
            return {"stop the pod": lambda: stop_pod(self._api, self._put, pod)}
        needs: dict[str, Callable[[], Awaitable[None]]] = {}
        if pod.setting_up and plan.snapshot:
            needs["deliver the code"] = lambda: self._deliver(plan, pod)
        if pod.setting_up and attempt.any_trainer_ended and not pod.told_to_go:
            needs["end the wait for peers"] = lambda: self._say_go(pod)
        return needs

    async def _until_done(self, pod: Pod, name: str, chore: Callable[[], Awaitable[None]]) -> None:
        pause = 0.5
        while True:
            try:
                await chore()
            except Exception as error:
                if not isinstance(error, BackendUnavailable | LaunchRejected):
                    logger.exception("Could not %s for pod %s", name, pod.name)
                self._troubles[pod.uid] = Note("", f"Could not {name}: {error}")
                self._changed(pod.uid)
            else:
                if self._troubles.pop(pod.uid, None):
                    self._changed(pod.uid)
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, 15)

    async def _deliver(self, plan: AttemptPlan, pod: Pod) -> None:
        archive = await self._host.snapshot_file(plan.snapshot)
        async with self._deliveries:
            await deliver_code(self._api, pod.name, archive)

    async def _say_go(self, pod: Pod) -> None:
        await self._api.patch(f"pods/{pod.name}", {"metadata": {"annotations": {names.GO: "true"}}})

    async def _delete_unbegun(self, pod: Pod) -> None:
        """A kubelet that waits for a volume or an image heeds no deadline for minutes."""
        await asyncio.sleep(_STATUS_LAG_SECONDS)
        await self._api.delete(f"pods/{pod.name}", pod.uid)

    async def _enforce_stop(self, plan: AttemptPlan, pod: Pod) -> None:
        await asyncio.sleep(stop_grace_seconds(plan.spec) + _SIGNAL_SECONDS)
        await stop_pod(self._api, self._put, pod, force=True)
