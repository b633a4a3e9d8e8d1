"""The log archive: compressed chunks of whole lines, and how far each source has been read."""

import enum
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
import zstandard

from mlrun_service.runs.quantity import format_bytes
from mlrun_service.store.database import Database
from mlrun_service.store.sql import Query, Statement, among, as_list, insert_rows
from mlrun_service.store.wakeups import Wakeups

metadata = sa.MetaData()

log_chunks = sa.Table(
    "log_chunks",
    metadata,
    # In commit order and never reused, so it serves as the cursor.
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("kind", sa.Integer, nullable=False),
    sa.Column("time_ns", sa.BigInteger, nullable=False),
    # The bytes of whole lines that the replica had printed by the end of this chunk.
    sa.Column("end_offset", sa.BigInteger, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
    sa.Index("log_chunks_by_run", "run"),
    sa.Index("log_chunks_by_source", "run", "attempt", "replica", "end_offset"),
    sqlite_autoincrement=True,
)

log_sources = sa.Table(
    "log_sources",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    sa.Column("replica", sa.Text, primary_key=True),
    sa.Column("position", sa.Text, nullable=False),
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("unfinished", sa.LargeBinary, nullable=False),
)


class ChunkKind(enum.IntEnum):
    LINES = 0
    PARTIAL = 1  # the state of an unfinished line; a source has at most one, as its last chunk
    GAP = 2


class Source(NamedTuple):
    """One replica's output in one attempt."""

    run: str  # the uid
    attempt: int
    replica: str


class Progress(NamedTuple):
    """How far a source has been archived."""

    position: str = ""
    size: int = 0
    unfinished: bytes = b""


class Chunk(NamedTuple):
    id: int
    attempt: int
    replica: str
    kind: int
    time_ns: int
    data: bytes

    def size(self) -> int:
        """The bytes of its text."""
        return zstandard.frame_content_size(self.data)

    def text(self) -> str:
        return _decompressor.decompress(self.data).decode()


@dataclass(frozen=True)
class Selection:
    run: str
    attempt: int = 0
    role: str = ""
    replica: str = ""
    since_ns: int = 0


_compressor = zstandard.ZstdCompressor(level=1)
_decompressor = zstandard.ZstdDecompressor()

_MOST_DELETED_AT_ONCE = 256
_TRIMS_PER_CAP = 64

_chunks = log_chunks.c


def _of_source(table: sa.Table) -> list[sa.ColumnElement[bool]]:
    return [table.c[field] == sa.bindparam(f"of_{field}") for field in Source._fields]


def _read_query(backward: bool) -> Query:
    attempt = sa.bindparam("attempt", type_=sa.Integer)
    replica, role = (sa.bindparam(name, type_=sa.Text) for name in ("replica", "role"))
    return Query(
        sa.select(*(_chunks[field] for field in Chunk._fields))
        .where(
            _chunks.run == sa.bindparam("run"),
            _chunks.id > sa.bindparam("after"),
            _chunks.id <= sa.bindparam("through"),
            _chunks.time_ns >= sa.bindparam("since_ns"),
            (attempt == 0) | (_chunks.attempt == attempt),
            (replica == "") | (_chunks.replica == replica),
            (role == "-") | (sa.func.rtrim(_chunks.replica, "0123456789") == role),
        )
        .order_by(_chunks.id.desc() if backward else _chunks.id)
        .limit(sa.bindparam("count", type_=sa.Integer))
    )


_READ = {backward: _read_query(backward) for backward in (False, True)}
_LATEST = Query(sa.select(sa.func.max(_chunks.id)).where(_chunks.run == sa.bindparam("run")))
_PROGRESS = Query(
    sa.select(*(log_sources.c[field] for field in Progress._fields)).where(*_of_source(log_sources))
)
_DROP_PARTIAL = Query(
    log_chunks.delete().where(
        *_of_source(log_chunks),
        _chunks.end_offset == sa.bindparam("size"),
        _chunks.kind == int(ChunkKind.PARTIAL),
    )
)
_MIDDLE = [
    *_of_source(log_chunks),
    _chunks.end_offset > sa.bindparam("head"),
    _chunks.end_offset <= sa.bindparam("tail"),
]
_LAST_OF_MIDDLE = sa.select(sa.func.max(_chunks.id)).where(*_MIDDLE).scalar_subquery()
# The gap takes the last id of what it replaces, so a reader anywhere within that meets it.
_TRIM = [
    Query(log_chunks.delete().where(*_MIDDLE, _chunks.id < _LAST_OF_MIDDLE)),
    Query(
        log_chunks.update()
        .where(*_MIDDLE)
        .values(kind=int(ChunkKind.GAP), data=sa.bindparam("gap"))
    ),
]
_SOME_IDS = Query(
    sa.select(_chunks.id).where(_chunks.run == sa.bindparam("run")).limit(_MOST_DELETED_AT_ONCE)
)
_DELETE_CHUNKS = Query(log_chunks.delete().where(among(_chunks.id, "ids")))
_DELETE_SOURCES = Query(log_sources.delete().where(log_sources.c.run == sa.bindparam("run")))


def log_topic(uid: str) -> tuple[str, str]:
    """What `Wakeups` calls new output of a run."""
    return "logs", uid


class LogStore:
    def __init__(self, database: Database, wakeups: Wakeups) -> None:
        self._database = database
        self._wakeups = wakeups

    async def progress(self, source: Source) -> Progress:
        rows = await self._database.lookup(_PROGRESS(**_source_values(source)))
        return Progress(*rows[0]) if rows else Progress()

    async def append(
        self,
        source: Source,
        before: Progress,
        *,
        chunks: Sequence[tuple[ChunkKind, str]],
        time_ns: int,
        position: str,
        unfinished: bytes,
        cap: int,
        commit: Callable[[Sequence[Statement]], Awaitable[object]] | None = None,
    ) -> Progress:
        """Commit chunks together with the source's new position.

        A `commit` makes the statements part of its own transaction.
        Past `cap` bytes, the source keeps its first and last halves of that.
        """
        of_source = _source_values(source)
        statements = [_DROP_PARTIAL(**of_source, size=before.size)] if before.unfinished else []
        size = before.size
        rows = []
        for kind, text in chunks:
            data = text.encode()
            size += len(data) if kind is ChunkKind.LINES else 0
            rows.append((None, *source, int(kind), time_ns, size, _compressor.compress(data)))
        statements += insert_rows(log_chunks, rows)
        step = cap // _TRIMS_PER_CAP or 1
        if size > cap and size // step > before.size // step:
            gap = (
                f"About {format_bytes(size - cap)} were dropped here, since the archive keeps the"
                f" first and last {format_bytes(cap // 2)} of this replica's output."
            )
            middle = {"head": cap // 2, "tail": size - cap // 2}
            packed = _compressor.compress(gap.encode())
            statements += [query(**of_source, **middle, gap=packed) for query in _TRIM]
        after = Progress(position, size, unfinished)
        statements += insert_rows(log_sources, [(*source, *after)], replace=True)
        await (commit or self._database.write)(statements)
        if chunks:
            self._wakeups.wake(log_topic(source.run))
        return after

    async def latest_id(self, uid: str) -> int:
        [(latest,)] = await self._database.lookup(_LATEST(run=uid))
        return latest or 0

    async def read(
        self,
        selection: Selection,
        after: int,
        through: int,
        *,
        backward: bool = False,
        count: int = 128,
    ) -> list[Chunk]:
        """The first `count` selected chunks in a range of ids, or its last."""
        values = vars(selection) | {"role": f"{selection.role}-", "count": count}
        rows = await self._database.scan(_READ[backward](**values, after=after, through=through))
        return [Chunk(*row) for row in rows]

    async def forget(self, uid: str) -> None:
        while rows := await self._database.lookup(_SOME_IDS(run=uid)):
            await self._database.write([_DELETE_CHUNKS(ids=as_list([id_ for (id_,) in rows]))])
        await self._database.write([_DELETE_SOURCES(run=uid)])


def _source_values(source: Source) -> dict[str, str | int]:
    return {f"of_{field}": value for field, value in source._asdict().items()}
