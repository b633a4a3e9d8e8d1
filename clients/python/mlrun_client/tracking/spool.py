"""The directory through which a tracked process hands its data to the sender.

plan.json       which run, on which service; never a token
points/ configs/ output/    journals
artifacts/      copies that wait to be uploaded, oldest first
ending.json     how the run ended, if the process lived to say
run.json notices.json stuck delivered    the sender's replies
"""

import contextlib
import fcntl
import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from mlrun_client.home import default_home
from mlrun_client.tracking.journal import Journal, private, read_json, write_json
from mlrun_client.tracking.notices import say_once
from mlrun_client.tracking.sink import Ending

POINTS_BYTES = 1 << 30
OUTPUT_BYTES = 256 << 20
CONFIGS_BYTES = 64 << 20
ARTIFACTS_BYTES = 32 << 30


class Plan(NamedTuple):
    service: str  # MLRUN_ADDRESS, or the home of the local service
    project: str
    run_id: str
    request_id: str  # shared by the ranks of a job, which makes them share a run
    resume: bool  # whether to continue a run that has the id already
    restarted: bool  # whether this job has written to its run before
    rank: int
    fields: dict[str, Any]  # of the new run


def current_service() -> str:
    return os.environ.get("MLRUN_ADDRESS") or str(default_home().absolute())


def spool_root() -> Path:
    chosen = os.environ.get("MLRUN_SPOOL_DIR")
    return (Path(chosen).expanduser() if chosen else default_home() / "spool").absolute()


def python_command(module: str, *arguments: object, flags: str = "-IS") -> list[str]:
    """Runs a sibling module's `main`, however this package came to be importable."""
    source = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r});"
        f" from {__package__}.{module} import main; main(*sys.argv[1:])"
    )
    return [sys.executable, flags, "-c", source, *map(str, arguments)]


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.points = Journal(directory / "points", POINTS_BYTES)
        self.configs = Journal(directory / "configs", CONFIGS_BYTES)
        self.output = Journal(directory / "output", OUTPUT_BYTES)
        self.artifacts = directory / "artifacts"
        self.run_file = directory / "run.json"
        self.stuck_file = directory / "stuck"
        self.delivered_file = directory / "delivered"
        self._notices_said = 0

    @classmethod
    def create(cls, root: Path, plan: Plan) -> tuple[Self, int]:
        """Returns the spool, and the descriptor by which this process is its writer."""
        for directory in (root.parent, root):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        spool = cls(root / f"{time.time_ns()}-{os.urandom(4).hex()}")
        for part in ("", "points", "configs", "output", "artifacts"):
            (spool.directory / part).mkdir(0o700)
        writer = spool.join_writers()
        write_json(spool.directory / "plan.json", plan._asdict())
        return spool, writer

    @classmethod
    def all_in(cls, root: Path) -> list[Self]:
        return [cls(plan.parent) for plan in sorted(root.glob("*/plan.json"))]

    def plan(self) -> Plan | None:
        content = read_json(self.directory / "plan.json")
        return Plan(**content) if content else None

    def join_writers(self) -> int:
        """A record lock, since forked children do not inherit one, and death releases it."""
        descriptor = private(self.directory / "writers.lock", os.O_RDWR | os.O_CREAT)
        # A byte each. Those who ask share the whole file, so they never take each other for one.
        fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, os.getpid())
        return descriptor

    def has_writers(self) -> bool:
        """Not for a writer to ask: closing the file would release its lock."""
        try:
            with (self.directory / "writers.lock").open("rb") as lock:
                fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
        except FileNotFoundError:
            pass
        return False

    def sending(self, wait: bool = False) -> contextlib.AbstractContextManager[bool]:
        return try_lock(self.directory / "sender.lock", wait)

    def ending(self) -> Ending | None:
        content = read_json(self.directory / "ending.json")
        return Ending(*content) if content else None

    def end(self, ending: Ending) -> None:
        write_json(self.directory / "ending.json", ending)

    def add_output(self, text: str) -> None:
        self.output.append([(time.time(), text)])

    def waiting_artifacts(self) -> list[Path]:
        return sorted(each for each in self.artifacts.iterdir() if each.name.isdecimal())

    def notices(self) -> list[str]:
        return read_json(self.directory / "notices.json") or []

    def notify(self, text: str) -> None:
        if text not in (notices := self.notices()):
            write_json(self.directory / "notices.json", [*notices, text])

    def say_notices(self, skip: int = 0) -> int:
        """Returns how many have been said."""
        notices = self.notices()
        for text in notices[max(skip, self._notices_said) :]:
            say_once(text)
        self._notices_said = len(notices)
        return self._notices_said

    def await_delivery(self, timeout: float, notices_said: int = 0) -> None:
        """Wait for the sender, but not for a service that is away."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self.directory.exists():
            if self.delivered_file.exists() or self.stuck_file.exists():
                break
            time.sleep(0.01)
        self.say_notices(notices_said)
        if not self.delivered_file.exists():
            say_once(
                f"Some of the run's data is still in {self.directory}. It is sent in the background"
                " when the service takes it, or by `mlrunctl sync`."
            )

    def remove(self) -> None:
        # First, so that a half-removed spool is never taken for a whole one.
        (self.directory / "plan.json").unlink(missing_ok=True)
        shutil.rmtree(self.directory, ignore_errors=True)


@contextlib.contextmanager
def try_lock(path: Path, wait: bool = False) -> Iterator[bool]:
    with contextlib.ExitStack() as stack:
        try:
            lock = stack.enter_context(open(path, "ab", opener=private))
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_ours = True
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        yield is_ours
