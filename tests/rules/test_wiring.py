import json

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.backends.base import AttemptKey, AttemptPlan
from mlrun_service.runs.names import RunName
from mlrun_service.runs.spec_rules import fill_defaults
from mlrun_service.runs.wiring import Address


def plan(configs=None, **fields):
    spec = RunSpec(**fields)
    fill_defaults(spec)
    return AttemptPlan(AttemptKey("uid", 2), RunName("p", "l", "r"), spec, configs or {})


def wired(**fields):
    attempt = plan(**fields)
    return attempt.environments({each.name: Address(each.name, 7) for each in attempt.replicas})


def picked(environments, *names):
    return {replica: [env.get(name) for name in names] for replica, env in environments.items()}


def test_pytorch_has_kubeflows_ranks():
    roles = {
        "worker": {"replicas": 2, "processes_per_replica": 4},
        "master": {},
        "board": {"auxiliary": True},
    }
    names = ("MASTER_ADDR", "RANK", "WORLD_SIZE", "PET_NNODES", "PET_NPROC_PER_NODE")

    assert picked(wired(framework="PYTORCH", roles=roles), *names) == {
        "master-0": ["master-0", "0", "9", "3", "1"],
        "worker-0": ["master-0", "1", "9", "3", "4"],
        "worker-1": ["master-0", "2", "9", "3", "4"],
        "board-0": [None] * 5,
    }


def test_without_a_master_worker_0_is_it():
    environments = wired(framework="XGBOOST", roles={"worker": {"replicas": 2}})

    assert picked(environments, "MASTER_ADDR", "RANK", "WORKER_ADDRS") == {
        "worker-0": ["worker-0", "0", "worker-0,worker-1"],
        "worker-1": ["worker-0", "1", "worker-0,worker-1"],
    }


def test_jax_has_its_coordinator_without_a_port():
    env = wired(framework="JAX", roles={"worker": {"replicas": 2}})["worker-1"]
    names = ("COORDINATOR_ADDRESS", "COORDINATOR_PORT", "NUM_PROCESSES", "PROCESS_ID")

    assert [env[name] for name in names] == ["worker-0", "7", "2", "1"]


def test_tf_config_lists_every_role_and_is_unset_for_one_replica():
    roles = {role: {} for role in ("ps", "chief", "worker", "evaluator")}

    assert json.loads(wired(framework="TENSORFLOW", roles=roles)["ps-0"]["TF_CONFIG"]) == {
        "cluster": {role: [f"{role}-0:7"] for role in roles},
        "task": {"type": "ps", "index": 0},
        "environment": "cloud",
    }
    assert "TF_CONFIG" not in wired(framework="TENSORFLOW")["worker-0"]


def test_only_configs_are_replaced_in_a_command_and_only_once():
    attempt = plan({"lr": "{a}", "a": "1"}, command=["--lr={lr}", "{a}{b}", "{{a}}", "{}"])

    assert attempt.replicas[0].command == ("--lr={a}", "1{b}", "{1}", "{}")
