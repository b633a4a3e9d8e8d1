"""The sink of a tracked run: a spool on disk, and a sender process that empties it."""

import base64
import hashlib
import json
import math
import os
import re
import shutil
import struct
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mlrun_client.marked_lines import NAME_CHARS, SYSTEM_PREFIX
from mlrun_client.tracking import capture, job, last_word
from mlrun_client.tracking import spool as spools
from mlrun_client.tracking.config import storable
from mlrun_client.tracking.journal import private, read_json
from mlrun_client.tracking.notices import reporting, say_once
from mlrun_client.tracking.points import Block
from mlrun_client.tracking.sink import Ending, copy_artifact
from mlrun_client.tracking.spool import Plan, Spool

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_RECORD_BYTES = 128 << 10
_SENDER_RESTART_SECONDS = 5.0

_runs_planned: Counter[tuple[str, str]] = Counter()


def make_plan(name: str, project: str, resume: bool, fields: dict[str, object]) -> Plan:
    project = project or os.environ.get("MLRUN_PROJECT") or "default"
    request_id = _request_id(project, name, resume)
    run_id = name if _RUN_ID.fullmatch(name) else ""
    if name and not run_id:
        fields = {"display_name": storable(name, NAME_CHARS)} | fields
        # The same title must lead to the same run again, if that is what is asked for.
        run_id = f"run-{_digest(name if resume else request_id)[:12]}"
        say_once(
            f"{name!r} is the run's title, and {run_id} its id: an id is up to 63 letters, digits,"
            " '-', '_' and '.'."
        )
    run_id, request_id = job.leader() or (run_id or f"run-{request_id[:12]}", request_id)
    service, restarted = spools.current_service(), job.was_restarted()
    return Plan(service, project, run_id, request_id, resume, restarted, job.rank(), fields)


def _request_id(project: str, name: str, resume: bool) -> str:
    """Ranks agree on it without talking to each other."""
    _runs_planned[project, name] += 1
    if identity := job.identity():
        return _digest(identity, project, name, _runs_planned[project, name])
    if job.rank() and not (resume or job.leader()):
        say_once(
            f"Rank {job.rank()} gets a run of its own. For one run, give all ranks the same"
            " MLRUN_JOB, and a new one for each launch."
        )
    return os.urandom(16).hex()


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class SpooledSink:
    def __init__(self, plan: Plan, capture_output: bool) -> None:
        self.rank = plan.rank
        self._plan = plan
        self._created_name = ""
        try:
            self._spool, self._writer = Spool.create(spools.spool_root(), plan)
        except OSError as error:
            root = Path(tempfile.mkdtemp(prefix="mlrun-spool-"))
            say_once(f"Spooling to {root} ({error}). Set MLRUN_SPOOL_DIR to choose the place.")
            self._spool, self._writer = Spool.create(root, plan)
        if not plan.rank:
            job.announce_lead(plan.run_id, plan.request_id)
        self._sender: subprocess.Popen[bytes] | None = None
        self._start_sender()
        self._capture: capture.DescriptorCapture | capture.NotebookCapture | None = None
        if capture_output:
            with reporting("capture the run's output"):
                self._capture = capture.start(self._spool)

    @property
    def name(self) -> str:
        if not self._created_name and (created := read_json(self._spool.run_file)):
            self._created_name = created["name"]
        project = self._plan.project
        parent = project if "/" in project else f"projects/{project}/locations/default"
        return self._created_name or f"{parent}/machineLearningRuns/{self._plan.run_id}"

    def write_points(self, blocks: Sequence[Block]) -> None:
        if self._spool.points.append(_records(blocks)):
            say_once("The spool is full, so the oldest points that are not sent yet are dropped.")

    def write_configs(self, field: str, pairs: Mapping[str, str]) -> None:
        self._spool.configs.append([(field, pairs)])

    def write_system(self, sample: Mapping[str, float]) -> None:
        row = struct.pack(f"<{2 + len(sample)}d", math.nan, time.time(), *sample.values())
        self.write_points([Block(tuple(SYSTEM_PREFIX + name for name in sample), row)])

    def write_traceback(self, text: str) -> None:
        if self._stop_capture():
            self._spool.add_output(text)

    def add_artifact(self, source: Path, name: str) -> None:
        waiting = _size(self._spool.artifacts)
        if waiting and waiting + _size(source) > spools.ARTIFACTS_BYTES:
            say_once(f"{source} is not kept: {waiting:,} bytes of artifacts are waiting already.")
            return
        copy = Path(tempfile.mkdtemp(prefix="copying-", dir=self._spool.artifacts))
        try:
            copy_artifact(source, copy / name)
            copy.rename(self._spool.artifacts / str(time.time_ns()))
        finally:
            shutil.rmtree(copy, ignore_errors=True)

    def helper_pids(self) -> list[int]:
        pids = self._capture.pids if self._capture else []
        return [*pids, self._sender.pid] if self._sender else pids

    def tick(self) -> None:
        if self._capture:
            self._capture.tick()
        self._spool.say_notices()
        if time.monotonic() > self._sender_started + _SENDER_RESTART_SECONDS:
            self._revive_sender()

    def after_fork(self) -> None:
        if self._capture:
            self._capture.after_fork()

    def close(self, ending: Ending, timeout: float) -> None:
        try:
            self._stop_capture()
            self._revive_sender()
            self._spool.end(ending)
            self._spool.await_delivery(timeout)
            self._created_name = self.name
        finally:
            job.withdraw_lead()
            os.close(self._writer)

    def close_at_exit(self, after_signal: int) -> bool:
        self._stop_capture()
        self._revive_sender()
        return last_word.arrange(self._spool, after_signal)

    def _stop_capture(self) -> bool:
        stopping, self._capture = self._capture, None
        if stopping:
            stopping.stop()
        return stopping is not None

    def _revive_sender(self) -> None:
        if not self._sender or self._sender.poll() is not None:
            self._start_sender()

    def _start_sender(self) -> None:
        self._sender_started = time.monotonic()
        log_file = self._spool.directory / "sender.log"
        with reporting("start the sender"), open(log_file, "wb", opener=private) as log:
            self._sender = subprocess.Popen(
                spools.python_command("sender", self._spool.directory, flags="-P"),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Out of reach of the signals that end training.
                start_new_session=True,
            )


def _records(blocks: Sequence[Block]) -> Iterator[object]:
    for block in blocks:
        size = _RECORD_BYTES - _RECORD_BYTES % (8 * block.width)
        for start in range(0, len(block.rows), size):
            yield block.names, base64.b64encode(block.rows[start : start + size]).decode()


def _size(path: Path) -> int:
    total = 0
    for file in path.rglob("*") if path.is_dir() else [path]:
        try:
            total += file.stat().st_size if file.is_file() else 0
        except FileNotFoundError:  # It has just been sent.
            continue
    return total
