"""Where a run's data goes, and how a run can end."""

import os
import select
import shutil
import signal
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from mlrun_client.tracking.points import Block

# The longest that the end of a run waits for a service that is answering.
END_WAIT_SECONDS = 20.0


class Ending(NamedTuple):
    phase: str  # COMPLETED, FAILED or CANCELLED
    details: str = ""

    @classmethod
    def of_status(cls, status: int, after_signal: int = 0) -> Self:
        """A trainer that saves a checkpoint on SIGTERM and exits with 0 has not completed."""
        after = f" after {signal.Signals(after_signal).name}" if after_signal else ""
        if status:
            return cls("FAILED", f"It exited with code {status}{after}.")
        return cls("CANCELLED", f"It stopped{after}.") if after else cls("COMPLETED")

    @classmethod
    def of_signal(cls, number: int) -> Self:
        if number == signal.SIGINT:
            return cls("CANCELLED", "It was interrupted.")
        return cls("FAILED", f"It was killed by {signal.Signals(number).name}.")

    @classmethod
    def of_exception(cls, error: BaseException, after_signal: int = 0) -> Self:
        if isinstance(error, KeyboardInterrupt):
            return cls.of_signal(signal.SIGINT)
        if not isinstance(error, SystemExit):
            return cls("FAILED", "".join(traceback.format_exception_only(error)).strip())
        if error.code is None or isinstance(error.code, int):
            return cls.of_status(error.code or 0, after_signal)
        return cls("FAILED", str(error.code))


class Sink(Protocol):
    """Only the process that made a sink calls `tick` and the ways to close it."""

    rank: int

    @property
    def name(self) -> str:
        """The run's full name."""

    def write_points(self, blocks: Sequence[Block]) -> None: ...

    def write_configs(self, field: str, pairs: Mapping[str, str]) -> None: ...

    def write_system(self, sample: Mapping[str, float]) -> None: ...

    def write_traceback(self, text: str) -> None:
        """Record a traceback that Python will print only after the run has ended."""

    def add_artifact(self, source: Path, name: str) -> None: ...

    def helper_pids(self) -> list[int]:
        """Processes of ours, which are no part of training."""

    def tick(self) -> None: ...

    def after_fork(self) -> None: ...

    def close(self, ending: Ending, timeout: float) -> None: ...

    def close_at_exit(self, after_signal: int) -> bool:
        """End by the exit status that this process will have. False if it cannot be learned."""


def copy_artifact(source: Path, target: Path) -> None:
    os.makedirs(target.parent, exist_ok=True)
    if source.is_dir():
        # The target may lie within the source, as in `log_artifact(".")`.
        ours = target.resolve()

        def holding_target(directory: str, names: list[str]) -> list[str]:
            return [name for name in names if ours.is_relative_to(Path(directory, name).resolve())]

        shutil.copytree(source, target, ignore=holding_target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
