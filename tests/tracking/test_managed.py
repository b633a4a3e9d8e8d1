"""`init()` inside a replica, on every backend."""

import textwrap
from pathlib import Path

import pytest

import mlrun_client
from mlrun_client import Client
from tests.support.service import Run

CLIENTS = str(Path(mlrun_client.__file__).parents[1])


@pytest.fixture
def client(backend):
    with Client(backend.service.address, token=backend.service.token) as made:
        yield made


def command(backend, source, flags="-ISu"):
    """By default with no packages at all: no gRPC, protobuf or psutil."""
    prelude = f"import os, sys, time; sys.path.append({CLIENTS!r}); from mlrun_client import init\n"
    return [backend.harness.python, flags, "-c", prelude + textwrap.dedent(source)]


def test_replicas_report_by_printing_with_the_standard_library_alone(backend, client, tmp_path):
    source = """
        run = init(config={'lr': 0.1, 'model': {'layers': 2, 'bias': True}})
        print(run.config.lr, run.config.model.layers + 1, run.config['model.bias'], end='')
        for step in range(3000):
            run.log({'loss': run.rank + step}, step)
        time.sleep(0.3)
        print(' ok')
        if run.rank == 0:
            open('/tmp/' + run.id, 'w').write('weights')
            run.log_artifact('/tmp/' + run.id, 'model.bin')
            os.remove('/tmp/' + run.id)
        run.log({'last': 1})
    """
    configs = {"model.layers": "4", "model.bias": "false"}

    run = backend.finish(
        command(backend, source), roles={"worker": 2}, configs=configs, output_dir=str(tmp_path)
    )

    assert run.run_phase == Run.COMPLETED, backend.service.log_lines(run)
    assert backend.service.log_lines(run) == ["0.1 5 False ok"] * 2
    assert dict(run.configs.user_configs) == configs | {"lr": "0.1"}
    assert run.configs.software_configs["python"].startswith("3.")
    ranks = client.metrics.history(run, "loss", all_ranks=True)
    assert [list(each.values) for each in ranks] == [list(range(r, r + 3000)) for r in (0, 1)]
    assert run.metrics.series["last"].count == 1
    assert [each.path for each in client.artifacts.list(run)] == ["model.bin"]


def test_points_are_flushed_on_a_crash_and_on_sigterm_and_a_retry_redoes_steps(backend, client):
    source = """
        run, attempt = init(), int(os.environ['MLRUN_ATTEMPT'])
        for step in range(4) if attempt == 1 else (2, 3, 4):
            run.log({'loss': attempt}, step)
        1 / 0 if attempt == 1 else os.kill(os.getpid(), 15)
        time.sleep(60)
    """

    run = backend.finish(command(backend, source), retries=1)

    assert run.run_phase == Run.FAILED
    assert list(client.metrics.history(run)["loss"].values) == [1, 1, 2, 2, 2]


def test_the_system_is_sampled_and_grpc_is_not_imported_where_it_exists(backend, client):
    source = """
        init()
        print(sorted({'grpc', 'google.protobuf'} & set(sys.modules)))
        time.sleep(120)
    """
    run = backend.launch(command(backend, source, "-Iu"))

    assert backend.wait_for_lines(run, "[") == ["[]"]
    backend.service.wait_until(run, lambda _: list(client.metrics.history(run, "memory_bytes")))
    backend.service.call("Cancel", run)
    backend.service.wait_until_finished(run)
