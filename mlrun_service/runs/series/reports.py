"""What a replica reports through its output: the marked lines of `mlrun_client.marked_lines`."""

import base64
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from mlrun_client import marked_lines
from mlrun_client.marked_lines import CONFIGS, HIDDEN, LARGEST_STEP, METRIC, POINTS, SYSTEM
from mlrun_service.runs.errors import quoted
from mlrun_service.runs.lines import redact
from mlrun_service.runs.series.points import NO_STEP, Array, Written, np
from mlrun_service.runs.series.rules import LARGEST_RANK, LATEST_TIME
from mlrun_service.runs.series.summaries import CONFIG_FIELDS, Note

_MARKERS = tuple(HIDDEN + marker for marker in (POINTS, CONFIGS, SYSTEM))
_LONGEST = 2 * marked_lines.LINE_BYTES
_HIDDEN_LINE = re.compile(rb"(%b)([^\n%b]{0,%d})\n" % (b"|".join(_MARKERS), HIDDEN, _LONGEST))
_PRINTED = re.compile(METRIC + rb"([ \t\x1b][^\r\n]*)")
_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_EXAMPLE = "mlrun-metric step=10 loss=0.31"


class Reporter(NamedTuple):
    """Whose output it is."""

    attempt: int
    replica: str
    rank: int  # its first process's


@dataclass
class Report:
    points: list[Written] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)


class Sifted(NamedTuple):
    visible: bytes
    held: bytes  # the start of a hidden line, whose end has yet to come
    is_activity: bool  # there was something other than system samples
    report: Report


def may_be_marked(data: bytes) -> bool:
    return HIDDEN in data or METRIC in data


def split_held(data: bytes) -> tuple[bytes, bytes]:
    """Set apart the end of `data` if it may become a hidden line."""
    start = data.rfind(HIDDEN, -_LONGEST)
    rest = data[start:] if start >= 0 else b"\n"
    if b"\n" not in rest and any(marker.startswith(rest[: len(marker)]) for marker in _MARKERS):
        return data[:start], rest
    return data, b""


def sift(
    unfinished: bytes, data: bytes, reporter: Reporter, time_ms: int, secrets: Sequence[bytes] = ()
) -> Sifted:
    """Take the marked lines from new output, which continues an `unfinished` line."""
    shown, held = split_held(unfinished)
    parser = _Parser(reporter, time_ms, secrets)
    fresh, held = split_held(_HIDDEN_LINE.sub(parser.take_hidden, held + data))
    visible = shown + fresh
    # A carriage return ends a printed metric too, so what came before one has been parsed.
    start, end = shown.rfind(b"\r") + 1, max(visible.rfind(b"\r"), visible.rfind(b"\n"), 0)
    for line in _PRINTED.findall(visible, start, end):
        # Two processes' lines can run together, as `print` writes its newline separately.
        for pairs in line.split(METRIC):
            parser.take_printed(pairs)
    return Sifted(visible, held, bool(fresh) or parser.is_activity, parser.report())


def sift_text(unfinished: bytes, data: bytes) -> Sifted:
    """Take out the hidden lines, and parse nothing."""
    visible, held = split_held(_HIDDEN_LINE.sub(b"", unfinished + data))
    return Sifted(visible, held, bool(data), Report())


