"""Applies a batch of changes to the runs as they stand, and gathers the rows to commit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.runs_pb2 import WatchMachineLearningRunsResponse as Event
from mlrun_service.runs.access import SERVICE
from mlrun_service.runs.attributes import Attribute, attribute_changes, attributes_of
from mlrun_service.runs.errors import AlreadyExists, InvalidArgument, NotFound
from mlrun_service.runs.names import RunName
from mlrun_service.runs.phases import (
    changed_fields,
    differs_under_etag,
    stamp_created,
    stamp_revision,
)
from mlrun_service.store.run_tables import (
    purges,
    run_attributes,
    run_bodies,
    run_events,
    run_row,
    runs,
)
from mlrun_service.store.sql import Query, Row, Statement, among, as_list, insert_rows

_CREATED, _UPDATED = Event.CREATED, Event.UPDATED
_KEY = sa.bindparam("key", type_=sa.Integer)
_DELETE_ATTRIBUTES = Query(
    run_attributes.delete().where(
        among(run_attributes.c.attribute, "names"), run_attributes.c.run == _KEY
    )
)
_DELETE_RUN = [
    Query(column.table.delete().where(column == _KEY))
    for column in (runs.c.key, run_bodies.c.key, run_events.c.run)
]


class StoredRun(NamedTuple):
    """A row of `run_bodies`."""

    key: int
    name: str
    request: str | None
    body: bytes
    sealed: bytes | None


@dataclass(slots=True)
class Record:
    """A run and its encrypted write-only values. A change edits either in place."""

    run: Run
    sealed: bytes | None = None
    # An edit that a caller asked for names them here.
    actor: str = SERVICE.name


def not_found(name: RunName) -> NotFound:
    return NotFound(
        f"There is no run {name.id!r} in {name.parent}. List the runs to see their ids.",
        reason="RUN_NOT_FOUND",
        name=str(name),
    )


class RunBatch:
    """Each method either raises before it has recorded anything, or records a whole change."""

    def __init__(self, stored: list[StoredRun], sequence: int) -> None:
        self.sequence = sequence
        self.events: list[Run] = []
        self._by_name = {each.name: each for each in stored}
        self._names_by_request = {each.request: each.name for each in stored if each.request}
        self._time = int(time.time())
        self._statements: list[Statement] = []
        self._runs: list[Row] = []
        self._bodies: list[Row] = []
        self._attributes: list[Row] = []
        self._events: list[Row] = []

    def statements(self) -> list[Statement]:
        self._flush()
        return self._statements

    def create(self, name: RunName, record: Record, request: str | None, own_id: bool) -> Run:
        run = record.run
        if request and (first := self._by_name.get(self._names_by_request.get(request, ""))):
            if own_id and first.name != run.name:
                raise InvalidArgument(
                    "request_id", f"it already created {first.name}. Use a new one for a new run."
                )
            return Run.FromString(first.body)
        if taken := self._by_name.get(run.name):
            raise already_exists(Run.FromString(taken.body))
        stamp_created(run)
        key = self.sequence + 1
        stored = StoredRun(key, run.name, request, run.SerializeToString(), record.sealed)
        if request:
            self._names_by_request[request] = run.name
        self._put(name, stored, run, attributes_of(run))
        self._emit(_CREATED, name, stored, run)
        return run

    def change(self, name: RunName, uid: str, edit: Callable[[Record], None], quiet: bool) -> Run:
        stored, old = self._find(name, uid)
        record = Record(Run.FromString(stored.body), stored.sealed)
        edit(record)
        run = record.run
        changed = changed_fields(old, run)
        revised = record.sealed != stored.sealed or differs_under_etag(
            old, run, changed, by_monitor=quiet
        )
        if revised:
            stamp_revision(run)
        elif not changed:
            return run
        if revised or not quiet:
            run.updater = record.actor
            if record.actor != SERVICE.name:
                run.last_editor = record.actor
        written, removed = attribute_changes(old, run, changed)
        self._remove_attributes(stored.key, removed)
        stored = stored._replace(body=run.SerializeToString(), sealed=record.sealed)
        self._put(name, stored, run, written)
        if revised or not quiet:
            deleted = run.HasField("delete_time") and not old.HasField("delete_time")
            self._emit(Event.DELETED if deleted else _UPDATED, name, stored, run)
        return run

    def expunge(self, name: RunName, check: Callable[[Run], None], actor: str) -> Run:
        stored, run = self._find(name, "")
        check(run)
        self._flush()
        self._remove_attributes(stored.key, [name for name, _, _ in attributes_of(run)])
        self._statements += [delete(key=stored.key) for delete in _DELETE_RUN]
        self._statements += insert_rows(purges, [(run.uid,)])
        del self._by_name[run.name]
        self._names_by_request.pop(stored.request or "", None)
        remains = Run(name=run.name, uid=run.uid, updater=actor)
        self._emit(Event.EXPUNGED, name, stored._replace(body=remains.SerializeToString()), remains)
        return run

    def _find(self, name: RunName, uid: str) -> tuple[StoredRun, Run]:
        if stored := self._by_name.get(str(name)):
            run = Run.FromString(stored.body)
            if not uid or uid == run.uid:
                return stored, run
        raise not_found(name)

    def _put(self, name: RunName, stored: StoredRun, run: Run, written: list[Attribute]) -> None:
        key = stored.key
        self._by_name[stored.name] = stored
        self._runs.append(run_row(key, name, run))
        self._bodies.append(stored)
        self._attributes += [(attribute, key, text, number) for attribute, text, number in written]

    def _emit(self, kind: int, name: RunName, stored: StoredRun, run: Run) -> None:
        self.sequence += 1
        self._events.append((self.sequence, stored.key, *name, kind, self._time, stored.body))
        self.events.append(run)

    def _remove_attributes(self, key: int, names: list[str]) -> None:
        if names:
            self._flush()
            self._statements.append(_DELETE_ATTRIBUTES(key=key, names=as_list(names)))

    def _flush(self) -> None:
        """Turn the gathered rows into statements, as a delete must come after them."""
        for table, rows in (
            (runs, self._runs),
            (run_bodies, self._bodies),
            (run_attributes, self._attributes),
            (run_events, self._events),
        ):
            self._statements += insert_rows(table, rows, replace=table is not run_events)
            rows.clear()


def already_exists(run: Run) -> AlreadyExists:
    deleted = ", though it is deleted" if run.HasField("delete_time") else ""
    return AlreadyExists(
        f"{run.name} exists{deleted}. Choose another id, or expunge that run.",
        reason="RUN_EXISTS",
        name=run.name,
    )
