"""Reads from a launcher's variables which rank this process is, and of which job."""

import os
import re

_LEADER_VARIABLE = "MLRUN_LEADER"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _number(*variables: str) -> int | None:
    texts = (os.environ.get(variable, "") for variable in variables)
    return next((int(text) for text in texts if text.isdecimal()), None)


def managed_rank() -> int | None:
    """None stands for the replica's first rank, which the service knows."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _number("RANK")
    if _number("MLRUN_WORLD_SIZE") == 1:  # Any other ranks were started by the script itself.
        return _number("RANK") or _number("LOCAL_RANK")
    return None


def rank() -> int:
    slurm = ["SLURM_PROCID"] if (_number("SLURM_STEP_NUM_TASKS") or 1) > 1 else []
    return _number("RANK", "OMPI_COMM_WORLD_RANK", *slurm, "LOCAL_RANK") or 0


def announce_lead(run_id: str, request_id: str) -> None:
    """Let ranks that this process starts itself, as Lightning does, join its run."""
    os.environ[_LEADER_VARIABLE] = f"{run_id} {request_id}"


def withdraw_lead() -> None:
    os.environ.pop(_LEADER_VARIABLE, None)


def leader() -> list[str]:
    """What the leader announced, if this is one of its ranks. Other launchers set RANK."""
    is_follower = _number("LOCAL_RANK") and "RANK" not in os.environ
    return os.environ.get(_LEADER_VARIABLE, "").split() if is_follower else []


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
