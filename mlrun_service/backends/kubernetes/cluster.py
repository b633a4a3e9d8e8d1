"""The backend's work in one namespace of one cluster."""

import time
from collections.abc import AsyncGenerator, Sequence
from functools import cached_property
from pathlib import Path

from mlrun_api.v1.runs_pb2 import WorkloadDetails
from mlrun_service.backends.base import (
    AttemptKey,
    AttemptPlan,
    BackendHost,
    BackendUnavailable,
    LogRead,
)
from mlrun_service.backends.kubernetes import lifecycle, names, outputs
from mlrun_service.backends.kubernetes.api import Api, ApiError, all_of
from mlrun_service.backends.kubernetes.credentials import load_credentials
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, Site
from mlrun_service.backends.kubernetes.logs import LogFollower
from mlrun_service.backends.kubernetes.names import Json
from mlrun_service.backends.kubernetes.namespace import Namespace

_QUOTA_PAUSE_SECONDS = 5


class Cluster:
    """Nothing is watched until an attempt needs it."""

    def __init__(self, host: BackendHost, kubeconfig: Kubeconfig, site: Site) -> None:
        self._host = host
        self._site = site
        self._quota_refusals: dict[AttemptKey, tuple[float, str]] = {}
        scratch = host.directory / "credentials"
        self._api = Api(
            site, lambda: load_credentials(kubeconfig, site, scratch), host.check_leading
        )

    @cached_property
    def namespace(self) -> Namespace:
        return Namespace(self._api, self._host)

    @property
    def is_watched(self) -> bool:
        return "namespace" in vars(self)

    async def close(self) -> None:
        if self.is_watched:
            await self.namespace.close()
        await self._api.close()

    async def launch(self, plan: AttemptPlan, manifests: Sequence[Json]) -> WorkloadDetails:
        # Undoing a launch wakes the reconciler, which would launch again at once.
        until, refusal = self._quota_refusals.get(plan.key, (0, ""))
        if time.monotonic() < until:
            raise BackendUnavailable(refusal)
        try:
            job = await lifecycle.launch(self.namespace, plan, manifests)
        except lifecycle.OverQuota as error:
            self._quota_refusals[plan.key] = (time.monotonic() + _QUOTA_PAUSE_SECONDS, str(error))
            raise
        workload = WorkloadDetails()
        details = workload.gke
        details.id, details.kind = job.name, "Job"
        details.cluster, details.namespace = self._site.context, self._site.namespace
        details.labels.update(names.attempt_labels(self._host.installation, plan.key))
        details.create_time.FromSeconds(int(job.created or 0))
        return workload

    async def stop(self, plan: AttemptPlan) -> None:
        await self.namespace.in_sync()
        await lifecycle.stop(self.namespace, plan)

    def read_logs(
        self, plan: AttemptPlan, replica: str, position: str
    ) -> AsyncGenerator[LogRead, None]:
        token = names.attempt_name(self._host.installation, plan.key)
        return LogFollower(self.namespace, token, plan, replica, position).reads()

    async def fetch_outputs(self, plan: AttemptPlan, target: Path) -> None:
        await outputs.fetch_outputs(self.namespace, plan, target)

    async def release(self, key: AttemptKey) -> None:
        await self.namespace.in_sync()
        await lifecycle.release(self.namespace, key)
        self._quota_refusals.pop(key, None)

    async def start_job(self, manifest: Json) -> None:
        """For a Job that needs no watching."""
        try:
            await self._api.create("jobs", manifest)
        except ApiError as error:
            if error.status != 404:  # the namespace is gone, with its claims
                raise

    async def list_attempts(self) -> set[AttemptKey]:
        if self.is_watched:
            await self.namespace.in_sync()
            return {key for key, each in self.namespace.attempts.items() if not each.released}
        query = {"labelSelector": names.selector({names.INSTALLATION: self._host.installation})}
        pages = await all_of(self._api.list("jobs", query), self._api.list("pods", query))
        labels = (item["metadata"]["labels"] for items, _ in pages for item in items)
        return {key for each in labels if (key := names.attempt_key(each))}
