"""Turns an attempt's plan into the job that its supervisor carries out."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

import mlrun_client
from mlrun_service.backends.base import AttemptKey, AttemptPlan, LaunchInputs
from mlrun_service.backends.local.machine import VISIBLE_GPUS, Machine
from mlrun_service.backends.local.reservations import Reservation
from mlrun_service.backends.local.supervisor.protocol import Job, ReplicaJob
from mlrun_service.runs.quantity import format_bytes
from mlrun_service.runs.replicas import GPU, ReplicaPlan, stop_grace_seconds
from mlrun_service.runs.wiring import Address

OUTPUT_CAP_BYTES = 2 * 1024**3

_MINIMAL_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TMPDIR")
# The last two would be wrong for a run that was launched from inside another.
_WITHHELD_VARIABLES = ("MLRUN_TOKEN", "MLRUN_CODE_DIR", "MLRUN_OUTPUT_DIR")


@dataclass(frozen=True)
class Layout:
    """Where things are within the backend's directory."""

    root: Path

    @property
    def attempts(self) -> Path:
        return self.root / "attempts"

    def attempt(self, key: AttemptKey) -> Path:
        return self.attempts / f"{key.uid}-{key.number}"

    def code(self, plan: AttemptPlan) -> Path | None:
        """Where the snapshot is unpacked. It has the last name of `mount_path`, if that is set."""
        if not (plan.snapshot or plan.spec.HasField("code")):
            return None
        return self.attempt(plan.key) / "code" / _mount(plan).name

    def run(self, uid: str) -> Path:
        return self.root / "runs" / uid

    def checkpoints(self, uid: str) -> Path:
        return self.run(uid) / "checkpoints"

    def scratch(self, uid: str) -> Path:
        return self.run(uid) / "work"

    def working_dir(self, plan: AttemptPlan) -> Path:
        return self.code(plan) or Path(plan.spec.local.working_dir or self.scratch(plan.key.uid))

    def output_dir(self, plan: AttemptPlan) -> Path:
        wanted = _relocate(plan.spec.output_dir, _mount(plan), self.code(plan))
        return self.working_dir(plan) / wanted


def build_job(
    plan: AttemptPlan,
    inputs: LaunchInputs,
    reservation: Reservation,
    machine: Machine,
    layout: Layout,
) -> Job:
    working_dir = layout.working_dir(plan)
    output_dir = str(layout.output_dir(plan)) if plan.spec.output_dir else ""
    base_env = _inherited(inputs.caller_environment) | {"PWD": str(working_dir)}
    ours = {
        "MLRUN_SMON": "supervisor",
        "MLRUN_CHECKPOINT_DIR": str(layout.checkpoints(plan.key.uid)),
    }
    if code := layout.code(plan):
        ours["MLRUN_CODE_DIR"] = str(code)
    if output_dir:
        ours["MLRUN_OUTPUT_DIR"] = output_dir
    addresses = {
        replica.name: Address("127.0.0.1", port)
        for replica, port in zip(plan.replicas, reservation.ports, strict=True)
    }
    wiring = plan.environments(addresses)
    processes = sum(map(_processes, plan.replicas))
    any_gpus = any(reservation.gpus)
    replicas = []
    for replica, gpus in zip(plan.replicas, reservation.gpus, strict=True):
        own = {name: _relocate(value, _mount(plan), code) for name, value in replica.env.items()}
        env = {**ours, **wiring[replica.name], **own, **inputs.secrets}
        if "OMP_NUM_THREADS" not in base_env:
            env.setdefault("OMP_NUM_THREADS", str(_fair_threads(replica, processes, machine)))
        if any_gpus:
            # By default CUDA numbers the fastest GPU first, unlike nvidia-smi.
            env |= {VISIBLE_GPUS: ",".join(gpus), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        elif machine.visible_gpus is not None:
            visible = env.get(VISIBLE_GPUS, base_env.get(VISIBLE_GPUS))
            env[VISIBLE_GPUS] = ",".join(machine.gpus(visible))
        memory = int(replica.resources.get("memory", 0))
        replicas.append(
            ReplicaJob(
                mark=f"{plan.key.uid}/{plan.key.number}/{replica.name}",
                command=[_relocate(word, _mount(plan), code) for word in replica.command],
                env=env,
                memory_limit=memory,
                memory_limit_text=format_bytes(memory),
                gpus=list(gpus),
            )
        )
    return Job(
        replicas=replicas,
        base_env=base_env,
        working_dir=str(working_dir),
        output_dir=output_dir,
        stop_grace=stop_grace_seconds(plan.spec),
        time_limit=inputs.time_limit,
        output_cap=OUTPUT_CAP_BYTES,
        library_paths=[str(Path(each.__path__[0]).parent) for each in (psutil, mlrun_client)],
    )


def _mount(plan: AttemptPlan) -> Path:
    return Path(os.path.normpath(Path("/", plan.spec.code.mount_path)))


def _relocate(text: str, mount: Path, code: Path | None) -> str:
    """Point paths that a spec wrote for a container's `mount` at the code on this machine."""
    if not (code and mount.name):
        return text
    if mount.parent.name and text == str(mount.parent):
        return str(code.parent)
    return re.sub(rf"(?<![\w./}}-]){re.escape(str(mount))}(?![\w.-])", lambda _: str(code), text)


def _inherited(caller: Mapping[str, str]) -> dict[str, str]:
    if not caller:
        return {name: os.environ[name] for name in _MINIMAL_VARIABLES if name in os.environ}
    return {name: value for name, value in caller.items() if name not in _WITHHELD_VARIABLES}


def _processes(replica: ReplicaPlan) -> int:
    return replica.processes or int(replica.resources.get(GPU, 1))


def _fair_threads(replica: ReplicaPlan, all_processes: int, machine: Machine) -> int:
    if cpus := replica.resources.get("cpu"):
        return max(1, int(min(cpus, machine.cpus) / _processes(replica)))
    return max(1, int(machine.cpus / all_processes))
