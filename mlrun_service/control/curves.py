"""Loads series' curves from the store, doing the array work off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import TypeVar

from mlrun_service.runs.series.blocks import FULL, OUTLINE_WIDTH, Block, unpack
from mlrun_service.runs.series.curves import Stretch, Window, stretches
from mlrun_service.runs.series.points import Columns
from mlrun_service.runs.series.series import TAIL_POINTS, Series
from mlrun_service.runs.series.tally import Tally
from mlrun_service.store.metrics import MetricStore

T = TypeVar("T")

# Work is weighed in points, and handling a series or a block at all costs as much as this many.
OVERHEAD = 500
POINTS_AT_ONCE = 120_000
_WORTH_A_THREAD = 30_000
_NARROWEST_FIRST_PASS = 8


async def compute(weight: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if weight >= _WORTH_A_THREAD else work()


def _in_batches(items: Iterable[T], weigh: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    total = 0
    for item in items:
        weight = weigh(item)
        if batch and total + weight > POINTS_AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += weight
    if batch:
        yield batch


def series_batches(series: Iterable[Series]) -> Iterator[list[Series]]:
    """As many as can have their tails and small blocks read at once."""
    return _in_batches(series, lambda each: min(each.sealed, FULL) + TAIL_POINTS)


async def snapshots(
    store: MetricStore,
    uid: str,
    chosen: Sequence[Series],
    *,
    after: int = 0,
    with_outlines: bool = False,
) -> AsyncIterator[tuple[Series, list[Block]]]:
    """Each series with its tail, and its blocks that have points from after the commit `after`."""
    for batch in series_batches(chosen):
        names, ranks = {each.name for each in batch}, {each.rank for each in batch}
        rows = await store.series(uid, names=list(names), ranks=list(ranks))
        fresh = {each.number: each for each in rows}
        numbers = [each.number for each in batch if each.number in fresh]
        sealed = [number for number in numbers if fresh[number].sealed]
        blocks = await store.blocks(uid, sealed, after=after, with_outlines=with_outlines)
        for number in numbers:
            series, its_blocks = fresh[number], blocks[number]
            if its_blocks and its_blocks[-1].start + its_blocks[-1].size > series.sealed:
                series.tail = b""  # it went into a block between the two reads
            yield series, its_blocks
            await asyncio.sleep(0)


class Curve:
    def __init__(
        self, store: MetricStore, uid: str, series: Series, blocks: Sequence[Block], window: Window
    ) -> None:
        self._load = partial(store.load, uid, series.number)
        self._stretches = stretches(series, blocks, window)

    async def whole(self) -> AsyncIterator[Columns]:
        async for parts in self._each(Stretch.points, lambda _: True):
            if (points := Columns.join(parts)).size:
                yield points

    async def thinned(self, most: int) -> AsyncIterator[Columns]:
        # A first pass thins each stretch by itself, well short of what the second will do.
        at_least = sum(each.intact.tally.points for each in self._stretches if each.intact)
        width = min(at_least // most, OUTLINE_WIDTH)

        def outline(stretch: Stretch) -> bytes:
            source = stretch.intact and stretch.intact.source
            return source.outline if isinstance(source, Block) and width == OUTLINE_WIDTH else b""

        def first_pass(stretch: Stretch, loaded: dict[int, bytes]) -> Columns:
            if packed := outline(stretch):
                return unpack(packed)
            points = stretch.points(loaded)
            return (
                points.extremes(width) if points.size > width >= _NARROWEST_FIRST_PASS else points
            )

        batches = self._each(first_pass, lambda stretch: not outline(stretch))
        parts = [part async for batch in batches for part in batch]
        if size := sum(part.size for part in parts):
            yield await compute(size, lambda: Columns.join(parts).thinned(most))

    async def tally(self) -> Tally:
        def count(stretch: Stretch, loaded: dict[int, bytes]) -> Tally:
            return stretch.intact.tally if stretch.intact else Tally.of(stretch.points(loaded))

        batches = self._each(count, lambda stretch: not stretch.intact)
        return reduce(Tally.then, [tally async for batch in batches for tally in batch])

    async def _each(
        self, work: Callable[[Stretch, dict[int, bytes]], T], needs_data: Callable[[Stretch], bool]
    ) -> AsyncIterator[list[T]]:
        def weigh(stretch: Stretch) -> int:
            return OVERHEAD + (stretch.size if needs_data(stretch) else 0)

        for batch in _in_batches(self._stretches, weigh):
            starts = [start for each in batch if needs_data(each) for start in each.unloaded()]
            loaded = await self._load(starts)
            yield await compute(sum(map(weigh, batch)), partial(_apply, work, batch, loaded))


def _apply(
    work: Callable[[Stretch, dict[int, bytes]], T], batch: list[Stretch], loaded: dict[int, bytes]
) -> list[T]:
    return [work(stretch, loaded) for stretch in batch]
