"""Reads from a launcher's variables which rank this process is, and of which job."""

import os
import re

# Set by a process that has a run, for ranks that it starts itself, as Lightning does.
LEADER_VARIABLE = "MLRUN_LEADER"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _number(*variables: str) -> int | None:
    texts = (os.environ.get(variable, "") for variable in variables)
    return next((int(text) for text in texts if text.isdecimal()), None)


def managed_rank() -> int | None:
    """Without torchrun, None: the service knows the replica's rank."""
    return _number("RANK") if "TORCHELASTIC_RUN_ID" in os.environ else None


def rank() -> int:
    return _number("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "LOCAL_RANK") or 0


def has_peers() -> bool:
    return (_number("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS") or 1) > 1


def was_restarted() -> bool:
    return bool(_number("TORCHELASTIC_RESTART_COUNT"))


def identity() -> str:
    """Text that all ranks of this launch have, and no other launch; empty if there is none."""
    get = os.environ.get
    if job := get("MLRUN_JOB"):
        return job
    # A --rdzv-id that a person chose is often the same for every launch.
    if _UUID.fullmatch(get("TORCHELASTIC_RUN_ID", "")):
        return os.environ["TORCHELASTIC_RUN_ID"]
    agent_file = get("TORCHELASTIC_ERROR_FILE", "")
    if "attempt_" in agent_file and get("WORLD_SIZE") == get("LOCAL_WORLD_SIZE"):
        return agent_file.rpartition("attempt_")[0]  # a temporary directory of this torchrun's
    if has_peers() and get("SLURM_JOB_ID") and get("SLURM_STEP_ID"):
        parts = ("CLUSTER_NAME", "JOB_ID", "STEP_ID", "RESTART_COUNT")
        return "/".join(get(f"SLURM_{part}", "") for part in parts)
    return ""
