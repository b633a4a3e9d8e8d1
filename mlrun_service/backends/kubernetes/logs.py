"""Follows one replica's log, through dropped links, until all of it has been read."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from mlrun_api.v1.status_pb2 import Replica
from mlrun_service.backends.base import AttemptPlan, BackendUnavailable, LogRead
from mlrun_service.backends.kubernetes import names
from mlrun_service.backends.kubernetes.api import ApiError
from mlrun_service.backends.kubernetes.attempt import Attempt
from mlrun_service.backends.kubernetes.log_parser import LogParser, Position
from mlrun_service.backends.kubernetes.namespace import Namespace
from mlrun_service.backends.kubernetes.objects import Pod
from mlrun_service.runs.replicas import ReplicaPlan

_GATHER_SECONDS = 0.02
_CHECK_SECONDS = 5
_SILENCE_SECONDS = 300
_LARGE_BACKLOG_BYTES = 2**20
# How long a node may fail to serve the log of an ended replica while the API server is well.
_PATIENCE_SECONDS = 60
_DELETED = "The pod was deleted before the service had read the rest of its output."
_DELETED_UNREAD = "The pod was deleted before the service had read its output, if it had any."


class LogFollower:
    def __init__(
        self, namespace: Namespace, token: str, plan: AttemptPlan, replica: str, position: str
    ) -> None:
        self._namespace = namespace
        self._token = token
        self._plan = plan
        self._replica: ReplicaPlan = next(each for each in plan.replicas if each.name == replica)
        self._position = Position.parse(position)
        self._failing_since: float | None = None

    async def reads(self) -> AsyncGenerator[LogRead, None]:
        pause = 0.05
        while True:
            before = self._position
            try:
                attempt, pod, ended = await self._next_move()
                if self._position.complete:
                    return
                if not (attempt and pod):
                    if self._position.pod:
                        yield self._give_up(_DELETED)
                    elif self._ran_unseen(attempt):
                        yield self._give_up(_DELETED_UNREAD)
                    return
                async with aclosing(self._read(attempt, pod, ended)) as reads:
                    async for read in reads:
                        yield read
            except BackendUnavailable:
                # The caller must not take a lasting failure for the trainer's silence.
                if pause > 0.5 and self._failing_since is None:
                    raise
            else:
                if self._position.complete:
                    continue
            pause = 0.05 if self._position != before else min(pause * 2, 4)
            await asyncio.sleep(pause)

    async def _next_move(self) -> tuple[Attempt | None, Pod | None, bool]:
        """Waits until there is a pod to read, or the replica has ended."""
        while True:
            await self._namespace.in_sync()
            if not (attempt := self._namespace.attempt(self._plan)):
                return None, None, True
            change = attempt.next_change(self._replica.name)
            [verdict] = await self._namespace.verdicts(attempt, [self._replica])
            ended = verdict.replica.state == Replica.ENDED
            pods = attempt.pods_of(self._replica.name)
            pod = pods[0] if pods and pods[0].start_time and not pods[0].gone else None
            if ended or (pod and not self._position.complete):
                return attempt, pod, ended
            await change.wait()

    def _ran_unseen(self, attempt: Attempt | None) -> bool:
        if not attempt:
            return False
        if pods := attempt.pods_of(self._replica.name):
            pod = pods[0]
            return bool(pod.start_time or (pod.node and not (pod.finished or pod.ending)))
        job = attempt.job(self._replica.role)
        return bool(job and (job.failure or self._replica.index in job.completed | job.failed))

    async def _read(self, attempt: Attempt, pod: Pod, ended: bool) -> AsyncGenerator[LogRead, None]:
        if self._position.pod not in ("", pod.uid):
            self._position = Position(pod.uid)
            yield LogRead(b"", time.time_ns(), str(self._position), _DELETED)
        parser = LogParser(self._token, self._position._replace(pod=pod.uid))
        query = {"container": names.TRAINER, "timestamps": "true", "follow": str(not ended).lower()}
        if self._position.time_ns:
            query["sinceTime"] = self._position.since
        try:
            async with aclosing(self._stream(attempt, pod, query, parser)) as batches:
                async for batch in batches:
                    for read in batch:
                        self._position = Position.parse(read.position)
                        yield read
                    if self._position.complete:
                        return
        except ApiError as error:
            if not ended or error.status in (401, 429):
                raise
            problem = error.message
            await self._namespace.refresh(attempt.key)  # raises if the API server is to blame
        else:
            if not ended:
                return  # the end of a reply is not the end of the container
            # The launcher was killed before it could mark the end.
            for read in parser.finish():
                yield read
            self._position = parser.position
            if parser.found_place and not parser.complaint:
                self._position = self._position._replace(complete=True)
                yield LogRead(b"", self._position.time_ns, str(self._position))
                return
            if not parser.complaint:
                yield self._give_up("The node no longer has the end of this log.")
                return
            problem = parser.complaint
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since > _PATIENCE_SECONDS:
            yield self._give_up(f"The rest of this log cannot be read: {problem}")

    async def _stream(
        self, attempt: Attempt, pod: Pod, query: dict[str, str], parser: LogParser
    ) -> AsyncGenerator[list[LogRead], None]:
        path = f"pods/{pod.name}/log"
        async with self._namespace.api.stream(path, query, _SILENCE_SECONDS) as content:
            opened, backlog = time.monotonic(), 0
            while not content.at_eof():
                began, chunk = time.monotonic(), None
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 if parser.holding else _CHECK_SECONDS):
                        chunk = await content.readany()
                if chunk is None:
                    yield parser.release()
                    await self._namespace.in_sync()  # if the watches' link broke, so has this one
                    if error := content.exception():
                        raise error
                    # A kubelet that is still sending a backlog misses a rotation, and then
                    # waits at the end of the old file.
                    if backlog > _LARGE_BACKLOG_BYTES or attempt.pods[pod.uid].ended:
                        raise BackendUnavailable("The log has gone silent.")
                    continue
                backlog += len(chunk) if time.monotonic() - opened < 2 else 0
                caught_up = time.monotonic() - began > 1
                yield parser.feed(chunk) + (parser.release() if caught_up else [])
                if len(chunk) < 64 * 1024:  # lines come one by one, and each read costs a commit
                    await asyncio.sleep(_GATHER_SECONDS)
            yield parser.release()

    def _give_up(self, why: str) -> LogRead:
        self._position = self._position._replace(complete=True)
        return LogRead(b"", time.time_ns(), str(self._position), why)
