"""Tracking for Keras: `model.fit(..., callbacks=[MlrunCallback()])`."""

import time
from typing import Any

from keras.callbacks import Callback

from mlrun_client.tracking.callbacks import record_defaults
from mlrun_client.tracking.run import init


class MlrunCallback(Callback):  # type: ignore[misc]
    """Records each epoch's logs by epoch, and `step_time` and `batch/NAME` by batch.

    Keras's batch logs are running means over the epoch so far.
    """

    def __init__(self) -> None:
        super().__init__()
        self._first_step = self._steps_done = 0
        self._step_began = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        optimizer = getattr(self.model, "optimizer", None)
        settings = optimizer.get_config() if optimizer else {}
        record_defaults({"epochs": self.params.get("epochs"), "optimizer": settings})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # By the epoch where that is possible, so that `initial_epoch` continues the curve.
        steps = self.params.get("steps")
        self._first_step = self._steps_done = epoch * steps if steps else self._steps_done
        self._step_began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        began, self._step_began = self._step_began, time.perf_counter()
        step = self._first_step + batch
        count, self._steps_done = step + 1 - self._steps_done, step + 1  # steps_per_execution
        step_time = (self._step_began - began) / max(count, 1)
        init().log({"step_time": step_time, "batch": logs or {}}, step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        init().log(logs or {}, epoch)
