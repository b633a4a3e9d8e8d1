"""Attempts share the machine's CPUs, memory, GPUs and ports."""

import asyncio
import os
import socket
from decimal import Decimal

import pytest

from mlrun_service.backends.base import LaunchRejected, NoRoom
from mlrun_service.backends.local import reservations
from mlrun_service.backends.local.machine import Machine
from mlrun_service.runs.errors import FailedPrecondition
from tests.contract.programs import HANG

SHOW_GPUS = f'echo "[${{CUDA_VISIBLE_DEVICES-unset}}]"; {HANG}'


@pytest.fixture
async def small(local, monkeypatch):
    """The backend, on a machine with 8 CPUs and 8Gi."""
    monkeypatch.setattr(Machine, "detect", lambda: Machine(Decimal(8), 8 << 30))
    await local.open()
    return local


@pytest.fixture
async def with_gpus(local, tmp_path, monkeypatch):
    """The backend, on a machine whose nvidia-smi lists four GPUs."""
    stand_in = tmp_path / "nvidia-smi"
    stand_in.write_text("#!/bin/sh\nfor n in 0 1 2 3; do echo $n, GPU-${n}abc-def; done\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    await local.open()
    return local


async def gpus_of(local, plan):
    return [(await local.printed(plan, "]", each.name)).split()[0] for each in plan.replicas]


def check(local, **spec):
    plan = local.plan("true", **spec)
    return local.backend.admission.check(plan.run, plan.spec)


@pytest.mark.parametrize(("resource", "amount"), [("cpu", "3"), ("memory", "3Gi")])
async def test_a_run_waits_for_what_others_hold_even_after_a_restart(small, resource, amount):
    holder = await small.launch(HANG, replicas=2, resources={resource: amount})
    waiter = small.plan("echo ran", resources={resource: amount})
    await small.open()

    with pytest.raises(NoRoom, match="other runs hold 6"):
        await small.launch(waiter)
    assert (await small.backend.observe(waiter)).absent
    assert await small.lines(await small.launch("echo undeclared")) == ["undeclared"]

    await small.backend.stop(holder)
    await small.ended(holder)
    assert await small.lines(await small.launch(waiter)) == ["ran"]


async def test_launches_at_the_same_moment_do_not_share_the_same_room(small):
    launches = [small.launch(HANG, resources={"cpu": "4"}) for _ in range(4)]

    results = await asyncio.gather(*launches, return_exceptions=True)

    assert [isinstance(result, NoRoom) for result in results] == [False, False, True, True]


async def test_a_run_larger_than_the_machine_is_warned_and_runs_alone(small):
    [warning] = check(small, replicas=2, resources={"cpu": "5"})
    assert "10 CPUs, and this machine has 8" in warning
    assert check(small, replicas=2, resources={"cpu": "4", "memory": "4Gi"}) == []
    other = await small.launch(HANG, resources={"memory": "1Gi"})
    large = small.plan(HANG, resources={"cpu": "10"})

    with pytest.raises(NoRoom):
        await small.launch(large)
    await small.backend.release(other.key)
    await small.launch(large)
    with pytest.raises(NoRoom):
        await small.launch(other)


@pytest.mark.parametrize(
    ("spec", "caller", "expected"),
    [
        ({"replicas": 3}, {}, "2"),
        ({"roles": {"worker": {"replicas": 2, "processes_per_replica": 4}}}, {}, "1"),
        ({"resources": {"cpu": "3500m"}}, {}, "3"),
        ({"resources": {"cpu": "100m"}}, {}, "1"),
        ({"env": {"OMP_NUM_THREADS": "7"}}, {}, "7"),
        ({}, {"OMP_NUM_THREADS": "5"}, "5"),
    ],
)
async def test_threads_are_shared_fairly_unless_the_user_chose(small, spec, caller, expected):
    command = ["/bin/sh", "-c", "echo $OMP_NUM_THREADS"]

    plan = await small.launch(command, {"caller_environment": caller}, **spec)

    assert await small.lines(plan) == [expected]


async def test_ports_avoid_listeners_and_attempts_that_have_not_bound_theirs(local, monkeypatch):
    script = f'echo "$MLRUN_MASTER_PORT"; {HANG}'
    with socket.create_server(("127.0.0.1", 0)) as listener:
        busy = listener.getsockname()[1]
        monkeypatch.setattr(reservations, "_PORTS", range(busy, busy + 4))
        ports = []
        for _ in range(4):
            try:
                plan = await local.launch(script)
            except NoRoom:
                break
            ports.append(int((await local.printed(plan, "ready")).split()[0]))
            await local.open()

    assert ports
    assert len({busy, *ports}) == len(ports) + 1


async def test_replicas_get_gpus_of_their_own(with_gpus):
    roles = {"worker": {"replicas": 2, "resources": {"gpu": "1"}}, "logger": {"replicas": 1}}
    first = await with_gpus.launch(SHOW_GPUS, roles=roles)
    await with_gpus.open()
    second = await with_gpus.launch(SHOW_GPUS, resources={"nvidia.com/gpu": "2"})

    assert await gpus_of(with_gpus, first) == ["[0]", "[1]", "[]"]
    assert await gpus_of(with_gpus, second) == ["[2,3]"]
    assert await gpus_of(with_gpus, await with_gpus.launch(SHOW_GPUS)) == ["[unset]"]
    with pytest.raises(NoRoom, match="hold 4 of this machine's 4"):
        await with_gpus.launch(SHOW_GPUS, resources={"gpu": "1"})


async def test_only_gpus_that_the_service_and_the_caller_can_see_are_used(with_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,GPU-2abc,3")
    await with_gpus.open()
    inputs = {"caller_environment": {**os.environ, "CUDA_VISIBLE_DEVICES": "0,2"}}

    plan = await with_gpus.launch(SHOW_GPUS, inputs, resources={"gpu": "1"})

    assert await gpus_of(with_gpus, plan) == ["[2]"]
    assert await gpus_of(with_gpus, await with_gpus.launch(SHOW_GPUS)) == ["[1,2,3]"]
    with pytest.raises(LaunchRejected, match="CUDA_VISIBLE_DEVICES"):
        await with_gpus.launch(SHOW_GPUS, inputs, resources={"gpu": "2"})
    with pytest.raises(FailedPrecondition, match=r"needs 4 GPUs.* 3 "):
        check(with_gpus, replicas=4, resources={"gpu": "1"})


async def test_what_the_machine_cannot_give_is_refused_or_warned_of(small):
    with pytest.raises(FailedPrecondition, match=r"needs 1 GPU,.* none "):
        check(small, resources={"gpu": "1"})
    with pytest.raises(FailedPrecondition, match="1025 replicas"):
        check(small, replicas=1025)
    assert check(small, resources={"rdma/hca": "1"}) == [
        "A local run neither reserves nor limits rdma/hca."
    ]
