"""Carries one managed run through its life: observe, decide, act, again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt
from mlrun_service.backends.base import (
    AttemptKey,
    AttemptPlan,
    Backend,
    BackendUnavailable,
    LaunchInputs,
    LaunchRejected,
    NoRoom,
    NoTrace,
)
from mlrun_service.control.archiver import Archiver, Following
from mlrun_service.control.code import CodeSource, ResolvedCode
from mlrun_service.control.queues import Queues
from mlrun_service.control.tasks import backoff_delays
from mlrun_service.control.vault import Vault
from mlrun_service.runs import decide, progress
from mlrun_service.runs.attempts import (
    current_attempt,
    is_closed,
    is_launched,
    is_prepared,
    time_left,
)
from mlrun_service.runs.errors import NotFound
from mlrun_service.runs.names import RunName
from mlrun_service.runs.observation import Observation, Waiting
from mlrun_service.runs.phases import is_finished
from mlrun_service.runs.verdicts import Verdict
from mlrun_service.store.run_batch import Record
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import wait_and_clear

_log = logging.getLogger(__name__)

# Timers stand still while a laptop sleeps, so long waits look at the clock now and then.
_LONGEST_TIMED_WAIT = 60.0
_AT_ONCE = decide.Wait(until=0.0)


@dataclass(frozen=True)
class Workshop:
    """What every run's driver shares."""

    store: RunStore
    vault: Vault
    backends: Mapping[Run.Orchestrator.ValueType, Backend]
    archiver: Archiver
    code: CodeSource
    # Stores an ended attempt's `spec.output_dir`. Returns why files were lost, or "".
    collect_outputs: Callable[[Backend, AttemptPlan], Awaitable[str]]
    gang_timeout: float
    # Raises BackendUnavailable once another replica may be driving the runs.
    check_leading: Callable[[], None]
    # Raises BackendUnavailable if the attempt must not start yet.
    before_launch: Callable[[Backend, AttemptKey], Awaitable[None]] | None = None


