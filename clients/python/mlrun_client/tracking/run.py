"""The run that a training script logs to."""

import os
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from types import TracebackType
from typing import Any, Self

from mlrun_client.tracking.config import Config, as_texts, flatten, with_launch_configs
from mlrun_client.tracking.exits import ExitHooks
from mlrun_client.tracking.notices import reporting, say_once
from mlrun_client.tracking.printed import PrintedSink
from mlrun_client.tracking.recorder import Recorder
from mlrun_client.tracking.sink import END_WAIT_SECONDS, Ending


class Run:
    """Get one from `init()`. Threads and forked children may share it."""

    def __init__(self, recorder: Recorder) -> None:
        self.config = Config()
        self.rank = recorder.sink.rank
        self.is_managed = isinstance(recorder.sink, PrintedSink)
        self._recorder = recorder

    @property
    def name(self) -> str:
        """The full name, which the SDK's and the CLI's calls take."""
        return self._recorder.sink.name

    @property
    def id(self) -> str:
        return self.name.rpartition("/")[2]

    def log(self, values: Mapping[str, Any], step: Any = None) -> None:
        """Record numbers, given as Python, NumPy or tensor scalars. It never raises or waits.

        Nested dicts give names like `val/loss`. Without `step`, each series counts on by one.
        """
        recorder = self._recorder
        recorder.points.add(values, step)
        if recorder.is_unattended:
            self._write_now()

    def update_config(self, config: object = None, /, **values: object) -> None:
        """Add to `config`, and to the run's record."""
        added = flatten(config) | flatten(values)
        self.config.update(added)
        if self.rank == 0 or not self.is_managed:
            self._recorder.add_configs("user_configs", added)
        if self._recorder.is_unattended:
            self._write_now()

    def log_artifact(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Keep a file or directory, as it is now, under `name` (by default its own).

        It waits for a local copy, and not for the upload.
        """
        source = Path(os.path.abspath(path))
        target = PurePosixPath(source.name if name is None else name)
        if self._recorder.has_ended:
            say_once(f"{source} is not kept: the run has finished.")
        elif target.is_absolute() or ".." in target.parts or not (target.parts or source.is_dir()):
            say_once(f"{source} is not kept: its name must be a relative path, not {name!r}.")
        else:
            with reporting(f"keep {source}"):
                self._recorder.sink.add_artifact(source, str(target))

    def finish(self, error: str = "", *, timeout: float = END_WAIT_SECONDS) -> None:
        """End a tracked run as COMPLETED, or with an `error` as FAILED. Exit does this too.

        It waits up to `timeout` seconds for the service to have everything, unless the service
        is away. A managed run ends with its process, so there this only flushes.
        """
        self._recorder.end(Ending("FAILED" if error else "COMPLETED", str(error)), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        ending = Ending.of_exception(error or SystemExit(), _hooks.handled_signal)
        lines = traceback.format_exception(error) if isinstance(error, Exception) else []
        self._recorder.end(ending, traceback="".join(lines))

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def _write_now(self) -> None:
        if self._recorder.has_ended:
            self._recorder.points.take()
            say_once(f"{self.id} has finished, so it records no more. Call init() for a new run.")
        else:
            self._recorder.flush()


_current: Run | None = None
_starting = threading.RLock()


def _open_run() -> Run | None:
    return _current if _current and not _current._recorder.has_ended else None


def _owned_recorder() -> Recorder | None:
    run = _open_run()
    return run._recorder if run and run._recorder.owner == os.getpid() else None


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()
    _hooks.after_fork()
    if run := _open_run():
        run._recorder.after_fork()


_hooks = ExitHooks(_owned_recorder)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def init(
    name: str | None = None,
    *,
    config: object = None,
    project: str | None = None,
    labels: Mapping[str, object] | None = None,
    display_name: str | None = None,
    run_set: str | None = None,
    run_group: str | None = None,
    resume: bool = False,
    capture_output: bool = True,
) -> Run:
    """Start recording this process, without waiting for the service.

    In a run that the service launched, this is that run, whose configs replace those in `config`;
    the other arguments are ignored. Elsewhere it makes a tracked run with the id `name`, or with
    `resume` continues the one that has it.

    Called again with no arguments, or the same `name`, it returns the open run. With other
    arguments it finishes that run and starts another.
    """
    global _current
    if resume and not name:
        raise ValueError("resume=True needs the name of the run to continue.")
    defaults = flatten(config)
    given = {"display_name": display_name, "run_set": run_set, "run_group": run_group}
    fields: dict[str, object] = {key: str(text) for key, text in given.items() if text}
    if labels:
        fields["labels"] = as_texts(flatten(labels))
    managed_name = os.environ.get("MLRUN_RUN")
    with _starting:
        run = _open_run()
        if managed_name:
            launched = with_launch_configs(defaults)
            known = run.config if run else {}
            defaults = {k: v for k, v in launched.items() if k in defaults or k not in known}
        elif run and (name != run.id if name else config is not None or project or fields):
            run.finish()
            run = None
        if not run:
            if managed_name:
                recorder = _managed_recorder(managed_name)
            else:
                recorder = _tracked_recorder(name, project, resume, fields, capture_output)
            run = _current = Run(recorder)
            _hooks.install()
        run.update_config(defaults)
        return run


def _managed_recorder(name: str) -> Recorder:
    # A replica's processes would all report under the replica's one name.
    speaks_for_replica = os.environ.get("LOCAL_RANK", "0") == "0"
    is_sampled = os.environ.get("MLRUN_SMON") == "supervisor"
    return Recorder(PrintedSink(name), speaks_for_replica and not is_sampled)


def _tracked_recorder(
    name: str | None, project: str | None, resume: bool, fields: dict[str, object], capture: bool
) -> Recorder:
    from mlrun_client.tracking.spooled import SpooledSink, make_plan

    plan = make_plan(str(name or ""), project or "", resume, fields)
    if plan.rank == 0:
        say_once(f"Tracking this as {plan.run_id}.")
    return Recorder(SpooledSink(plan, capture), sample_system=True)
