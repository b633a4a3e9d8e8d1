"""Works out a series' curve from its log, a stretch at a time, so that memory stays bounded."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from mlrun_service.runs.series.blocks import FULL, Block, unpack
from mlrun_service.runs.series.points import Columns
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.series.tally import Tally


class Window(NamedTuple):
    """The part of a curve that a reader wants."""

    min_step: int = -(2**63)
    max_step: int = 2**63 - 1
    attempt: int = 0


class Piece(NamedTuple):
    """A block or the tail, and the range of its steps that counts."""

    source: Block | Columns
    start: int
    tally: Tally
    low: int
    high: int

    @property
    def is_cut(self) -> bool:
        return (self.low, self.high) != (self.tally.first_step, self.tally.last_step)

    def points(self, loaded: dict[int, bytes]) -> Columns:
        source = self.source
        points = (
            unpack(source.data or loaded[source.start]) if isinstance(source, Block) else source
        )
        if self.is_cut:
            return points.take((points.steps >= self.low) & (points.steps <= self.high))
        return points


class Stretch(NamedTuple):
    """Pieces whose steps overlap, in written order."""

    pieces: list[Piece]

    @property
    def intact(self) -> Piece | None:
        """Its only piece, if all of that counts: its tally and outline are then the stretch's."""
        return self.pieces[0] if len(self.pieces) == 1 and not self.pieces[0].is_cut else None

    @property
    def size(self) -> int:
        return sum(piece.source.size for piece in self.pieces)

    def unloaded(self) -> list[int]:
        """The starts of the blocks whose data `points` needs."""
        sources = (piece.source for piece in self.pieces)
        return [each.start for each in sources if isinstance(each, Block) and not each.data]

    def points(self, loaded: dict[int, bytes]) -> Columns:
        return Columns.join([piece.points(loaded) for piece in self.pieces]).by_step()


def stretches(series: Series, blocks: Sequence[Block], window: Window) -> list[Stretch]:
    """The curve in order of step. A later attempt replaces all from its lowest step on."""
    sources: list[tuple[Block | Columns, int, int, Tally]] = [
        (block, block.start, block.attempt, Tally.unpack(block.tally)) for block in blocks
    ]
    if series.tail:
        tail = series.tail_points()
        tally = Tally.of_few(tail.steps.tolist(), tail.values.tolist())
        sources.append((tail, series.sealed, series.attempt, tally))
    if window.attempt:
        sources = [source for source in sources if source[2] == window.attempt]

    pieces = []
    ceilings: dict[int, int] = {}
    ceiling = window.max_step
    for source, start, attempt, tally in sorted(sources, key=lambda source: -source[2]):
        high = min(tally.last_step, ceilings.setdefault(attempt, ceiling))
        ceiling = min(ceiling, tally.first_step - 1)
        if (low := max(tally.first_step, window.min_step)) <= high:
            pieces.append(Piece(source, start, tally, low, high))

    borders = sorted(piece.low for piece in pieces if piece.source.size >= FULL)
    pieces = [part for piece in pieces for part in _split_if_scattered(piece, borders)]
    groups: list[list[Piece]] = []
    reach = 0
    for piece in sorted(pieces, key=lambda piece: piece.low):
        if groups and piece.low <= reach:
            groups[-1].append(piece)
            reach = max(reach, piece.high)
        else:
            groups.append([piece])
            reach = piece.high
    return [Stretch(sorted(group, key=lambda piece: piece.start)) for group in groups]


def _split_if_scattered(piece: Piece, borders: list[int]) -> Iterator[Piece]:
    """A few steps written far apart must not tie every full block between them into one stretch."""
    within = borders[bisect(borders, piece.low) : bisect(borders, piece.high)]
    if piece.source.size >= FULL or not within:
        yield piece
        return
    points = piece.points({}).by_step()
    for start, end in pairwise([0, *points.steps.searchsorted(within).tolist(), points.size]):
        if start < end:
            tally = Tally.of(part := points.take(slice(start, end)))
            yield Piece(part, piece.start, tally, tally.first_step, tally.last_step)
