"""The lines by which a managed replica reports to the service, in the standard library alone.

A hidden line may start anywhere, even within a progress bar: the service cuts it out from HIDDEN
through its newline. Write each with one `os.write`, which a pipe keeps whole at this size.
"""

import base64
import json
import struct
from collections.abc import Iterator, Mapping, Sequence

METRIC = b"mlrun-metric"  # visible, and printed by hand: mlrun-metric step=10 loss=0.31
HIDDEN = b"\x1f"
POINTS = b"mlrun-points "
CONFIGS = b"mlrun-configs "
SYSTEM = b"mlrun-system "

SYSTEM_PREFIX = "system/"
LINE_BYTES = 4095
NAME_CHARS = 256
LARGEST_STEP = 2**53
POINTS_PER_WRITE = 150_000

_ROOM = LINE_BYTES - 80  # less the marker and the JSON around the content
_ENCODED_DOUBLE_BYTES = 11


def is_series_name(name: str) -> bool:
    return 0 < len(name) <= NAME_CHARS and name.isprintable()


def point_lines(
    names: Sequence[str], rows: Sequence[Sequence[float]], rank: int | None = None
) -> Iterator[bytes]:
    """Each row is a step, a Unix time and a value for each name. A NaN step means the next one.

    Without a rank, the points get the first rank of the replica that prints them.
    """
    for start, stop, used in _name_groups(names):
        whole = stop - start == len(names)
        rows_per_line = (_ROOM - used) // (_ENCODED_DOUBLE_BYTES * (2 + stop - start))
        for first in range(0, len(rows), rows_per_line):
            numbers: list[float] = []
            for row in rows[first : first + rows_per_line]:
                numbers += row if whole else (*row[:2], *row[2 + start : 2 + stop])
            data = base64.b64encode(struct.pack(f"<{len(numbers)}d", *numbers)).decode()
            yield _hidden(POINTS, {"rank": rank, "names": [*names[start:stop]], "rows": data})


def _name_groups(names: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Ranges of names, with their size, that leave half a line or more for rows."""
    start = used = 0
    for index, name in enumerate(names):
        size = len(_json(name)) + 1
        if index > start and used + size + (index - start) * _ENCODED_DOUBLE_BYTES > _ROOM // 2:
            yield start, index, used
            start, used = index, 0
        used += size
    if names:
        yield start, len(names), used


def config_lines(field: str, pairs: Mapping[str, str]) -> Iterator[bytes]:
    """`field` is user_configs, software_configs or hardware_configs. A huge value is cut short."""
    batch: dict[str, str] = {}
    used = 0
    for whole_key, whole_value in pairs.items():
        key, value = whole_key[:NAME_CHARS], whole_value
        while (size := len(_json({key: value}))) > _ROOM:
            value = value[: min(len(value), _ROOM) * 9 // 10 - 3] + "..."
        if used + size > _ROOM:
            yield _hidden(CONFIGS, {field: batch})
            batch, used = {}, 0
        batch[key] = value
        used += size
    if batch:
        yield _hidden(CONFIGS, {field: batch})


def system_line(sample: Mapping[str, float]) -> bytes:
    pairs = " ".join(f"{name}={value}" for name, value in sample.items())
    return HIDDEN + SYSTEM + pairs.encode() + b"\n"


def _hidden(marker: bytes, content: object) -> bytes:
    return HIDDEN + marker + _json(content) + b"\n"


def _json(content: object) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
