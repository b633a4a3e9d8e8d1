"""Samples the CPU, memory and GPU use of a set of processes.

Supervisors and training processes import it, so it needs only the standard library and psutil.
"""

import contextlib
import ctypes
import functools
import sys
import time
from collections.abc import Iterable, Sequence

import psutil


def own_process_tree() -> list[int]:
    process = psutil.Process()
    return [each.pid for each in (process, *process.children(recursive=True))]


def memory_in_use(pids: Iterable[int]) -> int:
    """Bytes that the kernel cannot just drop: shared pages count once, and mapped files never."""
    used = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            if sys.platform == "linux":
                used += _linux_memory(pid)
            else:
                used += _other_memory(psutil.Process(pid))
    return used


def _linux_memory(pid: int) -> int:
    with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        kib = {row[0]: int(row[1]) for row in map(bytes.split, file) if row[-1] == b"kB"}
    if b"Pss_Anon:" in kib:
        return 1024 * (kib[b"Pss_Anon:"] + kib[b"Pss_Shmem:"])
    # Kernels before 5.3 do not split the proportional size by kind.
    return 1024 * min(kib.get(b"Pss:", 0), kib.get(b"Anonymous:", 0))


def _other_memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().uss)
    except psutil.AccessDenied:
        # macOS shows the unique size only to root.
        return int(process.memory_info().rss)


class Sampler:
    """Each sample covers the time since the one before; the first, since the processes began.

    `gpus` are NVML indexes or UUIDs. Without any, it reports the GPUs that the processes use.
    """

    def __init__(self, gpus: Sequence[str] = ()) -> None:
        self._gpus = gpus
        self._time: float | None = None
        self._cpu_seconds = 0.0
        self._host_seconds: tuple[float, float] | None = None

    def sample(self, pids: Iterable[int]) -> dict[str, float]:
        pids = list(pids)
        cores = self._cpu_cores(pids)
        sample = {
            "cpu_cores": round(cores, 2),
            "memory_bytes": memory_in_use(pids),
            "host_cpu_utilization": round(self._host_cpu_utilization(), 1),
            "host_memory_utilization": psutil.virtual_memory().percent,
        }
        if nvml := _nvml():
            sample |= nvml.sample(self._gpus, set(pids))
        return sample

    def _cpu_cores(self, pids: list[int]) -> float:
        now, seconds, age = time.monotonic(), 0.0, 0.0
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                # With the times of reaped children, short-lived workers count too.
                seconds += sum(process.cpu_times()[:4])
                if self._time is None:
                    age = max(age, _age(process))
        elapsed = age if self._time is None else now - self._time
        used = seconds - self._cpu_seconds
        self._time, self._cpu_seconds = now, seconds
        return max(used, 0) / elapsed if elapsed > 0 else 0.0

    def _host_cpu_utilization(self) -> float:
        if self._host_seconds is None:
            self._host_seconds = _first_host_seconds()
        (busy_before, all_before), (busy, total) = self._host_seconds, _host_seconds()
        self._host_seconds = busy, total
        share = (busy - busy_before) / (total - all_before) if total > all_before else 0.0
        return 100 * min(max(share, 0.0), 1.0)


def _age(process: psutil.Process) -> float:
    if sys.platform == "linux":
        # The boot time within `create_time` is cut to whole seconds.
        started = process.create_time() - psutil.boot_time()
        return time.clock_gettime(time.CLOCK_BOOTTIME) - started
    return time.time() - process.create_time()


def _host_seconds() -> tuple[float, float]:
    """Busy and total CPU seconds since boot."""
    times = psutil.cpu_times()._asdict()
    # Linux counts guests' time within `user` and `nice` as well.
    total = sum(seconds for name, seconds in times.items() if not name.startswith("guest"))
    return total - times["idle"] - times.get("iowait", 0), total


@functools.cache
def _first_host_seconds() -> tuple[float, float]:
    """A starting point far enough back for the kernel's ticks to have moved."""
    seconds = _host_seconds()
    time.sleep(0.1)
    return seconds


class _Utilization(ctypes.Structure):
    _fields_ = (("gpu", ctypes.c_uint), ("memory", ctypes.c_uint))


class _Memory(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ulonglong) for name in ("total", "free", "used"))


class _GpuProcess(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_uint), ("used", ctypes.c_ulonglong))


class _Nvml:
    """The few calls that we need of NVIDIA's management library. Each returns 0 on success."""

    _MAX_PROCESSES = 256

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def sample(self, gpus: Sequence[str], pids: set[int]) -> dict[str, float]:
        """The mean utilization and total memory in use of whole devices."""
        devices = [device for gpu in gpus or self._indexes() if (device := self._device(gpu))]
        if not gpus:
            devices = [device for device in devices if pids & self._pids(device)]
        percents, sizes = [], []
        for device in devices:
            rates, memory = _Utilization(), _Memory()
            if not self._library.nvmlDeviceGetUtilizationRates(device, ctypes.byref(rates)):
                percents.append(rates.gpu)
            if not self._library.nvmlDeviceGetMemoryInfo(device, ctypes.byref(memory)):
                sizes.append(memory.used)
        sample = {"gpu_utilization": round(sum(percents) / len(percents), 1)} if percents else {}
        return sample | ({"gpu_memory_bytes": sum(sizes)} if sizes else {})

    def _indexes(self) -> list[str]:
        count = ctypes.c_uint()
        self._library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        return [str(index) for index in range(count.value)]

    def _device(self, gpu: str) -> ctypes.c_void_p | None:
        device = ctypes.c_void_p()
        if gpu.isdecimal():
            failed = self._library.nvmlDeviceGetHandleByIndex_v2(int(gpu), ctypes.byref(device))
        else:
            failed = self._library.nvmlDeviceGetHandleByUUID(gpu.encode(), ctypes.byref(device))
        return None if failed else device

    def _pids(self, device: ctypes.c_void_p) -> set[int]:
        count = ctypes.c_uint(self._MAX_PROCESSES)
        found = (_GpuProcess * self._MAX_PROCESSES)()
        if self._library.nvmlDeviceGetComputeRunningProcesses(device, ctypes.byref(count), found):
            return set()
        return {process.pid for process in found[: count.value]}


@functools.cache
def _nvml() -> _Nvml | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    return None if library.nvmlInit_v2() else _Nvml(library)
