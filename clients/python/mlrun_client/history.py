"""Metric series as numpy arrays, and their exports."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from mlrun_api.v1.metrics_pb2 import Points
from mlrun_client import errors, names

if TYPE_CHECKING:
    import pandas

CSV_HEADER = "run,name,rank,step,time,value\n"


class Series(NamedTuple):
    run: str  # its full name
    name: str
    rank: int
    steps: NDArray[np.int64]
    values: NDArray[np.float64]
    times: NDArray[np.float64]  # seconds since 1970

    @classmethod
    def of(cls, run: str, points: Points) -> "Series":
        columns = map(np.asarray, (points.steps, points.values, points.times))
        return cls(run, points.name, points.rank, *columns)

    @classmethod
    def join(cls, pieces: Sequence["Series"]) -> "Series":
        if len(pieces) == 1:
            return pieces[0]
        columns = map(np.concatenate, zip(*(piece[3:] for piece in pieces), strict=True))
        return cls(*pieces[0][:3], *columns)

    def csv_rows(self) -> str:
        head = csv_line([names.id_of(self.run), self.name]).rstrip("\n") + f",{self.rank}"
        rows = zip(self.steps.tolist(), self.times.tolist(), self.values.tolist(), strict=True)
        return "".join([f"{head},{step},{time:.3f},{value!r}\n" for step, time, value in rows])


def csv_line(texts: Iterable[str]) -> str:
    """A row of users' text, with an apostrophe before any that a spreadsheet would evaluate."""
    line = io.StringIO()
    cells = (f"'{text}" if _is_formula(text) else text for text in texts)
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _is_formula(text: str) -> bool:
    try:
        return not np.isfinite(float(text)) and text.lstrip().startswith(("+", "-"))
    except ValueError:
        return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))


class History:
    """Some series. Iterate over it, or index it by position or by name: `history["loss"]`."""

    def __init__(self, series: Iterable[Series]) -> None:
        self._series = list(series)

    def __iter__(self) -> Iterator[Series]:
        return iter(self._series)

    def __len__(self) -> int:
        return len(self._series)

    def __contains__(self, name: object) -> bool:
        return any(each.name == name for each in self._series)

    def __repr__(self) -> str:
        points = sum(len(each.steps) for each in self._series)
        return f"<History of {len(self)} series with {points:,} points>"

    def __getitem__(self, key: int | str) -> Series:
        if not isinstance(key, str):
            return self._series[key]
        found = [each for each in self._series if each.name == key]
        if len(found) > 1:
            raise KeyError(f"{len(found)} runs or ranks have {key!r}. Iterate over the history.")
        if not found:
            known = [each.name for each in self._series]
            raise KeyError(
                f"No series is named {key!r}. {(known and errors.suggest(key, known)) or ''}"
            )
        return found[0]

    def to_pandas(self, *, wide: bool = False) -> "pandas.DataFrame":
        """A row for each point: run, name, rank, step, time (UTC) and value.

        With `wide`, a column for each name and a row for each step, and also for each run and
        rank if there are several.
        """
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_pandas() needs pandas. Run: pip install pandas") from error
        sizes = np.array([len(each.steps) for each in self], int)
        empty = Series("", "", 0, np.empty(0, np.int64), np.empty(0), np.empty(0))
        points = Series.join([empty, *self])
        frame = pandas.DataFrame(
            {
                "run": np.repeat(np.array([names.id_of(each.run) for each in self], object), sizes),
                "name": np.repeat(np.array([each.name for each in self], object), sizes),
                "rank": np.repeat(np.array([each.rank for each in self], int), sizes),
                "step": points.steps,
                "time": pandas.to_datetime(
                    (points.times * 1000).round().astype(np.int64), unit="ms", utc=True
                ),
                "value": points.values,
            }
        )
        if not wide:
            return frame
        index = [*(column for column in ("run", "rank") if frame[column].nunique() > 1), "step"]
        return frame.pivot(index=index, columns="name", values="value").rename_axis(columns=None)

    def to_csv(self, file: str | os.PathLike[str] | TextIO) -> None:
        """Write the columns of `to_pandas` to a path or an open file, with times in seconds."""
        if isinstance(file, str | os.PathLike):
            with open(file, "w", encoding="utf-8", newline="") as opened:
                self.to_csv(opened)
        else:
            file.write(CSV_HEADER)
            file.writelines(each.csv_rows() for each in self)
