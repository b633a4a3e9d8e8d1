"""The environment variables through which replicas learn who they are and find each other."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs.names import RunName
from mlrun_service.runs.replicas import DEFAULT_ROLE, FRAMEWORK_ROLES, GPU, ReplicaPlan


class Address(NamedTuple):
    """Where peers reach a replica, and a port that is free for it to listen on."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


Environment = dict[str, str]
_Gang = Sequence[tuple[ReplicaPlan, Address]]

# For backends in which each replica has a host of its own. These are Kubeflow's.
CONVENTIONAL_PORTS: Mapping[int, int] = {
    RunSpec.FRAMEWORK_UNSPECIFIED: 29500,
    RunSpec.PYTORCH: 23456,
    RunSpec.TENSORFLOW: 2222,
    RunSpec.JAX: 6666,
    RunSpec.XGBOOST: 9999,
}


def replica_environments(
    run: RunName,
    attempt: int,
    framework: int,
    user_configs: Mapping[str, str],
    replicas: Sequence[ReplicaPlan],
    addresses: Mapping[str, Address],
) -> dict[str, Environment]:
    """Each replica's variables by its name, the spec's `env` included and winning.

    The backend adds the secrets, and the paths that only it knows: MLRUN_CHECKPOINT_DIR,
    MLRUN_CODE_DIR and MLRUN_OUTPUT_DIR.
    """
    wired_roles = FRAMEWORK_ROLES.get(framework, ())
    gang = [(each, addresses[each.name]) for each in replicas if each.role in wired_roles]
    wiring = _FRAMEWORKS[framework](gang) if gang else []
    wired = {each.name: env for (each, _), env in zip(gang, wiring, strict=True)}
    leader = addresses[replicas[0].name]
    shared = {
        "PYTHONUNBUFFERED": "1",
        "MLRUN_RUN": str(run),
        "MLRUN_RUN_ID": run.id,
        "MLRUN_ATTEMPT": str(attempt),
        "MLRUN_CONFIG": json.dumps(dict(user_configs), sort_keys=True),
        "MLRUN_WORLD_SIZE": str(len(replicas)),
        "MLRUN_MASTER_ADDR": leader.host,
        "MLRUN_MASTER_PORT": str(leader.port),
    }
    return {
        replica.name: {
            **shared,
            "MLRUN_ROLE": replica.role,
            "MLRUN_INDEX": str(replica.index),
            "MLRUN_RANK": str(replica.rank),
            **wired.get(replica.name, {}),
            **replica.env,
        }
        for replica in replicas
    }


def _ranks(gang: _Gang) -> list[Environment]:
    master = gang[0][1]
    world_size = sum(replica.processes or 1 for replica, _ in gang)
    return [
        {
            "MASTER_ADDR": master.host,
            "MASTER_PORT": str(master.port),
            "WORLD_SIZE": str(world_size),
            "RANK": str(rank),
        }
        for rank in range(len(gang))
    ]


def _pytorch(gang: _Gang) -> list[Environment]:
    return [
        {
            **env,
            "LOCAL_RANK": "0",
            "PET_MASTER_ADDR": env["MASTER_ADDR"],
            "PET_MASTER_PORT": env["MASTER_PORT"],
            "PET_NODE_RANK": env["RANK"],
            "PET_NNODES": str(len(gang)),
            # Not `auto`: without GPUs that starts a process for every core of the machine.
            "PET_NPROC_PER_NODE": str(replica.processes or int(replica.resources.get(GPU, 1))),
        }
        for (replica, _), env in zip(gang, _ranks(gang), strict=True)
    ]


def _xgboost(gang: _Gang) -> list[Environment]:
    workers = [address for replica, address in gang if replica.role == DEFAULT_ROLE]
    peers = {}
    if workers:
        peers["WORKER_PORT"] = str(workers[-1].port)
        peers["WORKER_ADDRS"] = ",".join(address.host for address in workers)
    return [env | peers for env in _ranks(gang)]


def _jax(gang: _Gang) -> list[Environment]:
    coordinator = gang[0][1]
    return [
        {
            "COORDINATOR_ADDRESS": coordinator.host,
            "COORDINATOR_PORT": str(coordinator.port),
            "NUM_PROCESSES": str(len(gang)),
            "PROCESS_ID": str(rank),
            "JAX_COORDINATOR_ADDRESS": str(coordinator),
            "JAX_NUM_PROCESSES": str(len(gang)),
            "JAX_PROCESS_ID": str(rank),
        }
        for rank in range(len(gang))
    ]


def _tensorflow(gang: _Gang) -> list[Environment]:
    if len(gang) == 1:
        return [{}]
    cluster: dict[str, list[str]] = {}
    for replica, address in gang:
        cluster.setdefault(replica.role, []).append(str(address))
    return [
        {
            "TF_CONFIG": json.dumps(
                {
                    "cluster": cluster,
                    "task": {"type": replica.role, "index": replica.index},
                    "environment": "cloud",
                }
            )
        }
        for replica, _ in gang
    ]


_FRAMEWORKS: Mapping[int, Callable[[_Gang], list[Environment]]] = {
    RunSpec.PYTORCH: _pytorch,
    RunSpec.TENSORFLOW: _tensorflow,
    RunSpec.JAX: _jax,
    RunSpec.XGBOOST: _xgboost,
}
