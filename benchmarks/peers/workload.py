"""The runs and the points that both sides get, as plain data. Every call gives the same."""

import functools
import random
from typing import NamedTuple

from benchmarks.runs import TYPICAL
from mlrun_api.v1.runs_pb2 import CreateMachineLearningRunRequest

METRICS = ("loss", "accuracy", "precision", "recall", "auc")


class SeedRun(NamedTuple):
    # Also a valid id for MLflow, which wants 32 characters.
    id: str
    configs: dict[str, str]
    labels: dict[str, str]
    metrics: dict[str, float]


@functools.cache
def _configs_and_labels(request: bytes) -> tuple[dict[str, str], dict[str, str]]:
    run = CreateMachineLearningRunRequest.FromString(request).machine_learning_run
    return dict(sorted(run.configs.user_configs.items())), dict(sorted(run.labels.items()))


def seed_runs(count: int) -> list[SeedRun]:
    """Runs with 20 configs, 5 labels and 5 metrics, oldest first."""
    # Six digits, since ml-metadata keeps no more, and distinct, so that a sort has one answer.
    millionths = {name: random.Random(name).sample(range(10**6), count) for name in METRICS}
    return [
        SeedRun(
            f"a{number:031x}",
            *_configs_and_labels(TYPICAL[number % len(TYPICAL)]),
            {name: millionths[name][number] / 10**6 for name in METRICS},
        )
        for number in range(count)
    ]


def curves(series: int, steps: int) -> dict[str, list[float]]:
    """Random doubles, which do not compress, for steps from 0."""
    draw = random.Random(0).random
    return {f"metric{number}": [draw() for _ in range(steps)] for number in range(series)}
