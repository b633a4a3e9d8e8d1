"""What this machine has for runs to share."""

import contextlib
import logging
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Self

import psutil

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Machine:
    cpus: Decimal
    memory: int
    gpu_uuids: Mapping[str, str] = field(default_factory=dict)  # by nvidia-smi's index
    visible_gpus: str | None = None  # the service's own CUDA_VISIBLE_DEVICES

    @classmethod
    def detect(cls) -> Self:
        cpus = Decimal(os.cpu_count() or 1)
        memory = psutil.virtual_memory().total
        if sys.platform == "linux":
            cpus = Decimal(len(os.sched_getaffinity(0)))
        # A container's limits. Each file says "max" where there is none.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
            cpus = min(cpus, round(Decimal(quota) / period, 3))
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return cls(cpus, memory, _list_gpus(), os.environ.get(VISIBLE_GPUS))

    def gpus(self, visible: str | None = None) -> list[str]:
        """The GPUs that both the service and a CUDA_VISIBLE_DEVICES of `visible` can see."""
        ours = self._resolve(self.visible_gpus)
        return ours if visible is None else [gpu for gpu in self._resolve(visible) if gpu in ours]

    def _resolve(self, visible: str | None) -> list[str]:
        if visible is None:
            return list(self.gpu_uuids)
        found = []
        for entry in map(str.strip, visible.split(",")):
            matches = [
                index
                for index, uuid in self.gpu_uuids.items()
                if entry == index or (entry.startswith("GPU-") and uuid.startswith(entry))
            ]
            if entry.startswith("MIG-") and self.gpu_uuids:
                matches = [entry]
            # CUDA too ignores all that follows an entry which names no one device.
            if len(matches) != 1:
                break
            found += matches
        return list(dict.fromkeys(found))


def _list_gpus() -> dict[str, str]:
    command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except FileNotFoundError:
        return {}
    except (OSError, subprocess.SubprocessError) as error:
        _log.warning("Local runs get no GPUs, because nvidia-smi failed: %s", error)
        return {}
    rows = (line.partition(",") for line in listing.stdout.splitlines())
    return {index.strip(): uuid.strip() for index, _, uuid in rows if index.strip().isdigit()}
