"""The columns that a user adds to the runs table, by path: `metrics.loss`."""

from collections import Counter
from collections.abc import Sequence

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.listing import COLUMNS
from mlrun_client.marked_lines import SYSTEM_PREFIX
from mlrun_client.ui.table import Column

_LABEL, _CONFIG, _METRIC = "labels.", "configs.user_configs.", "metrics."
_KINDS = {_LABEL: "label", _CONFIG: "config", _METRIC: "metric"}
_MOST_OFFERED = 2000
_SUGGESTED_OF_A_KIND = 2


def is_path(path: str) -> bool:
    return path.startswith(tuple(_KINDS)) and path not in _KINDS


def _split(path: str) -> tuple[str, str]:
    prefix = next(each for each in _KINDS if path.startswith(each))
    return prefix, path.removeprefix(prefix)


def heading(path: str) -> Column:
    prefix, key = _split(path)
    return {
        "title": key,
        "above": _KINDS[prefix],
        "kind": "number" if prefix == _METRIC else "",
        "order": names.key_path(prefix.removesuffix("."), key),
    }


def value(run: Run, path: str) -> str:
    prefix, key = _split(path)
    return COLUMNS[prefix](run, key)


def offered(runs: Sequence[Run]) -> list[str]:
    metrics = {_METRIC + key for run in runs for key in run.metrics.series}
    configs = {_CONFIG + key for run in runs for key in run.configs.user_configs}
    labels = {_LABEL + key for run in runs for key in run.labels}
    system = {path for path in metrics if path.startswith(_METRIC + SYSTEM_PREFIX)}
    kinds = (metrics - system, configs, labels, system)
    return [path for kind in kinds for path in sorted(kind)[:_MOST_OFFERED]]


def suggested(runs: Sequence[Run]) -> list[str]:
    """Until the user chooses: the configs that vary most, and the commonest metrics."""
    settings = {pair for run in runs for pair in run.configs.user_configs.items()}
    configs = Counter(sorted(_CONFIG + key for key, _ in settings))
    logged = (name for run in runs for name in run.metrics.series)
    metrics = Counter(_METRIC + name for name in logged if not name.startswith(SYSTEM_PREFIX))
    commonest = sorted(metrics, key=lambda path: (-metrics[path], "loss" not in path, path))
    varying = [path for path, _ in configs.most_common(_SUGGESTED_OF_A_KIND)]
    return [*varying, *commonest[:_SUGGESTED_OF_A_KIND]]
