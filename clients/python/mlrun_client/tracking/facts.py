"""The software and hardware that a run used, found without importing any of it."""

import contextlib
import os
import platform
import subprocess
import sys
from collections import Counter

_KEY_PACKAGES = frozenset(
    {
        *("accelerate", "catboost", "datasets", "deepspeed", "diffusers", "flash_attn", "flax"),
        *("jax", "jaxlib", "keras", "lightgbm", "lightning", "numpy", "optax", "pandas", "peft"),
        *("pytorch_lightning", "scikit_learn", "scipy", "tensorflow", "tensorflow_cpu", "timm"),
        *("torch", "torchvision", "transformers", "triton", "trl", "xgboost", "xgboost_cpu"),
    }
)


def script_directory() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    is_own = script and "-packages" not in script
    return os.path.dirname(os.path.abspath(script)) if script and is_own else os.path.abspath(".")


def software(directory: str) -> dict[str, str]:
    found = {"python": platform.python_version(), **_package_versions()}
    git = ("git", "-C", directory, "--no-optional-locks")
    if commit := _output(*git, "rev-parse", "HEAD"):
        found["git_commit"] = commit
        changes = _output(*git, "status", "--porcelain", "--untracked-files=no")
        if changes is not None:
            found["git_dirty"] = "true" if changes else "false"
    return found


def _package_versions() -> dict[str, str]:
    """From directory names: importlib.metadata alone takes longer to import than all of this."""
    versions: dict[str, str] = {}
    for directory in list(sys.path):
        with contextlib.suppress(OSError):
            for entry in os.listdir(directory or "."):
                name, _, version = entry.lower().removesuffix(".dist-info").partition("-")
                if entry.endswith(".dist-info") and name in _KEY_PACKAGES:
                    versions.setdefault(name.replace("_", "-"), version)
    return versions


def hardware() -> dict[str, str]:
    has_affinity = hasattr(os, "sched_getaffinity")
    found = {
        "host": platform.node(),
        "os": f"{platform.system()} {platform.release()}",
        "cpu": _cpu_model(),
        "cpu_count": str(len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()),
    }
    if hasattr(os, "sysconf"):
        found["memory_bytes"] = str(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return found | _gpus()


def _cpu_model() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _gpus() -> dict[str, str]:
    table = _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")
    if not table:
        return {}
    names = Counter(line.rpartition(", ")[0] for line in table.splitlines())
    return {
        "gpu": ", ".join(names),
        "gpu_count": str(names.total()),
        "gpu_driver": table.rpartition(", ")[2],
    }


def _output(*command: str) -> str | None:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.decode(errors="replace").strip()
