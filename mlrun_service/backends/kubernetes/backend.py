"""Sends each call to the cluster and namespace where its attempt lives."""

import asyncio
import importlib
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from mlrun_service.backends.base import (
    AttemptKey,
    AttemptPlan,
    BackendHost,
    BackendUnavailable,
    LaunchInputs,
    LaunchRejected,
    LogRead,
    NoTrace,
    OutputsLost,
    Placement,
)
from mlrun_service.backends.kubernetes.admission import KubernetesAdmission, check_spec
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, Site
from mlrun_service.backends.kubernetes.ledger import Ledger
from mlrun_service.backends.kubernetes.manifests import attempt_manifests, checkpoint_removal_job
from mlrun_service.backends.kubernetes.policy import check_namespace, load_policy
from mlrun_service.runs.errors import ServiceError
from mlrun_service.runs.observation import Observation

if TYPE_CHECKING:
    from mlrun_service.backends.kubernetes.cluster import Cluster

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 300
_REVISIT_SECONDS = 6 * 3600


class KubernetesBackend:
    """It reads no kubeconfig and imports no client until it is used."""

    def __init__(
        self,
        host: BackendHost,
        *,
        kubeconfig: Path | None,
        context: str | None,
        namespaces: Sequence[str],
        policy_file: Path | None,
    ) -> None:
        """Raises ValueError for a bad namespace or policy."""
        for namespace in namespaces:
            check_namespace("--namespace", namespace)
        self._host = host
        self._kubeconfig = Kubeconfig(kubeconfig, context)
        self._policy = load_policy(policy_file)
        self._clusters: dict[Site, Cluster] = {}
        self._last_use: dict[Site, float] = {}
        self._next_visit: dict[Site, float] = {}
        self._sightings: dict[AttemptKey, Site] = {}  # for attempts that the ledger lacks
        self.admission = KubernetesAdmission(
            host.installation, self._kubeconfig, namespaces, self._policy
        )

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self._host.directory)

    async def open(self) -> None:
        """There is nothing to do: a namespace is watched from the first question about it."""

    async def close(self) -> None:
        while self._clusters:
            await self._clusters.popitem()[1].close()

    async def launch(self, plan: AttemptPlan, inputs: LaunchInputs) -> Placement:
        try:
            # The policy may have changed since the run was accepted.
            check_spec(plan.spec, self._policy)
            site = self._site_of(plan) or self.admission.site_for(plan.run, plan.spec)
            if self._policy.projects:
                self.admission.choose_namespace(plan.run, site.namespace)
        except ServiceError as error:
            raise LaunchRejected(str(error)) from None
        if plan.spec.kubernetes.namespace not in ("", site.namespace):
            raise LaunchRejected(
                f"A run stays in the namespace where it started, {site.namespace}. Start a new run."
            )
        manifests = attempt_manifests(
            self._host.installation, site.namespace, self._policy, plan, inputs
        )
        cluster = await self._cluster(site)
        await cluster.namespace.in_sync()
        self._enter(plan, site)
        return Placement(str(site), await cluster.launch(plan, manifests))

    async def observe(self, plan: AttemptPlan) -> Observation:
        cluster = await self._cluster_of(plan)
        return await cluster.namespace.observe(plan) if cluster else Observation()

    async def stop(self, plan: AttemptPlan) -> None:
        if cluster := await self._cluster_of(plan):
            await cluster.stop(plan)

    async def read_logs(
        self, plan: AttemptPlan, replica: str, position: str
    ) -> AsyncGenerator[LogRead, None]:
        if cluster := await self._cluster_of(plan):
            async with aclosing(cluster.read_logs(plan, replica, position)) as reads:
                async for read in reads:
                    yield read

    async def fetch_outputs(self, plan: AttemptPlan, scratch: Path) -> Path:
        if not (cluster := await self._cluster_of(plan)):
            raise OutputsLost("The attempt has no pods.")
        await cluster.fetch_outputs(plan, scratch)
        return scratch

    async def release(self, key: AttemptKey) -> None:
        if site := self._ledger.site_of(key) or self._sightings.get(key):
            await (await self._cluster(site)).release(key)
        self._ledger.strike(key)
        self._sightings.pop(key, None)

    async def forget(self, uid: str) -> None:
        for claim, site in self._ledger.claims(uid):
            job = checkpoint_removal_job(self._policy, uid, claim)
            await (await self._cluster(site)).start_job(job)
        self._ledger.strike_claims(uid)

    async def list_attempts(self) -> set[AttemptKey]:
        await self._leave_idle_clusters()
        # A new data dir's ledger is empty, though the database may know of runs.
        for site in {*self._ledger.sites, *self._clusters}:
            # A cluster that is out of use is seldom asked: that may run its login plugin.
            if site not in self._clusters and time.monotonic() < self._next_visit.get(site, 0):
                continue
            cluster = self._clusters.get(site) or await self._cluster(site)
            try:
                self._sightings.update(dict.fromkeys(await cluster.list_attempts(), site))
            except BackendUnavailable as error:  # one lost cluster must not shield the others
                logger.info("Cannot look for orphans in %s: %s", site, error)
        return self._ledger.attempts() | set(self._sightings)

    async def _leave_idle_clusters(self) -> None:
        for site, cluster in list(self._clusters.items()):
            busy = cluster.is_watched and cluster.namespace.attempts
            if not busy and time.monotonic() - self._last_use[site] > _IDLE_SECONDS:
                del self._clusters[site]
                self._next_visit[site] = time.monotonic() + _REVISIT_SECONDS
                await cluster.close()

    def _site_of(self, plan: AttemptPlan) -> Site | None:
        return self._ledger.site_of(plan.key) or (Site.parse(plan.site) if plan.site else None)

    async def _cluster_of(self, plan: AttemptPlan) -> "Cluster | None":
        if site := self._ledger.site_of(plan.key):
            return await self._cluster(site)
        # Another replica of the service may have launched it, and died before it could say so.
        try:
            site = self._site_of(plan) or self.admission.site_for(plan.run, plan.spec)
            cluster = await self._cluster(site)
            await cluster.namespace.in_sync()
        except ServiceError:
            return None
        except BackendUnavailable as error:
            raise NoTrace(str(error)) from None
        if cluster.namespace.attempt(plan):
            self._enter(plan, site)
        return cluster

    def _enter(self, plan: AttemptPlan, site: Site) -> None:
        self._ledger.enter(plan.key, site)
        if claim := self._policy.options(plan.spec).checkpoint_claim:
            self._ledger.enter_claim(plan.key.uid, claim, site)

    async def _cluster(self, site: Site) -> "Cluster":
        if site not in self._clusters:
            await asyncio.to_thread(importlib.import_module, "aiohttp")  # slow
        from mlrun_service.backends.kubernetes.cluster import Cluster

        if site not in self._clusters:
            self._clusters[site] = Cluster(self._host, self._kubeconfig, site)
        self._last_use[site] = time.monotonic()
        return self._clusters[site]
