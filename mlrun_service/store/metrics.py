"""Runs' metric series, in blocks, and what the runs' own records have yet to be told."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

import orjson
import sqlalchemy as sa

from mlrun_service.runs.series.blocks import FULL, Block
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.series.summaries import Note
from mlrun_service.store.database import Database
from mlrun_service.store.sql import Query, Statement, among, as_list, insert_rows
from mlrun_service.store.wakeups import Wakeups

metadata = sa.MetaData()

metric_runs = sa.Table(
    "metric_runs",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("serial", sa.BigInteger, nullable=False),
    sa.Column("series", sa.Integer, nullable=False),
    sa.Column("summary_bytes", sa.Integer, nullable=False),
)

metric_writers = sa.Table(
    "metric_writers",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("writer", sa.Text, primary_key=True),
    sa.Column("sequence", sa.BigInteger, nullable=False),
)

metric_series = sa.Table(
    "metric_series",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("rank", sa.Integer, primary_key=True),
    sa.Column("number", sa.Integer, nullable=False),
    sa.Column("replica", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("serial", sa.BigInteger, nullable=False),
    sa.Column("sealed", sa.BigInteger, nullable=False),
    sa.Column("loose", sa.Integer, nullable=False),
    sa.Column("tally", sa.LargeBinary, nullable=False),
    sa.Column("tail", sa.LargeBinary, nullable=False),
)

metric_blocks = sa.Table(
    "metric_blocks",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("series", sa.Integer, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("serial", sa.BigInteger, nullable=False),
    sa.Column("tally", sa.LargeBinary, nullable=False),
    # Last, so that reading the other columns does not walk their pages.
    sa.Column("outline", sa.LargeBinary, nullable=False),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# The commits that the run's record, which is in another database, may not reflect yet.
metric_backlog = sa.Table(
    "metric_backlog",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("serial", sa.BigInteger, primary_key=True),
    sa.Column("notes", sa.Text, nullable=False),
)


@dataclasses.dataclass
class Ledger:
    """What is kept of a run's series as a whole."""

    run: str  # the uid
    name: str
    serial: int = 0  # counts the commits
    series: int = 0
    summary_bytes: int = 0


_MOST_DELETED_AT_ONCE = 256
_RUN, _AFTER = sa.bindparam("run", type_=sa.Text), sa.bindparam("after", type_=sa.BigInteger)
_series, _blocks, _backlog = metric_series.c, metric_blocks.c, metric_backlog.c
_series_row = attrgetter(*(field.name for field in dataclasses.fields(Series)))
_ledger_row = attrgetter(*(field.name for field in dataclasses.fields(Ledger)))

_LEDGER = Query(metric_runs.select().where(metric_runs.c.run == _RUN))
_SEQUENCES = Query(
    sa.select(metric_writers.c.writer, metric_writers.c.sequence).where(
        metric_writers.c.run == _RUN, among(metric_writers.c.writer, "writers")
    )
)
_KNOWN_NAMES = Query(
    sa.select(_series.name).distinct().where(_series.run == _RUN, among(_series.name, "names"))
)
_PAGE = Query(
    sa.select(*list(_series)[1:-1])
    .where(
        _series.run == _RUN,
        sa.tuple_(_series.name, _series.rank) > sa.tuple_(*map(sa.bindparam, ("name", "rank"))),
    )
    .order_by(_series.name, _series.rank)
    .limit(sa.bindparam("count"))
)
_DATA = Query(
    sa.select(_blocks.start, _blocks.data).where(
        _blocks.run == _RUN,
        _blocks.series == sa.bindparam("series"),
        among(_blocks.start, "starts"),
    )
)
_DROP_MERGED = Query(
    metric_blocks.delete().where(
        _blocks.run == _RUN,
        _blocks.series == sa.bindparam("series"),
        _blocks.start >= sa.bindparam("start"),
    )
)
_BACKLOG = Query(
    sa.select(_backlog.serial, _backlog.notes)
    .where(_backlog.run == _RUN, _backlog.serial > _AFTER)
    .order_by(_backlog.serial)
)
_BEHIND = Query(
    sa.select(metric_runs.c.run, metric_runs.c.name).where(
        metric_runs.c.run.in_(sa.select(_backlog.run))
    )
)
_CLEAR_BACKLOG = Query(
    metric_backlog.delete().where(_backlog.run == _RUN, _backlog.serial <= sa.bindparam("through"))
)
_BLOCK_KEY = sa.tuple_(_blocks.run, _blocks.series, _blocks.start)
_DELETE_SOME_BLOCKS = Query(
    metric_blocks.delete()
    .where(
        _BLOCK_KEY.in_(
            sa.select(*_BLOCK_KEY.clauses)
            .where(_blocks.run == _RUN)
            .limit(_MOST_DELETED_AT_ONCE)
            .correlate(None)
        )
    )
    .returning(_blocks.start)
)
_DELETE_REST = [
    Query(table.delete().where(table.c.run == _RUN))
    for table in (metric_series, metric_writers, metric_backlog, metric_runs)
]


@functools.cache
def _series_query(by_name: bool, by_rank: bool, lowest_only: bool, with_tails: bool) -> Query:
    columns = list(_series)[1 : None if with_tails else -1]
    query = sa.select(*columns).where(_series.run == _RUN, _series.serial > _AFTER)
    if by_name:
        query = query.where(among(_series.name, "names"))
    if by_rank:
        query = query.where(among(_series.rank, "ranks"))
    if lowest_only:
        other = metric_series.alias().c
        lower = other.run == _series.run, other.name == _series.name, other.rank < _series.rank
        query = query.where(~sa.exists().where(*lower))
    return Query(query.order_by(_series.name, _series.rank))


