"""Which specs this machine can run, and what it would start for one."""

from dataclasses import dataclass

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.backends.base import AttemptPlan, LaunchInputs, LaunchRejected, NoRoom
from mlrun_service.backends.local.job import Layout, build_job
from mlrun_service.backends.local.machine import Machine
from mlrun_service.backends.local.reservations import reserve, total
from mlrun_service.runs.errors import FailedPrecondition
from mlrun_service.runs.names import RunName
from mlrun_service.runs.quantity import format_bytes
from mlrun_service.runs.replicas import GPU, plan_replicas

MAX_REPLICAS = 1024


@dataclass
class LocalAdmission:
    machine: Machine
    layout: Layout

    def check(self, run: RunName, spec: RunSpec) -> list[str]:
        if (count := sum(role.replicas for role in spec.roles.values())) > MAX_REPLICAS:
            raise FailedPrecondition(
                f"spec.roles: {count} replicas are more than the {MAX_REPLICAS} that a local run"
                " may have. Ask for fewer, or use --on kubernetes."
            )
        replicas = plan_replicas(spec, {})
        if (gpus := total(replicas, GPU)) > len(self.machine.gpus()):
            raise FailedPrecondition(
                f"spec.resources: the run needs {gpus:f} GPU{'s' if gpus > 1 else ''}, and"
                f" nvidia-smi showed the service {len(self.machine.gpus()) or 'none'} when it"
                " started. Ask for fewer, or use --on kubernetes."
            )
        warnings = []
        alone = "It will run when no other run that declares CPU or memory does."
        if (cpus := total(replicas, "cpu")) > self.machine.cpus:
            warnings.append(
                f"The run asks for {float(cpus):g} CPUs, and this machine has"
                f" {self.machine.cpus:g}. {alone}"
            )
        if (memory := total(replicas, "memory")) > self.machine.memory:
            warnings.append(
                f"The run asks for {format_bytes(memory)} of memory, and this machine has"
                f" {format_bytes(self.machine.memory)}. {alone}"
            )
        declared = {name for replica in replicas for name in replica.resources}
        if ignored := sorted(declared - {"cpu", "memory", GPU}):
            warnings.append(f"A local run neither reserves nor limits {', '.join(ignored)}.")
        return warnings

    def preview(self, plan: AttemptPlan) -> str:
        import yaml

        try:
            reservation = reserve(self.machine, [], plan.replicas, {})
        except (LaunchRejected, NoRoom) as error:
            raise FailedPrecondition(str(error)) from None
        inputs = LaunchInputs(secrets=dict.fromkeys(plan.spec.secrets, "(secret)"))
        job = build_job(plan, inputs, reservation, self.machine, self.layout)
        replicas = {
            replica.name: {"command": each["command"], "env": dict(sorted(each["env"].items()))}
            for replica, each in zip(plan.replicas, job["replicas"], strict=True)
        }
        described = {"working_dir": job["working_dir"], "replicas": replicas}
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        return "# Local processes. Ports and GPUs are chosen again at launch.\n" + yaml.dump(
            described, Dumper=dumper, sort_keys=False, allow_unicode=True
        )
