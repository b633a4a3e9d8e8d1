"""Makes the files in an ended attempt's output directory the run's artifacts."""

import functools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from mlrun_client.artifact_paths import path_problem
from mlrun_service.backends.base import AttemptPlan, Backend, BackendUnavailable, OutputsLost
from mlrun_service.control.artifacts import Artifacts, Intake
from mlrun_service.runs.artifact_rules import FILES_AT_ONCE, directories_of
from mlrun_service.runs.errors import ResourceExhausted, Unavailable, quoted
from mlrun_service.store.objects import CHUNK_BYTES, in_thread
from mlrun_service.store.runs import RunStore

_LOSSES_NAMED = 3
# Files are stamped by a clock that runs up to a timer tick behind.
_CLOCK_TICK_NS = 10_000_000


class OutputCollector:
    def __init__(self, runs: RunStore, artifacts: Artifacts) -> None:
        self._runs = runs
        self._artifacts = artifacts

    async def collect(self, backend: Backend, plan: AttemptPlan) -> str:
        """Return why files were lost, or "". It may be repeated."""
        run = await self._runs.get(plan.run, plan.key.uid)
        [attempt] = [each for each in run.status.attempts if each.number == plan.key.number]
        starts = [each.start_time.ToNanoseconds() for each in attempt.replicas]
        try:
            async with self._artifacts.blobs.upload() as upload:
                scratch = upload.scratch / "outputs"
                scratch.mkdir()
                directory = await backend.fetch_outputs(plan, scratch)
                since = 0 if directory == scratch else min(filter(None, starts), default=0)
                return await self._store(plan, _Copier(directory, since, Intake(upload)))
        except (OutputsLost, ResourceExhausted) as error:
            return str(error)
        except Unavailable as error:
            raise BackendUnavailable(f"Its outputs wait to be stored. {error}") from None

    async def _store(self, plan: AttemptPlan, copier: "_Copier") -> str:
        intake, steps = copier.intake, copier.steps()
        while await in_thread(functools.partial(next, steps, False)):
            if intake.has_a_batch:
                await intake.store()
        await intake.store()
        if clashes := await self._artifacts.store.clashes(plan.key.uid, list(intake.files)):
            for path in list(intake.files):
                if not clashes.isdisjoint({path, *directories_of([path])}):
                    del intake.files[path]
                    copier.lose(path, "clashes with an earlier file or directory")
        files = list(intake.files.values())
        await self._artifacts.publish(plan.run, plan.key.uid, files, plan.key.number)
        return copier.losses()


class _Copier:
    """Copies the files that were written since a time. Its methods block."""

    def __init__(self, directory: Path, since_ns: int, intake: Intake) -> None:
        self.intake = intake
        self._directory = directory
        self._since_ns = since_ns
        self._losses: list[str] = []
        self._lost = 0

    def steps(self) -> Iterator[bool]:
        """Pauses whenever a batch is ready, and within large files so that it can be stopped."""
        for path, source in self._files(self._directory.resolve()):
            try:
                yield from self._copy(path, source)
            except _Unreadable as error:
                self.lose(path, f"cannot be read ({error})")
            if self.intake.has_a_batch:
                yield True

    def lose(self, path: str, why: str) -> None:
        self._lost += 1
        if self._lost <= _LOSSES_NAMED:
            self._losses.append(f"{quoted(path)} {why}")

    def losses(self) -> str:
        more = f"; and {self._lost - _LOSSES_NAMED:,} more" if self._lost > _LOSSES_NAMED else ""
        return f"{'; '.join(self._losses)}{more}." if self._lost else ""

    def _files(self, root: Path) -> Iterator[tuple[str, str]]:
        pending = [""]
        while pending:
            prefix = pending.pop()
            try:
                entries = sorted(os.scandir(root / prefix), key=lambda entry: entry.name)
            except OSError as error:
                self.lose(prefix or ".", f"cannot be read ({error.strerror})")
                continue
            for entry in entries:
                path = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{path}/")
                elif source := self._source(root, path, entry):
                    yield path, source

    def _source(self, root: Path, path: str, entry: os.DirEntry[str]) -> str:
        """The plain file that holds the content, if there is one to keep."""
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError as error:
            self.lose(path, f"cannot be read ({error.strerror})")
            return ""
        source = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        if not self._is_new(status):
            return ""
        if entry.is_symlink() and not Path(source).is_relative_to(root):
            self.lose(path, "is a link that leads out of the directory")
        elif problem := path_problem(path):
            self.lose(path, problem)
        elif len(self.intake.files) >= FILES_AT_ONCE:
            self.lose(path, f"is past the limit of {FILES_AT_ONCE:,} files")
        else:
            return source if os.path.isfile(source) else ""
        return ""

    def _is_new(self, status: os.stat_result) -> bool:
        # Unlike the modification time, this is set by `cp -p`, `tar x` and `mv` too.
        changed = status.st_ctime_ns
        in_whole_seconds = changed % 1_000_000_000 == 0
        return changed + (1_000_000_000 if in_whole_seconds else _CLOCK_TICK_NS) >= self._since_ns

    def _copy(self, path: str, source: str) -> Iterator[bool]:
        draft = self.intake.upload.draft()
        for count, data in enumerate(_chunks(source), 1):
            draft.append(data)
            if count % 64 == 0:
                yield True
        self.intake.add(path, draft)


class _Unreadable(Exception):
    pass


def _chunks(source: str) -> Iterator[bytes]:
    """At least one. A file that something still appends to is read up to its present size."""
    try:
        with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise _Unreadable("not a plain file")
            for start in range(0, status.st_size or 1, CHUNK_BYTES):
                yield file.read(min(status.st_size - start, CHUNK_BYTES))
    except OSError as error:
        raise _Unreadable(error.strerror) from None
