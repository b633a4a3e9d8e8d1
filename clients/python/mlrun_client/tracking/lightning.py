"""Tracking for Lightning: `Trainer(logger=MlrunLogger())`."""

import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from mlrun_client.tracking.callbacks import record_defaults
from mlrun_client.tracking.run import Run, init


class MlrunLogger(Logger):  # type: ignore[misc]
    """Records `self.log` values, hyperparameters, and the mean `step_time` between logs."""

    def __init__(self) -> None:
        super().__init__()
        self._last_log: tuple[int, float] | None = None

    @property
    def experiment(self) -> Run:
        return init()

    @property
    def name(self) -> str:
        return "mlrun"

    @property
    def version(self) -> str | None:
        """Lightning names the directory of checkpoints after rank 0's."""
        return init().id if rank_zero_only.rank == 0 else None

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        if rank_zero_only.rank == 0:
            record_defaults(params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if rank_zero_only.rank != 0:
            return
        values, now = dict(metrics), time.perf_counter()
        if step is not None:
            if self._last_log and step > self._last_log[0]:
                last_step, then = self._last_log
                values.setdefault("step_time", (now - then) / (step - last_step))
            self._last_log = step, now
        init().log(values, step)

    def finalize(self, status: str) -> None:
        """The run stays open, for a `test` or another `fit`."""
        self._last_log = None
