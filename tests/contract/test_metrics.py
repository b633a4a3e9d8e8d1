"""What replicas report by printing, on every backend."""

import math

import pytest

from mlrun_client.marked_lines import config_lines, point_lines
from tests.metrics.support import client_of, pairs, summary_of
from tests.support.service import Run


@pytest.fixture
def history(backend):
    def read(run, *names, **options):
        with client_of(backend.service) as client:
            return client.metrics.history(run, names, **options)

    return read


def printf(*lines):
    """A shell command that prints these bytes."""
    return "printf '" + "".join(f"\\{byte:03o}" for byte in b"".join(lines)) + "'"


def test_printed_metrics_are_final_when_the_run_is(backend, history):
    run = backend.finish(
        r"""printf '\r 50%%|##  |'; echo "mlrun-metric step=1 loss=0.$MLRUN_INDEX"
        echo mlrun-metric step=2 loss=oops; printf 'mlrun-metric step=3 loss=nan'""",
        roles={"worker": 2},
    )

    assert run.run_phase == Run.COMPLETED
    last, *rest = summary_of(run, "loss")
    assert math.isnan(last)
    assert rest == [0, 0, 0, 2, 3]
    by_rank = history(run, "loss", all_ranks=True)
    assert [(each.rank, pairs(each)[0]) for each in by_rank] == [(0, (1, 0)), (1, (1, 0.1))]
    assert sum("'loss=oops' is not NAME=NUMBER" in each for each in run.status.warnings) == 1
    assert len(backend.service.log_lines(run, contains="mlrun-metric")) == 6


def test_hidden_lines_carry_points_and_configs_and_never_show(backend, history):
    output = printf(
        b"epoch ",
        *point_lines(["val loss"], [(5, 1e9, 0.5), (6, 1e9, 0.25)]),
        *config_lines("user_configs", {"lr": "9", "depth": "3"}),
        *config_lines("software_configs", {"python": "3.12"}),
        b"done\n",
    )
    run = backend.finish(output, configs={"lr": "0.1"})

    assert pairs(history(run)["val loss"]) == [(5, 0.5), (6, 0.25)]
    assert dict(run.configs.user_configs) == {"lr": "0.1", "depth": "3"}
    assert dict(run.configs.software_configs) == {"python": "3.12"}
    assert backend.service.log_lines(run) == ["epoch done"]


def test_a_retry_from_a_checkpoint_replaces_the_steps_that_it_redoes(backend, history):
    run = backend.finish(
        """if [ $MLRUN_ATTEMPT = 1 ]; then steps='0 1 2 3'; else steps='2 3 4'; fi
        for step in $steps; do echo mlrun-metric step=$step loss=$MLRUN_ATTEMPT; done
        [ $MLRUN_ATTEMPT = 2 ]""",
        retries=1,
    )

    assert pairs(history(run)["loss"]) == list(enumerate([1, 1, 2, 2, 2]))
    assert summary_of(run, "loss") == (2, 1, 2, 1.6, 5, 4)


def test_each_point_is_recorded_once_though_the_service_is_killed(backend, history):
    """Promise whole-logs: points commit with their lines, so neither is lost or repeated."""
    service = backend.service
    # Without steps, so that a line read twice would add a point.
    run = backend.launch(
        backend.python(
            "import time\nfor n in range(3000): print(f'mlrun-metric n={n}'); time.sleep(0.001)"
        )
    )
    service.wait_until(run, lambda now: "n" in now.metrics.series)
    service.kill()
    service.start()

    finished = service.wait_until_finished(run)
    assert history(run)["n"].values.tolist() == list(range(3000))
    assert summary_of(finished, "n") == (2999, 0, 2999, 1499.5, 3000, 2999)
