"""Creates, stops and deletes an attempt's objects. Each step can be repeated."""

import asyncio
from collections.abc import Sequence

from mlrun_service.backends.base import AttemptKey, AttemptPlan, BackendUnavailable, LaunchRejected
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.api import ApiError, all_of
from mlrun_service.backends.kubernetes.attempt import Attempt
from mlrun_service.backends.kubernetes.chores import stop_pod
from mlrun_service.backends.kubernetes.names import Json
from mlrun_service.backends.kubernetes.namespace import Namespace
from mlrun_service.backends.kubernetes.objects import Job

_REFUSALS = (400, 403, 404, 413, 422)
_RELEASE_SECONDS = 20


class OverQuota(BackendUnavailable):
    """The namespace may hold no more Jobs, Services or Secrets."""


async def launch(namespace: Namespace, plan: AttemptPlan, manifests: Sequence[Json]) -> Job:
    """Returns the leader's Job."""
    if (earlier := namespace.attempts.get(plan.key)) and earlier.released:
        await release(namespace, plan.key)
        raise BackendUnavailable("The pods of an earlier try are still being deleted.")
    try:
        jobs = await all_of(
            *(_create_job(namespace, plan, each) for each in manifests if each["kind"] == "Job")
        )
        # The rest belong to the Jobs and go with them, so the service needs no right to read or
        # delete Secrets. They exist by the time that the init container has finished.
        owners = [
            {"apiVersion": "batch/v1", "kind": "Job", "name": j.name, "uid": j.uid} for j in jobs
        ]
        await all_of(
            *(_create_owned(namespace, each, owners) for each in manifests if each["kind"] != "Job")
        )
    except ApiError as error:
        if "exceeded quota" in error.message:
            if made := namespace.attempts.get(plan.key):
                made.released = True  # or two half-made attempts could block each other
                await release(namespace, plan.key)
            raise OverQuota(f"It waits for quota: {error.message}") from None
        if error.status in _REFUSALS and "status unknown for quota" not in error.message:
            raise LaunchRejected(f"Kubernetes refused it: {error.message}") from None
        raise
    namespace.attempt(plan)
    return jobs[0]


async def _create_job(namespace: Namespace, plan: AttemptPlan, manifest: Json) -> Job:
    metadata = manifest["metadata"]
    attempt = namespace.attempts.get(plan.key)
    if job := attempt and attempt.job(metadata["labels"][names.ROLE]):
        return job
    try:
        item = await namespace.api.create("jobs", manifest)
    except ApiError as error:
        if error.status != 409:
            raise
        await namespace.refresh(plan.key)
        attempt = namespace.attempts.get(plan.key)
        if job := attempt and attempt.job(metadata["labels"][names.ROLE]):
            return job
        raise
    namespace.put("jobs", item)
    return Job.parse(item)


async def _create_owned(namespace: Namespace, manifest: Json, owners: list[Json]) -> None:
    owned = {**manifest, "metadata": {**manifest["metadata"], "ownerReferences": owners}}
    try:
        await namespace.api.create(f"{manifest['kind'].lower()}s", owned)
    except ApiError as error:
        # A quota that is busy also answers 409.
        if not (error.status == 409 and "already exists" in error.message):
            raise


async def stop(namespace: Namespace, plan: AttemptPlan) -> None:
    if not (attempt := namespace.attempt(plan)):
        return
    if any(not job.stopped for job in _lacking_pods(attempt, plan)):
        await namespace.refresh(plan.key)
    pods = [each for each in attempt.live_pods() if not (each.ended or each.deleting)]
    await all_of(*(stop_pod(namespace.api, namespace.put, pod) for pod in pods if not pod.stopped))

    # No trainer starts before all its peers exist, so a Job that lacks pods has no logs to lose.
    lacking = _lacking_pods(attempt, plan)
    busy = {pod.job_uid for pod in pods}

    async def mark(job: Job) -> None:
        patch: Json = {"metadata": {"annotations": {names.STOP: "true"}}}
        if job in lacking:
            patch["spec"] = {"parallelism": 0}
        if item := await namespace.api.patch(f"jobs/{job.name}", patch):
            namespace.put("jobs", item)

    jobs = [job for job in attempt.live_jobs() if job in lacking or job.uid in busy]
    await all_of(*(mark(job) for job in jobs if not job.stopped or job in lacking))


def _lacking_pods(attempt: Attempt, plan: AttemptPlan) -> list[Job]:
    """The Jobs that may yet create a pod."""
    return [
        job
        for job in attempt.live_jobs()
        if job.starts_pods
        and any(
            each.role == job.role
            and not (each.index in job.completed or each.index in job.failed)
            and (job.suspended or not attempt.pods_of(each.name))
            for each in plan.replicas
        )
    ]


async def release(namespace: Namespace, key: AttemptKey) -> None:
    """Returns once no trainer can run. The cluster then collects the pods, Service and Secret."""
    attempt = namespace.attempts.get(key)
    if not (attempt and attempt.plan and len(attempt.endings) == len(attempt.plan.replicas)):
        await namespace.refresh(key)
    if not (attempt := namespace.attempts.get(key)):
        return
    api = namespace.api
    jobs = {job.uid: job for job in attempt.live_jobs()}
    await all_of(*(api.delete(f"jobs/{job.name}", uid) for uid, job in jobs.items()))
    # With 0 the pod would be gone before its processes are.
    await all_of(
        *(
            api.delete(f"pods/{pod.name}", pod.uid, gracePeriodSeconds=1)
            for pod in attempt.live_pods()
            if not pod.ended or pod.job_uid not in jobs
        )
    )
    try:
        async with asyncio.timeout(_RELEASE_SECONDS):
            while running := [pod for pod in attempt.live_pods() if not pod.ended]:
                await attempt.next_change().wait()
    except TimeoutError:
        raise BackendUnavailable(
            f"Pod {running[0].name} has not stopped yet. If its node {running[0].node} is gone"
            " for good, delete the node."
        ) from None
    attempt.released = True
    attempt.announce()
    namespace.drop_if_done(attempt)
