"""Trouble on the way to the API server delays runs, and never fails or misreports one."""

import asyncio
import dataclasses
import time
import urllib.error
import urllib.request

import pytest

from mlrun_service.backends.base import BackendHost, BackendUnavailable, LaunchInputs
from mlrun_service.backends.kubernetes import KubernetesBackend
from mlrun_service.backends.kubernetes.api import Api
from mlrun_service.backends.kubernetes.kubeconfig import Site
from mlrun_service.backends.kubernetes.watch import Watch
from tests.contract.programs import HANG, outcomes
from tests.kubernetes.support import (
    INSTALLATION,
    UNTIL_GATE_OPENS,
    Link,
    gaps,
    open_gate,
    plan_of,
    wait_for_reason,
    wait_until_active,
)
from tests.support.cluster import HELPER_IMAGE, IMAGE
from tests.support.service import Run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.kubernetes

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"
COUNT = "n=0; until [ -e /tmp/go ]; do echo line $n; n=$((n + 1)); sleep 0.02; done; echo total $n"


@pytest.fixture
def link(harness):
    relay = Link(harness.admin.credentials.server)
    yield relay
    relay.close()


@pytest.fixture
def linked(harness, link, start_backend):
    yield start_backend(kubeconfig=harness.write_kubeconfig("linked", server=link.server))
    link.down = False


def assert_counted(backend, run):
    *lines, total = backend.service.log_lines(run)
    assert (lines, total) == ([f"line {n}" for n in range(len(lines))], f"total {len(lines)}")
    assert gaps(backend, run) == []


def test_a_link_that_keeps_dropping_loses_and_repeats_no_line(linked, link):
    """Promise whole-logs."""
    run = linked.launch(COUNT)

    for _ in range(4):
        linked.wait_for_lines(run, "line", len(linked.service.log_lines(run)) + 10)
        link.cut()
    open_gate(linked, run)

    assert outcomes(linked.service.wait_until_finished(run)) == ["SUCCEEDED"]
    assert_counted(linked, run)


def test_an_outage_delays_runs_and_fails_none(linked, link):
    """Promise true-state."""
    running = linked.launch(COUNT)
    linked.wait_for_lines(running, "line")

    link.down = True
    link.cut()
    new, unwanted = (linked.launch("echo ran") for _ in range(2))
    for run in (running, new, unwanted):
        assert link.server in wait_for_reason(linked, run, "BACKEND_UNAVAILABLE").status.message
    linked.service.call("Cancel", unwanted)
    assert linked.service.wait_until_finished(unwanted).run_phase == Run.CANCELLED
    open_gate(linked, running)
    link.down = False

    for run in (running, new):
        assert outcomes(linked.service.wait_until_finished(run)) == ["SUCCEEDED"]
    assert_counted(linked, running)
    assert linked.harness.leftovers(unwanted) == []


def test_half_open_watches_and_logs_are_noticed(linked, link):
    run = linked.launch(COUNT)
    linked.wait_for_lines(run, "line")

    link.freeze()
    open_gate(linked, run)

    assert outcomes(linked.service.wait_until_finished(run, timeout=150)) == ["SUCCEEDED"]
    assert_counted(linked, run)


def test_a_credential_plugin_is_run_again_when_its_token_is_revoked(harness, start_backend):
    admin, reply = harness.admin, harness.scratch / "credential.json"
    version = "client.authentication.k8s.io/v1"

    def issue(token):
        status = f'"status": {{"token": "{token}"}}'
        reply.write_text(f'{{"apiVersion": "{version}", "kind": "ExecCredential", {status}}}')

    def is_refused(token):
        url, headers = f"{admin.credentials.server}/api", {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(url, headers=headers)
        try:
            urllib.request.urlopen(request, context=admin.credentials.tls).close()
        except urllib.error.HTTPError as error:
            return error.code == 401
        return time.sleep(0.3)

    admin.create("secrets", "lease")
    first = harness.new_token(
        boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "lease"}
    )
    issue(first)
    plugin = {"exec": {"apiVersion": version, "command": "cat", "args": [str(reply)]}}
    backend = start_backend(kubeconfig=harness.write_kubeconfig("plugin", user=plugin))
    run = wait_until_active(backend, backend.launch(UNTIL_GATE_OPENS))

    issue(harness.new_token())
    admin.delete("secrets/lease")
    wait_for(lambda: is_refused(first), "the token to be revoked")
    open_gate(backend, run)

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
    backend.assert_nothing_left(run)


def test_missing_permissions_are_named_and_the_run_waits_for_them(harness, start_backend):
    role = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{harness.namespace}/roles/mlrun-service"
    rules = harness.admin.call("GET", role)["rules"]
    harness.admin.patch(role, rules=[each for each in rules if each["resources"] != ["pods"]])
    backend = start_backend()
    run = backend.launch("true")

    message = wait_for_reason(backend, run, "BACKEND_UNAVAILABLE").status.message
    assert 'cannot list resource "pods"' in message
    harness.admin.patch(role, rules=rules)

    assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]


