"""Tracking for Hugging Face's Trainer: `Trainer(..., callbacks=[MlrunCallback()])`."""

import time
from typing import Any

from transformers import TrainerCallback

from mlrun_client.tracking.callbacks import record_defaults
from mlrun_client.tracking.run import init

_LABEL_MAPS = ("id2label", "label2id")


class MlrunCallback(TrainerCallback):  # type: ignore[misc]
    """Records the arguments, the model's config, all that the Trainer logs, and `step_time`."""

    def __init__(self) -> None:
        self._step_began = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.is_world_process_zero:
            config = getattr(parts.get("model"), "config", None)
            model = config.to_dict() if config and hasattr(config, "to_dict") else {}
            model = {key: value for key, value in model.items() if key not in _LABEL_MAPS}
            record_defaults({**args.to_dict(), "model_config": model})
        self._step_began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        began, self._step_began = self._step_began, time.perf_counter()
        if state.is_world_process_zero:
            init().log({"step_time": self._step_began - began}, state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and logs:
            init().log(logs, state.global_step)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A step's time has its data loading in it, but no evaluating or saving."""
        self._step_began = time.perf_counter()

    on_save = on_evaluate
