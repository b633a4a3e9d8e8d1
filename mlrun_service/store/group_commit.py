"""Lets callers that arrive together share one commit."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_JOBS_AT_ONCE = 256


class GroupCommit(Generic[Job, Result]):
    """Hands waiting jobs to `commit` in order, one batch at a time.

    `commit` answers each job with a result or an exception. If it raises, it must have changed
    nothing, and each job is tried alone so that one cannot fail its neighbours.
    """

    def __init__(
        self, commit: Callable[[list[Job]], Awaitable[Sequence[Result | Exception]]]
    ) -> None:
        self._commit = commit
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> asyncio.Future[Result]:
        """The job is carried out even if its caller is cancelled."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((job, future))
        if self._writer is None:
            self._writer = loop.create_task(self._write())
        return future

    async def drain(self) -> None:
        if self._writer:
            await asyncio.shield(self._writer)

    async def _write(self) -> None:
        try:
            while batch := self._waiting[:_MOST_JOBS_AT_ONCE]:
                del self._waiting[:_MOST_JOBS_AT_ONCE]
                answers = await self._answer([job for job, _ in batch])
                for (_, future), answer in zip(batch, answers, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(answer, Exception):
                        future.set_exception(answer)
                    else:
                        future.set_result(answer)
        finally:
            self._writer = None

    async def _answer(self, jobs: list[Job]) -> Sequence[Result | Exception]:
        try:
            return await self._commit(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        return [(await self._answer([job]))[0] for job in jobs]
