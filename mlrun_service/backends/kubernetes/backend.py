"""Sends each call to the cluster and namespace where its attempt lives."""

import asyncio
import importlib
import logging
import re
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
    OutputsLost,
    Placement,
)
from mlrun_service.backends.kubernetes.admission import KubernetesAdmission, check_spec
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, Site
from mlrun_service.backends.kubernetes.ledger import Ledger
from mlrun_service.backends.kubernetes.manifests import attempt_manifests, checkpoint_removal_job
from mlrun_service.backends.kubernetes.policy import load_policy
from mlrun_service.runs.errors import ServiceError
from mlrun_service.runs.observation import Observation

if TYPE_CHECKING:
    from mlrun_service.backends.kubernetes.cluster import Cluster

logger = logging.getLogger(__name__)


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
            if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
                raise ValueError(
                    f"{namespace!r} is not a namespace. Use lower-case letters, digits and '-'."
                )
        self._host = host
        self._kubeconfig = Kubeconfig(kubeconfig, context)
        self._policy = load_policy(policy_file)
        self._clusters: dict[Site, Cluster] = {}
        self._sightings: dict[AttemptKey, Site] = {}  # attempts that the ledger does not have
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
            site = self._site_of(plan) or self.admission.site_for(plan.spec)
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
        self._ledger.enter(plan.key, site)
        if claim := self._policy.options(plan.spec).checkpoint_claim:
            self._ledger.enter_claim(plan.key.uid, claim, site)
        workload = await cluster.launch(plan, manifests)
        self._ledger.mark_launched(plan.key)
        return Placement(str(site), workload)

    async def observe(self, plan: AttemptPlan) -> Observation:
        if not (cluster := await self._cluster_of(plan)):
            return Observation()
        return await cluster.namespace.observe(plan, half_made=plan.key in self._ledger.half_made)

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
        found = self._ledger.attempts()
        for site in list(self._ledger.sites):
            try:
                keys = await (await self._cluster(site)).list_attempts()
            except BackendUnavailable as error:  # one lost cluster must not shield the others
                logger.info("Cannot look for orphans in %s: %s", site, error)
                continue
            self._sightings.update(dict.fromkeys(keys, site))
            found |= keys
        return found

    def _site_of(self, plan: AttemptPlan) -> Site | None:
        return self._ledger.site_of(plan.key) or (Site.parse(plan.site) if plan.site else None)

    async def _cluster_of(self, plan: AttemptPlan) -> "Cluster | None":
        if not (site := self._site_of(plan)):
            return None
        cluster = await self._cluster(site)
        if not self._ledger.site_of(plan.key):  # another replica of the service may have made it
            await cluster.namespace.in_sync()
            if cluster.namespace.attempt(plan):
                self._ledger.enter(plan.key, site)
                self._ledger.mark_launched(plan.key)
        return cluster

    async def _cluster(self, site: Site) -> "Cluster":
        if site not in self._clusters:
            await asyncio.to_thread(importlib.import_module, "aiohttp")  # slow
        from mlrun_service.backends.kubernetes.cluster import Cluster

        if site not in self._clusters:
            self._clusters[site] = Cluster(self._host, self._kubeconfig, site)
        return self._clusters[site]
