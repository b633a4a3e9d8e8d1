"""Gathers the output directories of an attempt's replicas into one."""

import asyncio
from pathlib import Path

from mlrun_service.backends.base import AttemptPlan, OutputsLost
from mlrun_service.backends.kubernetes.api import ApiError
from mlrun_service.backends.kubernetes.attempt import Attempt
from mlrun_service.backends.kubernetes.layout import output_dir
from mlrun_service.backends.kubernetes.namespace import Namespace
from mlrun_service.backends.kubernetes.transfer import CommandFailed, collect_outputs
from mlrun_service.runs.replicas import ReplicaPlan

LOSS_NOTE = "MISSING-OUTPUTS.txt"
_PAUSES = (0.5, 1, 2, 4, 8)


async def fetch_outputs(namespace: Namespace, plan: AttemptPlan, target: Path) -> None:
    """The lowest rank wins. If only some replicas' files are lost, a note among them says so."""
    await namespace.in_sync()
    if not (attempt := namespace.attempt(plan)):
        raise OutputsLost("The attempt's pods are gone, and their files with them.")
    losses = []
    collected = False
    verdicts = await namespace.verdicts(attempt, plan.replicas)
    for replica, verdict in zip(plan.replicas, verdicts, strict=True):
        pods = attempt.pods_of(replica.name)
        if pods and not pods[0].start_time and not verdict.replica.HasField("exit_code"):
            continue  # it never ran
        try:
            await _collect(namespace, attempt, replica, output_dir(plan.spec), target)
            collected = True
        except OutputsLost as error:
            losses.append(f"The files of {replica.name} are lost: {error}")
    if losses and not collected:
        raise OutputsLost(losses[0])
    if losses:
        with (target / LOSS_NOTE).open("a") as note:
            note.writelines(f"{each}\n" for each in losses)


async def _collect(
    namespace: Namespace, attempt: Attempt, replica: ReplicaPlan, directory: str, target: Path
) -> None:
    for pause in _PAUSES:
        pods = attempt.pods_of(replica.name)
        if not pods or pods[0].gone or pods[0].deleting:
            raise OutputsLost("its pod was deleted before they were collected.")
        if not pods[0].keeps_outputs:
            raise OutputsLost("its pod stopped holding them before they were collected.")
        try:
            return await collect_outputs(namespace.api, pods[0].name, directory, target)
        except (ApiError, CommandFailed) as error:
            if isinstance(error, ApiError) and error.status in (401, 429):
                raise
            # The container may not be up yet, or the node may be gone for good.
            problem = str(error)
        await asyncio.sleep(pause)
        await namespace.refresh(attempt.key)  # raises if the API server itself is in trouble
    raise OutputsLost(problem)
