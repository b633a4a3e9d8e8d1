"""Memory limits, and the samples of CPU, memory and GPU use."""

import os
import re
import subprocess
import sys

import pytest

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.local.supervisor.monitor import KernelKills
from mlrun_service.backends.local.supervisor.output import OutputWriter
from mlrun_service.backends.local.supervisor.replica import Replica as SupervisedReplica

# The calls of nvml.h that the sampler makes, for two GPUs. The caller runs on the second.
NVML = """
#include <unistd.h>
typedef struct { unsigned gpu, memory; } rates;
typedef struct { unsigned long long total, free, used; } sizes;
typedef struct { unsigned pid; unsigned long long used; } process;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned n, long *device) { *device = n + 1; return n > 1; }
int nvmlDeviceGetUtilizationRates(long device, rates *out) { out->gpu = 30 * device; return 0; }
int nvmlDeviceGetMemoryInfo(long device, sizes *out) { out->used = device << 32; return 0; }
int nvmlDeviceGetComputeRunningProcesses(long device, unsigned *count, process *out) {
  out[0].pid = 1, out[1].pid = getpid(), *count = device;
  return 0;
}
"""


def python(source):
    return [sys.executable, "-Sc", source]


async def sample_of(local, plan):
    output = await local.printed(plan, "host_memory_utilization", samples=True)
    [line, *_] = re.findall("^\x1fmlrun-system (.*)", output, re.MULTILINE)
    return {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", line)}


async def test_a_tree_that_outgrows_its_memory_is_killed(local):
    program = "import os, time; os.fork(); os.fork(); x = b'x' * (30 << 20); time.sleep(600)"

    plan = await local.launch(python(program), resources={"memory": "100Mi"})

    [replica] = await local.ended(plan)
    assert (replica.cause, replica.exit_code) == (Replica.OUT_OF_MEMORY, 137)
    assert "limit is 100Mi" in replica.message


async def test_a_sample_covers_the_whole_tree_and_waits_for_the_end_of_a_line(local):
    program = """
import os, time
if not os.fork():
    x = b"x" * (40 << 20)
    while True:
        pass
while True:
    print("half", end="")
    time.sleep(0.2)
    os.write(1, b" a line\\n")
"""
    plan = await local.launch(python(program))

    sample = await sample_of(local, plan)

    assert 0 < sample["cpu_cores"] < 2
    assert 0 < sample["memory_bytes"] < 100 << 20
    assert 0 < sample["host_cpu_utilization"] <= 100
    assert 0 < sample["host_memory_utilization"] < 100
    await local.backend.stop(plan)
    assert set((await local.lines(plan))[:-1]) == {"half a line"}


@pytest.mark.parametrize(("kills", "cause"), [(4, "SIGNALED"), (5, "OUT_OF_MEMORY")])
def test_a_sigkill_is_blamed_on_memory_only_if_the_kernel_just_killed(tmp_path, kills, cause):
    vmstat = tmp_path / "vmstat"
    vmstat.write_text("pgfault 9\noom_kill 3\n")
    kernel = KernelKills(str(vmstat))
    vmstat.write_text("pgfault 9\noom_kill 4\n")
    kernel.note()
    kernel.note()
    vmstat.write_text(f"pgfault 9\noom_kill {kills}\n")
    kernel.note()
    job = {"command": ["/bin/sh", "-c", "kill -9 $$"], "env": {}, "mark": ""}
    replica = SupervisedReplica(0, job, OutputWriter(str(tmp_path), 100))
    replica.start({"base_env": {}, "working_dir": "/", "output_dir": ""})

    replica.leader_exited(os.waitpid(replica.leader.pid, 0)[1], 0, kernel.any_lately())

    os.close(replica.pipe)
    assert (replica.cause, replica.exit_code) == (cause, 137)


if sys.platform == "linux":

    async def test_shared_pages_count_once_and_mapped_files_not_at_all(local):
        program = """
import mmap, os, time
with open("data", "w+b") as file:
    file.truncate(120 << 20)
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped.find(b"x")
shared = b"x" * (50 << 20)
if os.fork() and os.fork() and os.fork():
    print("ready")
    time.sleep(1.2)
else:
    time.sleep(600)
"""
        plan = await local.launch(python(program), resources={"memory": "100Mi"})

        [replica] = await local.ended(plan)
        assert (replica.cause, replica.exit_code) == (Replica.EXITED, 0)

    @pytest.mark.tools
    def test_gpu_use_is_read_through_nvml(tmp_path):
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
        subprocess.run(compiler, input=NVML, text=True, check=True)
        program = """
from mlrun_client.system_monitor import Sampler, own_process_tree
for gpus in (["0", "1"], []):
    sample = Sampler(gpus).sample(own_process_tree())
    print(sample["gpu_utilization"], sample["gpu_memory_bytes"] >> 30)
"""
        output = subprocess.check_output(
            [sys.executable, "-c", program], env={"LD_LIBRARY_PATH": str(tmp_path)}, text=True
        )

        assert output.splitlines() == ["45.0 12", "60.0 8"]
