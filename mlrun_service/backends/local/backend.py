"""The local implementation of `Backend`."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator
from pathlib import Path

from mlrun_service.backends.base import (
    AttemptKey,
    AttemptPlan,
    BackendHost,
    BackendUnavailable,
    LaunchInputs,
    LaunchRejected,
    LogRead,
    OutputsLost,
    Placement,
)
from mlrun_service.backends.local import launcher
from mlrun_service.backends.local.admission import LocalAdmission
from mlrun_service.backends.local.attempt import Attempt
from mlrun_service.backends.local.job import Layout, build_job
from mlrun_service.backends.local.machine import Machine
from mlrun_service.backends.local.output_reader import OutputReader
from mlrun_service.backends.local.reservations import Reservation, reserve
from mlrun_service.backends.local.supervisor import protocol
from mlrun_service.runs.observation import Observation

_ATTEMPT_DIRECTORY = re.compile(r"([0-9a-f]+)-([0-9]+)")
# The log position after the gap that ends a lost replica's output.
_LOST = "lost"
_LOST_GAP = "Its supervisor ended unexpectedly, so its last output may have been lost."


class LocalBackend:
    def __init__(self, host: BackendHost) -> None:
        self._host = host
        self._layout = Layout(host.directory.absolute())
        self._machine = Machine.detect()
        self._attempts: dict[AttemptKey, Attempt] = {}
        self._reservations: dict[AttemptKey, Reservation] = {}
        self.admission = LocalAdmission(self._machine, self._layout)

    async def open(self) -> None:
        self._layout.attempts.mkdir(parents=True, exist_ok=True)
        for directory in self._layout.attempts.iterdir():
            if match := _ATTEMPT_DIRECTORY.fullmatch(directory.name):
                self._attach(AttemptKey(match[1], int(match[2])))

    async def close(self) -> None:
        for attempt in self._attempts.values():
            attempt.close()

    async def launch(self, plan: AttemptPlan, inputs: LaunchInputs) -> Placement:
        attempt = self._attempts.get(plan.key)
        if not attempt or not await attempt.wait_for_claim():
            self._attempts.pop(plan.key, None)
            attempt = await self._start(plan, inputs)
            if not await attempt.wait_for_claim():
                if reason := attempt.last_words():
                    raise LaunchRejected(f"Its supervisor did not start: {reason}.")
                # Nothing has run, and the run is not to blame.
                raise BackendUnavailable("Its supervisor was killed before it started anything.")
        return Placement("local")

    async def _start(self, plan: AttemptPlan, inputs: LaunchInputs) -> Attempt:
        key, layout = plan.key, self._layout
        others = [
            reservation
            for other, reservation in self._reservations.items()
            if other != key and not (other in self._attempts and self._attempts[other].ended)
        ]
        reservation = reserve(self._machine, others, plan.replicas, inputs.caller_environment)
        self._reservations[key] = reservation
        try:
            job = build_job(plan, inputs, reservation, self._machine, layout)
            snapshot = await self._host.snapshot_file(plan.snapshot) if plan.snapshot else None

            def start() -> None:
                layout.checkpoints(key.uid).mkdir(parents=True, exist_ok=True)
                layout.scratch(key.uid).mkdir(exist_ok=True)
                launcher.start_once(layout.attempt(key), job, reservation, snapshot)

            await asyncio.to_thread(start)
            return self._attach(key)
        except OSError as error:
            raise BackendUnavailable(f"Its processes cannot be started now: {error}") from error
        finally:
            if key not in self._attempts:
                del self._reservations[key]

    def _attach(self, key: AttemptKey) -> Attempt:
        directory = self._layout.attempt(key)
        # It is missing or torn only if nothing of the attempt runs.
        with contextlib.suppress(FileNotFoundError, ValueError):
            saved = (directory / launcher.RESERVATION).read_text()
            self._reservations[key] = Reservation.from_json(saved)
        self._attempts[key] = Attempt(directory, lambda: self._host.changed(key.uid))
        return self._attempts[key]

    async def observe(self, plan: AttemptPlan) -> Observation:
        attempt = self._attempts.get(plan.key)
        if not attempt or not await attempt.wait_for_claim():
            return Observation()
        return Observation([attempt.replica(each.rank, each.name) for each in plan.replicas])

    async def stop(self, plan: AttemptPlan) -> None:
        attempt = self._attempts.get(plan.key)
        if attempt and await attempt.wait_for_claim():
            attempt.signal_supervisor(protocol.STOP_SIGNAL)

    async def read_logs(
        self, plan: AttemptPlan, replica: str, position: str
    ) -> AsyncGenerator[LogRead, None]:
        attempt = self._attempts.get(plan.key)
        if position == _LOST or not attempt or not await attempt.wait_for_claim():
            return
        rank = next(each.rank for each in plan.replicas if each.name == replica)
        reader = OutputReader(attempt.directory / protocol.OUTPUT / str(rank), position)
        news = asyncio.Event()
        attempt.listeners(rank).add(news)
        try:
            while self._attempts.get(plan.key) is attempt:
                if attempt.closed:
                    raise BackendUnavailable("The service is stopping.")
                news.clear()
                if reads := reader.read():
                    for read in reads:
                        yield read
                    await asyncio.sleep(0)
                elif end := attempt.ends.get(rank):
                    for read in reader.missing_end(end["output_bytes"], end["time_ns"]):
                        yield read
                    if rank in attempt.unwitnessed:
                        yield LogRead(b"", end["time_ns"], _LOST, _LOST_GAP)
                    return
                else:
                    await news.wait()
        except OSError as error:
            raise BackendUnavailable(f"Its output cannot be read now: {error}") from error
        finally:
            attempt.listeners(rank).discard(news)
            reader.close()

    async def fetch_outputs(self, plan: AttemptPlan, scratch: Path) -> Path:
        directory = self._layout.output_dir(plan)
        if not directory.is_dir():
            raise OutputsLost(f"The output directory {directory} does not exist.")
        return directory

    async def release(self, key: AttemptKey) -> None:
        if attempt := self._attempts.get(key):
            await attempt.kill()
            self._attempts.pop(key, None)
            attempt.close()
        self._reservations.pop(key, None)
        await self._remove(self._layout.attempt(key))

    async def forget(self, uid: str) -> None:
        await self._remove(self._layout.run(uid))

    async def list_attempts(self) -> set[AttemptKey]:
        return set(self._attempts)

    async def _remove(self, directory: Path) -> None:
        try:
            await asyncio.to_thread(launcher.remove, directory)
        except OSError as error:
            raise BackendUnavailable(f"{directory} cannot be removed: {error}") from error
