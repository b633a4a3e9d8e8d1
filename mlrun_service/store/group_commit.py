"""Lets callers that arrive together share one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from mlrun_service.store.wakeups import wait_and_clear

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_JOBS_AT_ONCE = 256
_LONGEST_WAIT_SECONDS = 0.016


class GroupCommit(Generic[Job, Result]):
    """Hands waiting jobs to `commit` in order, one batch at a time.

    `commit` answers each job with a result or an exception. If it raises, it must have changed
    nothing, and each job is tried alone so that one cannot fail its neighbours.

    A commit costs as much as many jobs do. So a batch waits, for `patience` seconds a job, until it
    is as large as the last crowd was. A caller that is alone never waits.
    """

    def __init__(
        self,
        commit: Callable[[list[Job]], Awaitable[Sequence[Result | Exception]]],
        patience: float = 0.0,
    ) -> None:
        self._patience = patience
        self._crowd = 0
        self._gathered = asyncio.Event()
        self._commit = commit
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> asyncio.Future[Result]:
        """The job is carried out even if its caller is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((job, future))
        if len(self._waiting) == self._crowd:
            self._gathered.set()
        if self._writer is None:
            self._writer = loop.create_task(self._write())
        return future

    async def drain(self) -> None:
        if self._writer:
            await asyncio.shield(self._writer)

    async def _write(self) -> None:
        try:
            while self._waiting:
                await self._gather()
                batch = self._waiting[:_MOST_JOBS_AT_ONCE]
                del self._waiting[:_MOST_JOBS_AT_ONCE]
                answers = await self._answer([job for job, _ in batch])
                self._crowd = min(len(batch) + len(self._waiting), _MOST_JOBS_AT_ONCE)
                for (_, future), answer in zip(batch, answers, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(answer, Exception):
                        future.set_exception(answer)
                    else:
                        future.set_result(answer)
        finally:
            self._writer = None

    async def _gather(self) -> None:
        if self._patience and len(self._waiting) < self._crowd:
            self._gathered.clear()
            longest = min(self._patience * self._crowd, _LONGEST_WAIT_SECONDS)
            await wait_and_clear(self._gathered, longest)

    async def _answer(self, jobs: list[Job]) -> Sequence[Result | Exception]:
        try:
            return await self._commit(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        return [(await self._answer([job]))[0] for job in jobs]
