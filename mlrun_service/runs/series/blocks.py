"""How a stretch of a series' log is packed on disk."""

import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import zstandard

from mlrun_service.runs.series.points import Array, Columns, np
from mlrun_service.runs.series.tally import Tally

# A block of this many points never changes. Smaller ones are merged until they get there.
FULL = 4096
OUTLINE_WIDTH = 256
MERGE_EVERY = 8

# For each integer column its first value and the bytes of a difference; the bytes of a value;
# the length of the compressed differences. The compressed values come last.
_HEADER = struct.Struct("<qBqBqBBI")


class Block(NamedTuple):
    series: int
    start: int  # how many points the series had been given before these
    size: int
    attempt: int
    serial: int  # of its latest point
    tally: bytes
    outline: bytes  # of a full block: its extremes, which is all that a thinned read needs
    data: bytes  # a full block's is empty until it is loaded

    @classmethod
    def of(cls, series: int, start: int, attempt: int, points: Columns) -> Self:
        curve = points.by_step()
        outline = pack(curve.extremes(OUTLINE_WIDTH)) if points.size >= FULL else b""
        serial = int(points.serials[-1])
        tally = Tally.of(curve).pack()
        return cls(series, start, points.size, attempt, serial, tally, outline, pack(points))


def merge_last(blocks: Sequence[Block]) -> Block | None:
    """One block to replace a series' last few, taking in older ones that are not much larger."""
    first, size = len(blocks), 0
    for block in reversed(blocks):
        is_old_and_large = len(blocks) - first >= MERGE_EVERY and block.size > 2 * size
        if block.size >= FULL or block.attempt != blocks[-1].attempt or is_old_and_large:
            break
        first, size = first - 1, size + block.size
    if len(blocks) - first < 2:
        return None
    points = Columns.join([unpack(block.data) for block in blocks[first:]])
    return Block.of(blocks[first].series, blocks[first].start, blocks[first].attempt, points)


def pack(points: Columns) -> bytes:
    integers = (points.steps, points.times_ms, points.serials)
    differences = [_narrowed(column[1:] - column[:-1]) for column in integers]
    with np.errstate(over="ignore", invalid="ignore"):
        singles = points.values.astype("<f4")
        # Most training is in single precision or less.
        is_single = ((singles == points.values) | np.isnan(singles)).all()
    values = singles if is_single else points.values
    packed = zstandard.compress(b"".join(each.tobytes() for each in differences), 1)
    firsts = [
        number
        for column, each in zip(integers, differences, strict=True)
        for number in (column[0], each.itemsize)
    ]
    header = _HEADER.pack(*firsts, values.itemsize, len(packed))
    return header + packed + zstandard.compress(values.tobytes(), 1)


def unpack(data: bytes) -> Columns:
    *firsts, value_bytes, length = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    decompress = zstandard.ZstdDecompressor().decompress
    differences = decompress(body[:length])
    values = np.frombuffer(decompress(body[length:]), f"<f{value_bytes}")
    integers, offset = [], 0
    for first, width in zip(firsts[::2], firsts[1::2], strict=True):
        column = np.empty(len(values), "i8")
        column[0] = first
        column[1:] = np.frombuffer(differences, f"<i{width}", len(values) - 1, offset)
        integers.append(column.cumsum(out=column))
        offset += width * (len(values) - 1)
    steps, times_ms, serials = integers
    return Columns(steps, values.astype("f8", copy=False), times_ms, serials)


def _narrowed(numbers: Array) -> Array:
    largest = abs(numbers).max(initial=0)
    return numbers.astype(
        f"<i{next(size for size in (1, 2, 4, 8) if largest < 2 ** (8 * size - 1))}"
    )