def test_throttling_fails_no_run(harness, start_backend):
    admin, name = harness.admin, harness.namespace
    limited = {
        "nominalConcurrencyShares": 0,
        "borrowingLimitPercent": 0,
        "limitResponse": {"type": "Reject"},
    }
    harness.create_cluster_object(
        f"{FLOW_CONTROL}/prioritylevelconfigurations", spec={"type": "Limited", "limited": limited}
    )
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": name, "name": "*"}}
    everything = {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")}
    harness.create_cluster_object(
        f"{FLOW_CONTROL}/flowschemas",
        spec={
            "priorityLevelConfiguration": {"name": name},
            "matchingPrecedence": 100,
            "rules": [{"subjects": [account], "resourceRules": [everything]}],
        },
    )
    wait_for(lambda: admin.call("GET", f"{FLOW_CONTROL}/flowschemas/{name}")["status"])
    backend = start_backend()

    def was_throttled():
        with admin.open("GET", "/metrics") as metrics:
            rejections = (line for line in metrics if b"flowcontrol_rejected_requests" in line)
            return any(name.encode() in line for line in rejections) or time.sleep(1)

    runs = [backend.launch("echo ran", roles={"master": 1, "worker": 1}) for _ in range(2)]
    wait_for(was_throttled, "a request to be turned away")
    admin.patch(f"{FLOW_CONTROL}/flowschemas/{name}", spec={"matchingPrecedence": 9999})

    for run in runs:
        assert outcomes(backend.service.wait_until_finished(run)) == ["SUCCEEDED"]
        assert backend.service.log_lines(run) == ["ran", "ran"]


def test_a_run_stays_on_its_cluster_when_the_kubeconfig_moves_on(harness, link, start_backend):
    backend = start_backend()
    run = wait_until_active(backend, backend.launch(HANG))

    backend.service.kill()
    harness.write_kubeconfig("kubeconfig", server=link.server)
    backend.service.start()

    waiting = wait_for_reason(backend, run, "BACKEND_UNAVAILABLE")
    assert "no context" in waiting.status.message
    harness.write_kubeconfig("kubeconfig")
    assert outcomes(wait_for_reason(backend, run, "")) == ["OUTCOME_UNSPECIFIED"]


class Names(dict):
    def put(self, item):
        self[item["metadata"]["uid"]] = item["metadata"]["name"]

    def remove(self, uid):
        self.pop(uid, None)

    def uids(self):
        return set(self)


async def test_a_watch_from_an_ancient_version_catches_up(harness):
    """The server answers 410, unless the cluster is so young that it has compacted nothing."""
    admin = harness.admin
    admin.create("secrets", "old")

    class Delayed(Api):
        first = True

        async def list(self, kind, query):
            items, version = await super().list(kind, query)
            if self.first:
                self.first, version = False, "1"
                admin.delete("secrets/old")
                admin.create("secrets", "new")
            return items, version

    async def credentials():
        return admin.credentials

    api = Delayed(Site(harness.namespace, "", ""), credentials, lambda: None)
    mirror, changes = Names(), []
    watch = Watch(api, "secrets", {}, mirror, lambda: changes.append(watch.problem))
    task = asyncio.create_task(watch.run())
    async with asyncio.timeout(60):
        while list(mirror.values()) != ["new"]:
            await asyncio.sleep(0.05)
    task.cancel()
    await api.close()

    assert changes == []


async def test_another_replica_takes_over_and_the_old_leader_changes_nothing(harness, monkeypatch):
    """Promise launch-once. The new leader has none of the old one's files."""
    monkeypatch.setenv("MLRUN_HELPER_IMAGE", HELPER_IMAGE)
    leader = "old"

    def replica(name):
        def check_leading():
            if leader != name:
                raise BackendUnavailable("deposed")

        host = BackendHost(
            INSTALLATION, harness.scratch / name, lambda _: None, None, check_leading
        )
        return KubernetesBackend(
            host, kubeconfig=harness.kubeconfig, context=None, namespaces=[], policy_file=None
        )

    old, new = replica("old"), replica("new")
    plan = plan_of(image=IMAGE, command=["sleep", "600"])
    try:
        placed = await old.launch(plan, LaunchInputs())
        leader, plan = "new", dataclasses.replace(plan, site=placed.site)
        with pytest.raises(BackendUnavailable, match="deposed"):
            await old.release(plan.key)
        assert not (await new.observe(plan)).absent
        assert await new.launch(plan, LaunchInputs()) == placed
        await new.release(plan.key)
        assert (await new.observe(plan)).absent
    finally:
        await old.close()
        await new.close()


async def test_an_idle_cluster_is_left_alone_until_it_is_needed_again(harness, link, monkeypatch):
    monkeypatch.setenv("MLRUN_HELPER_IMAGE", HELPER_IMAGE)
    monkeypatch.setattr("mlrun_service.backends.kubernetes.backend._IDLE_SECONDS", 0)
    backend = KubernetesBackend(
        BackendHost(INSTALLATION, harness.scratch, lambda _: None, None),
        kubeconfig=harness.write_kubeconfig("linked", server=link.server),
        context=None,
        namespaces=[],
        policy_file=None,
    )
    try:
        for number in (1, 2):
            plan = plan_of(number=number, image=IMAGE, command=["sleep", "600"])
            await backend.launch(plan, LaunchInputs())
            assert await backend.list_attempts() == {plan.key}
            assert link.is_in_use
            await backend.release(plan.key)
            async with asyncio.timeout(60):
                while await backend.list_attempts() or link.is_in_use:
                    await asyncio.sleep(0.1)
    finally:
        await backend.close()
