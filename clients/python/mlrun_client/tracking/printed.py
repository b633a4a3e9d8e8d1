"""The sink of a managed replica: hidden lines on its output, which the service reads."""

import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlrun_client import marked_lines
from mlrun_client.tracking import job
from mlrun_client.tracking.notices import say_once
from mlrun_client.tracking.points import Block
from mlrun_client.tracking.sink import Ending, copy_artifact, write_all


class PrintedSink:
    def __init__(self, name: str) -> None:
        self.name = name
        self._printed_rank = job.managed_rank()
        replica_rank = int(os.environ.get("MLRUN_RANK") or 0)
        self.rank = replica_rank if self._printed_rank is None else self._printed_rank
        # A copy, so that redirecting the output later does not redirect the points.
        self._output = os.dup(1)

    def write_points(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            rows = list(struct.iter_unpack(f"<{block.width}d", block.rows))
            for line in marked_lines.point_lines(block.names, rows, self._printed_rank):
                write_all(self._output, line)

    def write_configs(self, field: str, pairs: Mapping[str, str]) -> None:
        for line in marked_lines.config_lines(field, pairs):
            write_all(self._output, line)

    def write_system(self, sample: Mapping[str, float]) -> None:
        write_all(self._output, marked_lines.system_line(sample))

    def add_artifact(self, source: Path, name: str) -> None:
        if not os.environ.get("MLRUN_OUTPUT_DIR"):
            say_once(
                f"{source} is not kept: a managed run's artifacts come from its output directory,"
                " and this run has none. Launch it with `--output-dir DIR`."
            )
            return
        target = Path(os.environ["MLRUN_OUTPUT_DIR"], name)
        if target.resolve() != source.resolve():
            copy_artifact(source, target)

    def helper_pids(self) -> list[int]:
        return []

    def write_traceback(self, text: str) -> None:
        """The service reads the real one."""

    def tick(self) -> None:
        pass

    def after_fork(self) -> None:
        pass

    def close(self, ending: Ending, timeout: float) -> None:
        """The service sees for itself how a replica ends."""

    def close_at_exit(self, after_signal: int) -> bool:
        return True