@functools.cache
def _blocks_query(with_outlines: bool) -> Query:
    nothing = sa.cast(sa.literal(""), sa.LargeBinary)
    return Query(
        sa.select(
            *list(_blocks)[1:-2],
            _blocks.outline if with_outlines else nothing.label("outline"),
            sa.case((_blocks.size < FULL, _blocks.data), else_=nothing),
        )
        .where(
            _blocks.run == _RUN,
            among(_blocks.series, "series"),
            _blocks.start >= sa.bindparam("start"),
            _blocks.serial > _AFTER,
        )
        .order_by(_blocks.series, _blocks.start)
    )


def metric_topic(uid: str) -> tuple[str, str]:
    """What `Wakeups` calls new points of a run."""
    return "metrics", uid


class MetricStore:
    def __init__(self, database: Database, wakeups: Wakeups) -> None:
        self._database = database
        self._wakeups = wakeups

    async def ledger(self, uid: str, name: str = "") -> Ledger:
        rows = await self._database.lookup(_LEDGER(run=uid))
        return Ledger(*rows[0]) if rows else Ledger(uid, name)

    async def sequences(self, uid: str, writers: Sequence[str]) -> dict[str, int]:
        """Each writer's last sequence number."""
        return dict(await self._database.lookup(_SEQUENCES(run=uid, writers=as_list(writers))))

    async def series(
        self,
        uid: str,
        *,
        names: Sequence[str] | None = None,
        ranks: Sequence[int] | None = None,
        after: int = 0,
        lowest_only: bool = False,
        with_tails: bool = True,
    ) -> list[Series]:
        """Those that have grown since the commit `after`, by name and rank."""
        query = _series_query(names is not None, ranks is not None, lowest_only, with_tails)
        statement = query(
            run=uid, after=after, names=as_list(names or ()), ranks=as_list(ranks or ())
        )
        is_few = names is not None and ranks is not None and len(names) * len(ranks) <= 32
        read = self._database.lookup if is_few else self._database.scan
        return [Series(*row) for row in await read(statement)]

    async def page(self, uid: str, after: tuple[str, int], count: int) -> list[Series]:
        rows = await self._database.scan(_PAGE(run=uid, name=after[0], rank=after[1], count=count))
        return [Series(*row) for row in rows]

    async def known_names(self, uid: str, names: Sequence[str]) -> set[str]:
        rows = await self._database.scan(_KNOWN_NAMES(run=uid, names=as_list(names)))
        return {name for (name,) in rows}

    async def blocks(
        self,
        uid: str,
        series: Sequence[int],
        *,
        start: int = 0,
        after: int = 0,
        with_outlines: bool = False,
    ) -> defaultdict[int, list[Block]]:
        """By series number. Only the small ones, which may be merged away, come with their data."""
        found: defaultdict[int, list[Block]] = defaultdict(list)
        if series:
            query = _blocks_query(with_outlines)
            values = {"series": as_list(series), "start": start, "after": after}
            for row in await self._database.scan(query(run=uid, **values)):
                found[row[0]].append(Block(*row))
        return found

    async def load(self, uid: str, series: int, starts: Sequence[int]) -> dict[int, bytes]:
        """The data of full blocks."""
        if not starts:
            return {}
        return dict(
            await self._database.scan(_DATA(run=uid, series=series, starts=as_list(starts)))
        )

    async def commit(
        self,
        ledger: Ledger,
        *,
        sequences: Mapping[str, int],
        series: Sequence[Series],
        merged: Sequence[Block],
        blocks: Sequence[Block],
        notes: Sequence[Note],
        also: Sequence[Statement],
    ) -> None:
        """Each of `merged` replaces its series' stored blocks from its start on."""
        uid = ledger.run
        backlog = (uid, ledger.serial, orjson.dumps([tuple(note) for note in notes]).decode())
        await self._database.write(
            [
                # First, as its key refuses a second writer that read the same ledger.
                *insert_rows(metric_backlog, [backlog]),
                *insert_rows(metric_runs, [_ledger_row(ledger)], replace=True),
                *insert_rows(
                    metric_writers, [(uid, *each) for each in sequences.items()], replace=True
                ),
                *insert_rows(
                    metric_series, [(uid, *_series_row(each)) for each in series], replace=True
                ),
                *(_DROP_MERGED(run=uid, series=each.series, start=each.start) for each in merged),
                *insert_rows(metric_blocks, [(uid, *each) for each in (*merged, *blocks)]),
                *also,
            ]
        )
        self._wakeups.wake(metric_topic(uid))

    async def backlog(self, uid: str, after: int) -> tuple[range, list[Note]]:
        """The serials of the commits in the backlog, and their notes."""
        rows = await self._database.lookup(_BACKLOG(run=uid, after=after))
        notes = [Note(*note) for _, text in rows for note in orjson.loads(text)]
        return range(rows[0][0], rows[-1][0] + 1) if rows else range(0), notes

    async def clear_backlog(self, uid: str, through: int) -> None:
        await self._database.write([_CLEAR_BACKLOG(run=uid, through=through)])

    async def runs_with_backlog(self) -> list[tuple[str, str]]:
        """Each one's uid and name."""
        return [(uid, name) for uid, name in await self._database.scan(_BEHIND())]

    async def forget(self, uid: str) -> None:
        while await self._database.write([_DELETE_SOME_BLOCKS(run=uid)]) != [[]]:
            pass
        await self._database.write([delete(run=uid) for delete in _DELETE_REST])