class _Parser:
    def __init__(self, reporter: Reporter, time_ms: int, secrets: Sequence[bytes]) -> None:
        self.is_activity = False
        self._reporter = reporter
        self._time_ms = time_ms
        self._secrets = secrets
        self._notes: list[Note] = []
        self._complained = False
        # By rank and name or names: step and value in turn, and rows of doubles.
        self._pairs: defaultdict[tuple[int, bytes], list[float]] = defaultdict(list)
        self._rows: defaultdict[tuple[int, tuple[str, ...]], list[bytes]] = defaultdict(list)

    def take_hidden(self, line: re.Match[bytes]) -> bytes:
        marker, content = line[1].removeprefix(HIDDEN), line[2]
        self.is_activity |= marker != SYSTEM
        try:
            if marker == SYSTEM:
                self.take_printed(content, marked_lines.SYSTEM_PREFIX.encode())
            elif marker == POINTS:
                self._take_points(orjson.loads(content))
            else:
                self._take_configs(orjson.loads(content))
        except ValueError:
            self._complain("A hidden line of the SDK's was damaged, and its content is lost")
        return b""

    def take_printed(self, text: bytes, prefix: bytes = b"") -> None:
        step, rank, values = NO_STEP, self._reporter.rank, []
        for word in (_COLOUR.sub(b"", text) if b"\x1b" in text else text).split():
            name, _, number = word.rpartition(b"=")
            try:
                value = float(number.rstrip(b",;"))
                if name == b"step":
                    step = _whole(value, -LARGEST_STEP, LARGEST_STEP)
                elif name == b"rank":
                    rank = _whole(value, 0, LARGEST_RANK)
                elif name:
                    values.append((prefix + name, value))
                else:
                    raise ValueError(word)
            except ValueError:
                self._complain_of(word)
                if name in (b"step", b"rank"):
                    return
        for name, value in values:
            self._pairs[rank, name] += (step, value)

    def report(self) -> Report:
        found: defaultdict[tuple[int, str], list[tuple[Array, Array, Array]]] = defaultdict(list)
        for (rank, names), parts in self._rows.items():
            rows = np.frombuffer(b"".join(parts), "<f8").reshape(-1, 2 + len(names))
            steps = np.where(abs(rows[:, 0]) <= LARGEST_STEP, rows[:, 0], NO_STEP).astype("i8")
            is_timed = (rows[:, 1] > 0) & (rows[:, 1] < LATEST_TIME)
            times = (np.where(is_timed, rows[:, 1], self._time_ms / 1e3) * 1e3).round().astype("i8")
            for column, name in enumerate(names, 2):
                found[rank, self._clean(name.encode())].append((steps, rows[:, column], times))
        for (rank, printed), pairs in self._pairs.items():
            steps, values = np.array(pairs[0::2], "i8"), np.array(pairs[1::2], "f8")
            times = np.full(len(steps), self._time_ms)
            found[rank, self._clean(printed)].append((steps, values, times))
        points = []
        attempt, replica, _ = self._reporter
        for (rank, name), columns in found.items():
            if marked_lines.is_series_name(name):
                points.append(Written(name, rank, attempt, replica, *_in_time_order(columns)))
            else:
                self._complain(f"{quoted(name)} is not a name of up to 256 printable characters")
        return Report(points, self._notes)

    def _take_points(self, content: object) -> None:
        match content:
            case {"names": list(names), "rows": str(encoded), "rank": None | int() as rank}:
                rows = base64.b64decode(encoded, validate=True)
                rank = self._reporter.rank if rank is None else _whole(rank, 0, LARGEST_RANK)
                is_whole = rows and len(rows) % (8 * (2 + len(names))) == 0
                if is_whole and all(isinstance(name, str) for name in names):
                    self._rows[rank, tuple(names)].append(rows)
                    return
        raise ValueError(content)

    def _take_configs(self, content: object) -> None:
        if not isinstance(content, dict):
            raise ValueError(content)
        for kind, pairs in content.items():
            if kind not in CONFIG_FIELDS or not isinstance(pairs, dict):
                raise ValueError(kind)
            clean = {
                self._clean(k.encode()): self._clean(str(v).encode()) for k, v in pairs.items()
            }
            self._notes.append(Note(kind, clean, self._reporter.attempt, self._reporter.rank))

    def _clean(self, text: bytes) -> str:
        return redact(text, self._secrets).decode(errors="backslashreplace")

    def _complain_of(self, word: bytes) -> None:
        if not self._complained:
            # Not the word if there are secrets, since it could be a part of one.
            what = "a word" if self._secrets else quoted(self._clean(word))
            self._complain(
                f"In an mlrun-metric line, {what} is not NAME=NUMBER, as in {_EXAMPLE!r}"
            )

    def _complain(self, problem: str) -> None:
        if not self._complained:
            self._complained = True
            text = f"{self._reporter.replica} printed a metric that was left out. {problem}."
            self._notes.append(Note.warning("printed a metric that was left out", text))


def _whole(number: float, least: int, most: int) -> int:
    if not least <= number <= most or number % 1:
        raise ValueError(number)
    return int(number)


def _in_time_order(parts: list[tuple[Array, Array, Array]]) -> tuple[Array, Array, Array]:
    if len(parts) == 1:
        return parts[0]
    steps, values, times = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = times.argsort(kind="stable")
    return steps[order], values[order], times[order]
