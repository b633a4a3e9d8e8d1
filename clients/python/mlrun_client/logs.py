"""Operations on logs."""

import uuid
from collections.abc import AsyncGenerator
from datetime import UTC, datetime, timedelta

from mlrun_api.v1.logs_pb2 import AppendLogsRequest, StreamLogsRequest, StreamLogsResponse
from mlrun_api.v1.logs_pb2_grpc import LogServiceStub
from mlrun_client.connection import Api, methods_of
from mlrun_client.names import RunRef

LOGS = methods_of(LogServiceStub)

# AppendLogs takes 1 MiB, and a character takes up to 4 bytes.
_CHARACTERS_PER_APPEND = 1 << 18


class AsyncLogs(Api):
    def logs(
        self,
        run: RunRef,
        *,
        follow: bool = False,
        tail: int | None = None,
        since: datetime | timedelta | None = None,
        attempt: int = 0,
        role: str = "",
        replica: str = "",
        contains: str = "",
        cursor: str = "",
        timeout: float | None = None,
    ) -> AsyncGenerator[StreamLogsResponse, None]:
        """Yield a run's output, each line once and in order, across outages.

        With `follow` it ends when the run has finished. A message holds whole lines, unless it
        is `partial`, a `gap` or a `notice`.
        """
        if isinstance(since, timedelta):
            since = datetime.now(UTC) - since
        request = StreamLogsRequest(
            run=self.connection.name(run),
            follow=follow,
            tail=tail,
            attempt=attempt,
            role=role,
            replica=replica,
            contains=contains,
            cursor=cursor,
        )
        if since:
            request.since.FromDatetime(since.astimezone(UTC))
        return self.connection.stream(
            LOGS.StreamLogs, request, _after_message, endless=follow, timeout=timeout
        )

    async def append_logs(self, run: RunRef, text: str, *, replica: str = "") -> None:
        """Add output to a tracked run's log. Retries never add it twice."""
        # A writer for each call: concurrent calls under one would overtake each other's numbers.
        writer = uuid.uuid4().hex
        text = text.encode(errors="backslashreplace").decode()
        for number, start in enumerate(range(0, len(text), _CHARACTERS_PER_APPEND), 1):
            request = AppendLogsRequest(
                run=self.connection.name(run),
                replica=replica,
                text=text[start : start + _CHARACTERS_PER_APPEND],
                writer=writer,
                sequence=number,
            )
            await self.connection.call(LOGS.AppendLogs, request)


def _after_message(request: StreamLogsRequest, message: StreamLogsResponse) -> None:
    request.cursor = message.cursor or request.cursor