class RunDriver:
    """Every step can be repeated, and all that a restart needs is in the run's record."""

    def __init__(self, workshop: Workshop, queues: Queues, name: RunName, uid: str) -> None:
        self.changed = asyncio.Event()
        self._shop = workshop
        self._queues = queues
        self._name = name
        self._uid = uid
        self._record = Record(Run())
        self._following: Following | None = None
        self._released: int | None = None
        self._partly_placed_since: float | None = None

    async def drive(self) -> None:
        delays = backoff_delays()
        try:
            while True:
                try:
                    self._record = await self._shop.store.get_record(self._name, self._uid)
                    if is_finished(self._run):
                        return
                    until = await self._step()
                    delays = backoff_delays()
                except NotFound:
                    return
                except BackendUnavailable:
                    until = time.time() + next(delays)
                except Exception:
                    _log.exception("A step of %s failed; trying again", self._name)
                    await asyncio.sleep(next(delays))
                    continue
                wait = None if until is None else min(until - time.time(), _LONGEST_TIMED_WAIT)
                await wait_and_clear(self.changed, wait)
        finally:
            await self._stop_following()

    @property
    def _run(self) -> Run:
        return self._record.run

    @property
    def _backend(self) -> Backend:
        self._shop.check_leading()
        if backend := self._shop.backends.get(self._run.orchestrator):
            return backend
        wanted = Run.Orchestrator.Name(self._run.orchestrator).lower()
        raise NoTrace(f"The service was started without --backend {wanted}.")

    async def _step(self) -> float | None:
        """Take one step, and return when to take the next if nothing happens before."""
        try:
            seen = await self._observe()
            wait = await self._act(decide.decide(self._run, seen, self._circumstances(seen)))
        except BackendUnavailable as error:
            if self._following:
                self._following.reset_silence()
            why = Waiting("BACKEND_UNAVAILABLE", str(error))
            await self._edit(lambda run: progress.show_waiting(run, why))
            raise
        if wait is not _AT_ONCE:
            await self._edit(lambda run: progress.show_waiting(run, wait.why))
        return wait.until

    async def _observe(self) -> Observation:
        attempt = current_attempt(self._run)
        if not is_prepared(attempt):
            return Observation()
        plan = self._plan()
        try:
            if is_closed(attempt) and self._released != attempt.number:
                # Even if no replica is left, something else of it may be.
                await self._backend.release(plan.key)
                self._released = attempt.number
            seen = await self._backend.observe(plan)
        except NoTrace:
            if is_launched(attempt) or self._run.run_phase != Run.CANCELLING:
                raise
            # A cluster that never answered must not make a run immortal. If another replica's
            # launch did get through, the orphan sweep removes it.
            return Observation()
        if not (seen.absent or is_closed(attempt) or self._following):
            secrets = self._shop.vault.open(self._record).secrets.values()
            self._following = self._shop.archiver.follow(self._backend, plan, secrets)
        if self._following and not attempt.HasField("start_time"):
            self._following.reset_silence()
        now = time.time()
        await self._edit(lambda run: progress.reflect(run, seen, now))
        return seen

    def _circumstances(self, seen: Observation) -> decide.Circumstances:
        now = time.time()
        if not seen.partly_placed or self._queues.has_younger_rival(self._run):
            self._partly_placed_since = None
        elif self._partly_placed_since is None:
            self._partly_placed_since = now
        return decide.Circumstances(
            now=now,
            silence=self._following.silence if self._following else 0.0,
            partly_placed_for=now - (self._partly_placed_since or now),
            gang_timeout=self._shop.gang_timeout,
            queued=self._queues.reason_to_wait(self._run),
        )

    async def _act(self, action: decide.Action) -> decide.Wait:
        try:
            match action:
                case decide.Wait():
                    return action
                case decide.Record(verdict):
                    await self._edit(lambda run: progress.record_outcome(run, verdict))
                case decide.Prepare():
                    await self._prepare()
                case decide.Launch():
                    await self._launch()
                case decide.Stop():
                    await self._backend.stop(self._plan())
                    return decide.Wait()
                case decide.Close():
                    await self._close()
                case decide.Release():
                    await self._backend.release(self._plan().key)
                    return decide.Wait(until=time.time() + 5)
                case decide.Advance():
                    await self._edit(lambda run: progress.advance(run, time.time()))
                    self._released = None
        except NoRoom as error:
            return decide.Wait(why=Waiting("QUEUED", str(error)))
        except LaunchRejected as error:
            rejected = Verdict(Attempt.START_FAILED, str(error))
            await self._edit(lambda run: progress.record_outcome(run, rejected))
        return _AT_ONCE

    async def _prepare(self) -> None:
        code = self._run.spec.code
        resolved = await self._resolve_code() if self._run.spec.HasField("code") else ResolvedCode()

        def edit(run: Run) -> None:
            # A caller may have stepped in while the code was fetched.
            if run.spec.code == code and run.run_phase in (Run.ACCEPTED, Run.RESTARTING):
                progress.prepare(run, *resolved)

        await self._edit(edit)

    async def _resolve_code(self) -> ResolvedCode:
        code = self._run.spec.code
        for earlier in reversed(self._run.status.attempts):
            if earlier.snapshot and earlier.spec.code == code:
                return ResolvedCode(earlier.snapshot, earlier.commit)
        password = self._shop.vault.open(self._record).git_passwords.get(code.git.url, "")
        return await self._shop.code.resolve(self._name, self._uid, code, password)

    async def _launch(self) -> None:
        if self._shop.before_launch:
            await self._shop.before_launch(self._backend, self._plan().key)
        hidden = self._shop.vault.open(self._record)
        inputs = LaunchInputs(hidden.secrets, hidden.environment, time_left(self._run, time.time()))
        placed = await self._backend.launch(self._plan(), inputs)
        now = time.time()
        await self._edit(lambda run: progress.mark_launched(run, placed.site, placed.workload, now))

    async def _close(self) -> None:
        attempt = current_attempt(self._run)
        output_error = ""
        if self._following:
            await self._following.drain()
        if attempt.spec.output_dir and any(each.start_time.seconds for each in attempt.replicas):
            output_error = await self._shop.collect_outputs(self._backend, self._plan())
        await self._edit(lambda run: progress.close(run, output_error, time.time()))
        await self._stop_following()

    async def _stop_following(self) -> None:
        if following := self._following:
            self._following = None
            await following.cancel()

    def _plan(self) -> AttemptPlan:
        attempts = self._run.status.attempts
        attempt = attempts[-1]
        return AttemptPlan(
            AttemptKey(self._uid, attempt.number),
            self._name,
            attempt.spec,
            attempt.user_configs,
            attempt.snapshot,
            site=next((each.site for each in reversed(attempts) if each.site), ""),
        )

    async def _edit(self, edit: Callable[[Run], None]) -> None:
        """Apply an edit to the stored run, skipping the writer when it would change nothing."""
        trial = Run()
        trial.CopyFrom(self._run)
        edit(trial)
        if trial.status == self._run.status and trial.run_phase == self._run.run_phase:
            return

        def apply(record: Record) -> None:
            edit(record.run)
            applied[:] = [record]

        applied: list[Record] = []
        await self._shop.store.change(self._name, apply, uid=self._uid)
        [self._record] = applied
