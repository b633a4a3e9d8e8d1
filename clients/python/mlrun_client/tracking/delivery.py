"""Sends what one spool holds. Any step may be cut short and repeated, by any process."""

import base64
import contextlib
import math
import shutil
import time
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from google.protobuf.duration_pb2 import Duration

from mlrun_api.v1.logs_pb2 import AppendLogsRequest
from mlrun_api.v1.metrics_pb2 import PackedPoints, Points, WriteMetricsRequest
from mlrun_api.v1.metrics_pb2_grpc import MetricServiceStub
from mlrun_api.v1.runs_pb2 import Configs
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import Client, errors, names
from mlrun_client.blocking import finish
from mlrun_client.connection import methods_of
from mlrun_client.logs import LOGS
from mlrun_client.tracking.config import storable
from mlrun_client.tracking.journal import Batch, Journal
from mlrun_client.tracking.opening import beat, open_run, set_heartbeat_timeout
from mlrun_client.tracking.sink import Ending
from mlrun_client.tracking.spool import Plan, Spool

_METRICS = methods_of(MetricServiceStub)

_BEAT_SECONDS = 2.0
# Over two beats, so that it fails no run whose other ranks live.
_LOST_TIMEOUT = Duration(seconds=5)
_LONGEST_BATCH_SECONDS = 300.0
_ERROR_DETAILS_CHARS = 16_000
_CHARACTERS_PER_APPEND = 1 << 18
_SECONDS_PER_APPEND = 0.1


