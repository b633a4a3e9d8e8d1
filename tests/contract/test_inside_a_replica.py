"""What a replica finds when it starts, on every backend."""

import json
import uuid

from tests.contract.programs import CONNECT
from tests.support.service import Run

PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"


def environments(backend, **spec):
    run = backend.finish(backend.python(PRINT_ENVIRONMENT), **spec)
    assert run.run_phase == Run.COMPLETED, run.error_details
    return run, {each.replica: json.loads(each.text) for each in backend.service.stream_logs(run)}


def test_replicas_learn_who_they_are(backend):
    roles = {"master": 1, "worker": {"replicas": 2, "env": {"SHARED": "role's"}}}

    run, seen = environments(
        backend, framework="PYTORCH", roles=roles, env={"SHARED": "spec's"}, configs={"lr": "0.1"}
    )

    names = ("MLRUN_ROLE", "MLRUN_INDEX", "RANK", "PET_NODE_RANK", "SHARED")
    assert {replica: [env[name] for name in names] for replica, env in seen.items()} == {
        "master-0": ["master", "0", "0", "0", "spec's"],
        "worker-0": ["worker", "0", "1", "1", "role's"],
        "worker-1": ["worker", "1", "2", "2", "role's"],
    }
    assert len({(env["MASTER_ADDR"], env["MASTER_PORT"]) for env in seen.values()}) == 1
    for env in seen.values():
        assert (env["MLRUN_RUN"], env["MLRUN_ATTEMPT"]) == (run.name, "1")
        assert (env["WORLD_SIZE"], env["PYTHONUNBUFFERED"]) == ("3", "1")
        assert json.loads(env["MLRUN_CONFIG"]) == {"lr": "0.1"}
        assert backend.service.token not in json.dumps(env)


def test_tensorflow_replicas_agree_on_the_cluster(backend):
    _, seen = environments(backend, framework="TENSORFLOW", roles={"worker": 2})

    first, second = (json.loads(seen[f"worker-{index}"]["TF_CONFIG"]) for index in (0, 1))
    assert first["cluster"] == second["cluster"]
    assert len(set(first["cluster"]["worker"])) == 2
    assert [first["task"], second["task"]] == [{"type": "worker", "index": n} for n in (0, 1)]


def test_arguments_and_variables_arrive_as_they_were_written(backend):
    words = ["$(HOME) $$ $HOME", "two  words", "", "'\"\\*", "{other}", "naïve ✓"]
    program = "import json, os, sys; print(json.dumps([os.environ['TEXT'], *sys.argv[1:]]))"

    run = backend.finish(
        [*backend.python(program), *words, "--lr={lr}"],
        env={"TEXT": words[0]},
        configs={"lr": "1e-3"},
    )

    [line] = backend.service.log_lines(run)
    assert json.loads(line) == [words[0], *words, "--lr=1e-3"]


def test_a_secret_reaches_replicas_and_nothing_else(backend):
    secret = f"secret-{uuid.uuid4()}"

    run = backend.finish(
        backend.python("import os; print(os.environ['KEY'][::-1]); exit(1)"),
        secrets={"KEY": secret},
    )

    assert backend.service.log_lines(run) == [secret[::-1]]
    assert dict(run.spec.secrets) == {"KEY": ""}
    assert secret not in str(run)
    assert secret not in backend.service.log_file.read_text()


def test_two_distributed_runs_at_once_each_find_their_own_peers(backend):
    """Rank 1 does not retry a name that fails to resolve, and rank 0 listens late."""
    late = "import os, time; time.sleep(0.5 * (os.environ['MLRUN_RANK'] == '0'))"
    greet = """
peers[0].sendall(os.environ["MLRUN_RUN"].encode() + b"\\n")
print(peers[0].makefile().readline().strip())
"""
    command = backend.python(late + CONNECT + greet)

    runs = [backend.launch(command, roles={"worker": 2}) for _ in range(2)]

    for run in runs:
        assert backend.service.wait_until_finished(run).run_phase == Run.COMPLETED
        assert backend.service.log_lines(run) == [run.name] * 2


def test_shared_memory_is_larger_than_a_containers_default(backend):
    program = """
from multiprocessing.shared_memory import SharedMemory
memory = SharedMemory(create=True, size=100 << 20)
memory.unlink()
memory.buf[:] = bytes(memory.size)
"""
    assert backend.finish(backend.python(program)).run_phase == Run.COMPLETED
