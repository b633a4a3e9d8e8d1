"""Lists and watches runs."""

import base64
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import orjson

from mlrun_api.v1.runs_pb2 import (
    ListMachineLearningRunsRequest,
    ListMachineLearningRunsResponse,
    WatchMachineLearningRunsRequest,
)
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_service.runs import limits
from mlrun_service.runs.access import CALLER
from mlrun_service.runs.errors import InvalidArgument
from mlrun_service.runs.filters import AllOf, AnyOf, Compare, Condition, parse_filter
from mlrun_service.runs.names import ANY, Parent, RunName
from mlrun_service.runs.query_fields import Field, Kind, parse_order
from mlrun_service.store.cipher import Cipher
from mlrun_service.store.database import Database
from mlrun_service.store.events import EventReader, expired_cursor
from mlrun_service.store.run_lists import RunList
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups

_DEFAULT_PAGE_SIZE = 100
# Keeps a quiet watch's cursor from expiring.
_BOOKMARK_EVERY_SECONDS = 300.0
_CURSOR = re.compile(r"([0-9a-f]{8})-([0-9]{1,18})")
_PROJECT = Field("project", Kind.TEXT)


class Listing:
    def __init__(
        self, database: Database, store: RunStore, wakeups: Wakeups, cipher: Cipher
    ) -> None:
        self._database = database
        self._store = store
        self._wakeups = wakeups
        self._cipher = cipher

    async def list(
        self,
        request: ListMachineLearningRunsRequest,
        adapt: Callable[[Condition], Condition] = lambda condition: condition,
    ) -> bytes:
        """A serialized ListMachineLearningRunsResponse, made without parsing a run."""
        if request.page_size < 0:
            raise InvalidArgument("page_size", "it is negative. Use 1 to 1,000, or omit it.")
        parent = Parent.parse(request.parent, allow_any=True)
        condition, order = adapt(parse_filter(request.filter)), parse_order(request.order_by)
        projects = sorted(_only_projects(parent) or ())
        if projects:
            visible = AnyOf(tuple(Compare(_PROJECT, "=", project) for project in projects))
            condition = AllOf((visible, condition))
        query = repr((parent, projects, request.filter, request.order_by, request.show_deleted))
        # The first page's cursor serves them all, or changes to its runs could be missed.
        sequence, after = self._read_token(request.page_token, query)
        matches = RunList(self._database, parent, condition, order, request.show_deleted)
        size = min(request.page_size or _DEFAULT_PAGE_SIZE, limits.PAGE_SIZE)
        page = await matches.page(size, after)
        reply = ListMachineLearningRunsResponse(watch_cursor=self._cursor(sequence))
        if page.last:
            sealed = self._cipher.seal(orjson.dumps([sequence, page.last]), query)
            reply.next_page_token = base64.urlsafe_b64encode(sealed).decode().rstrip("=")
        if request.count_total:
            reply.total_size = await matches.count()
        return b"".join([*map(_as_first_field, page.bodies), reply.SerializeToString()])

    async def watch(self, request: WatchMachineLearningRunsRequest) -> AsyncIterator[Event]:
        name = RunName.parse(request.name) if request.name else None
        parent = name.parent if name else Parent.parse(request.parent, allow_any=True)
        reader = EventReader(self._database, parent, name.id if name else "")
        projects = _only_projects(parent)
        with self._wakeups.listen(str(name) if name else Wakeups.ANY_RUN) as wait:
            if request.cursor:
                position = self._read_cursor(request.cursor)
            elif name:
                run, position = await self._store.get_with_sequence(name)
                yield Event(
                    type=Event.CURRENT, machine_learning_run=run, cursor=self._cursor(position)
                )
            else:
                position = self._store.sequence
                yield Event(type=Event.BOOKMARK, cursor=self._cursor(position))
            sent = position
            while True:
                head = self._store.sequence
                while position < head and (events := await reader.read(position, head)):
                    for position, kind, body in events:
                        event = Event(type=kind, cursor=self._cursor(position))
                        event.machine_learning_run.ParseFromString(body)
                        if projects is None or _project_of(event) in projects:
                            sent = position
                            yield event
                position = head
                if not await wait(_BOOKMARK_EVERY_SECONDS) or position - sent > 10_000:
                    sent = position
                    yield Event(type=Event.BOOKMARK, cursor=self._cursor(position))

    def _cursor(self, sequence: int) -> str:
        return f"{self._store.installation[:8]}-{sequence}"

    def _read_cursor(self, cursor: str) -> int:
        match = _CURSOR.fullmatch(cursor)
        if not match:
            raise InvalidArgument("cursor", "it is not a watch's. Send one unchanged, or none.")
        if match[1] != self._store.installation[:8] or int(match[2]) > self._store.sequence:
            raise expired_cursor()
        return int(match[2])

    def _read_token(self, token: str, query: str) -> tuple[int, Any]:
        if not token:
            return self._store.sequence, None
        try:
            sealed = base64.urlsafe_b64decode(token + "==")
            sequence, after = orjson.loads(self._cipher.unseal(sealed, query))
        except ValueError:
            raise InvalidArgument(
                "page_token",
                "it is not from this query. Keep every other field but page_size as it was, or"
                " start again without it.",
            ) from None
        return sequence, after


def _only_projects(parent: Parent) -> frozenset[str] | None:
    """The projects to keep a query to, or None if the caller may see all that `parent` covers."""
    return CALLER.get().visible_projects() if parent.project == ANY else None


def _project_of(event: Event) -> str:
    return RunName.parse(event.machine_learning_run.name).project


def _as_first_field(message: bytes) -> bytes:
    """A serialized message as field 1 of another: a tag, a varint length and the bytes."""
    prefix = bytearray(b"\n")
    size = len(message)
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    prefix.append(size)
    return bytes(prefix) + message