class Delivery:
    """Its methods raise `errors.Error` when the service is away or refuses."""

    def __init__(self, client: Client, spool: Spool, plan: Plan) -> None:
        self._client, self._spool, self._plan = client, spool, plan
        self._run, self._attempt = open_run(client, spool, plan)
        self._next_beat = 0.0
        is_awaited = spool.has_writers()
        self._batch_seconds = client.connection.timeout if is_awaited else _LONGEST_BATCH_SECONDS
        self._uploader = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None

    def step(self) -> bool:
        """Send a little of everything. Returns whether the spool may hold more."""
        sent = [
            self._send(self._spool.configs, self._send_configs, "configs"),
            self._send(self._spool.points, self._send_points, "points"),
            self._send(self._spool.output, self._send_output, "lines"),
        ]
        if time.monotonic() >= self._next_beat:
            phase = beat(self._client, self._run)
            self._next_beat = time.monotonic() + _BEAT_SECONDS
            if phase == Run.CANCELLED and not self._spool.ending():
                self._spool.notify("The run was cancelled. That does not stop this process.")
        if (is_uploading := self._keep_uploading()) and not any(sent):
            time.sleep(0.02)
        return is_uploading or any(sent)

    def conclude(self, ending: Ending | None) -> None:
        """With no ending the process has vanished, which is for the service to call LOST."""
        if ending is None:
            set_heartbeat_timeout(self._client, self._run, _LOST_TIMEOUT)
            return
        run = self._client.get(self._run)
        # Rank 0 describes the hardware. Without that, this rank has the run to itself.
        is_follower = self._plan.rank and run.configs.hardware_configs
        if is_follower and ending.phase != "FAILED":
            return
        overrules = ending.phase == "FAILED" and run.run_phase == Run.COMPLETED
        if beat(self._client, self._run, reopen=overrules) in names.FINAL_PHASES:
            return  # It was cancelled, or another rank failed first.
        final = Run(name=self._run, run_phase=Run.RunPhase.Value(ending.phase))
        prefix = f"Rank {self._plan.rank}: " if is_follower else ""
        final.error_details = storable(prefix + ending.details, _ERROR_DETAILS_CHARS)
        with contextlib.suppress(errors.FailedPrecondition):
            self._client.update(final, ["run_phase", "error_details"])

    def _send(self, journal: Journal, send: Callable[[Batch], None], what: str) -> bool:
        if not (batch := journal.read()):
            return False
        try:
            send(batch)
        except errors.DeadlineExceeded:
            # Short at first, to notice a hung service; then long enough for a slow link.
            self._batch_seconds = min(2 * self._batch_seconds, _LONGEST_BATCH_SECONDS)
            raise
        except errors.InvalidArgument as error:
            self._spool.notify(f"The service refused some {what}. {error}")
        if batch.follows_gap and journal is not self._spool.output:
            self._spool.add_output(_gap_line(what))
        journal.acknowledge(batch)
        return True

    def _send_configs(self, batch: Batch) -> None:
        for _, (field, pairs) in batch.records:
            # Rank 0's values win.
            known = getattr(self._client.get(self._run).configs, field) if self._plan.rank else {}
            paths = [names.key_path(f"configs.{field}", key) for key in pairs if key not in known]
            try:
                if paths:
                    edit = Run(name=self._run, configs=Configs(**{field: pairs}))
                    self._client.update(edit, paths)
            except errors.InvalidArgument as error:
                self._spool.notify(f"The service refused some configs. {error}")

    def _send_points(self, batch: Batch) -> None:
        if not batch.records:
            return
        request = WriteMetricsRequest(
            run=self._run,
            series=[each for _, record in batch.records for each in self._columns(*record)],
            writer=self._spool.directory.name,
            sequence=batch.records[-1][0],
            attempt=self._attempt,
        )
        connection = self._client.connection
        call = connection.call(_METRICS.WriteMetrics, request, timeout=self._batch_seconds)
        for warning in finish(call).warnings:
            self._spool.notify(warning)

    def _columns(self, series_names: list[str], rows: str) -> Iterator[Points]:
        numbers, width = array("d", base64.b64decode(rows)), 2 + len(series_names)
        steps = b"" if math.isnan(numbers[0]) else array("q", map(int, numbers[::width])).tobytes()
        times = numbers[1::width].tobytes()
        for column, name in enumerate(series_names, 2):
            values = numbers[column::width].tobytes()
            packed = PackedPoints(
                name=name, rank=self._plan.rank, steps=steps, values=values, times=times
            )
            yield Points.FromString(packed.SerializeToString())

    def _send_output(self, batch: Batch) -> None:
        for index, (sequence, began, text) in enumerate(_appends(batch)):
            request = AppendLogsRequest(
                run=self._run,
                replica=f"worker-{self._plan.rank}",
                text=(_gap_line("lines") if batch.follows_gap and not index else "") + text,
                writer=self._spool.directory.name,
                sequence=sequence,
            )
            request.time.FromNanoseconds(int(began * 1e9))
            connection = self._client.connection
            finish(connection.call(LOGS.AppendLogs, request, timeout=self._batch_seconds))

    def _keep_uploading(self) -> bool:
        """On a thread, so that a large file holds up neither points nor heartbeats."""
        if self._upload and self._upload.done():
            upload, self._upload = self._upload, None
            upload.result()
        if not self._upload and (waiting := self._spool.waiting_artifacts()):
            self._upload = self._uploader.submit(self._upload_now, waiting[0])
        return self._upload is not None

    def _upload_now(self, directory: Path) -> None:
        try:
            self._client.artifacts.upload(self._run, directory, "", progress=False)
        except errors.InvalidArgument as error:
            self._spool.notify(f"An artifact is not kept. {error}")
        shutil.rmtree(directory.rename(directory.with_name(f"sent-{directory.name}")))


def _gap_line(what: str) -> str:
    return f"mlrun: Some {what} were dropped here: the spool filled up before they were sent.\n"


def _appends(batch: Batch) -> Iterator[tuple[int, float, str]]:
    """Joins records that were printed at about the same time."""
    last, began, joined = 0, 0.0, ""
    for sequence, (when, text) in batch.records:
        is_full = len(joined) + len(text) > _CHARACTERS_PER_APPEND - 100
        if joined and (is_full or when - began > _SECONDS_PER_APPEND):
            yield last, began, joined
            joined = ""
        last, began = sequence, began if joined else when
        joined += text.encode(errors="backslashreplace").decode()
    if joined:
        yield last, began, joined
