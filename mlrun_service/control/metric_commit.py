"""Turns the points that have come for one run into one commit."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mlrun_service.control.curves import OVERHEAD, Curve, compute, series_batches
from mlrun_service.runs.errors import quoted
from mlrun_service.runs.series import rules
from mlrun_service.runs.series.blocks import FULL, MERGE_EVERY, Block, merge_last
from mlrun_service.runs.series.curves import Window
from mlrun_service.runs.series.points import Written
from mlrun_service.runs.series.reports import Report
from mlrun_service.runs.series.series import Series
from mlrun_service.runs.series.summaries import Note
from mlrun_service.store.metrics import Ledger, MetricStore
from mlrun_service.store.sql import Statement

_TOO_MANY = "has as many metric series as it may"


class Delivery(NamedTuple):
    report: Report
    writer: str = ""
    sequence: int = 0
    also: Sequence[Statement] = ()  # commits with it


def _unless_repeated(delivery: Delivery, sequences: dict[str, int]) -> Report:
    if delivery.sequence:
        if delivery.sequence <= sequences.get(delivery.writer, 0):
            return Report()
        sequences[delivery.writer] = delivery.sequence
    return delivery.report


class MetricCommit:
    """Only one may be under way for a run."""

    def __init__(self, store: MetricStore, ledger: Ledger) -> None:
        self.written: list[Written] = []
        self._store = store
        self._ledger = ledger
        self._uid = ledger.run
        self._series: dict[tuple[str, int], Series] = {}
        self._names: set[str] = set()
        self._blocks: defaultdict[int, list[Block]] = defaultdict(list)
        self._notes: list[Note] = []

    async def carry_out(self, deliveries: Sequence[Delivery]) -> list[list[str]]:
        """Returns each delivery's warnings."""
        self._ledger.serial += 1
        writers = [delivery.writer for delivery in deliveries if delivery.sequence]
        sequences = await self._store.sequences(self._uid, writers)
        reports = [_unless_repeated(delivery, sequences) for delivery in deliveries]
        await self._load([points for report in reports for points in report.points])
        warnings = []
        for report in reports:
            admitted, refused = self._admit(report.points)
            await self._append(admitted)
            self._notes += report.notes + [Note.warning(_TOO_MANY, text) for text in refused]
            warnings.append(refused)
        changed = [each for each in self._series.values() if each.serial == self._ledger.serial]
        await self._store.commit(
            self._ledger,
            sequences=sequences,
            series=changed,
            merged=await self._merge([each for each in changed if each.loose > MERGE_EVERY]),
            blocks=[block for blocks in self._blocks.values() for block in blocks],
            notes=self._notes,
            also=[statement for delivery in deliveries for statement in delivery.also],
        )
        return warnings

    async def _load(self, written: list[Written]) -> None:
        names, ranks = {each.name for each in written}, {each.rank for each in written}
        found = await self._store.series(self._uid, names=list(names), ranks=list(ranks))
        self._series = {(each.name, each.rank): each for each in found}
        self._names = {each.name for each in found}
        if unseen := names - self._names:
            self._names |= await self._store.known_names(self._uid, list(unseen))

    def _admit(self, written: list[Written]) -> tuple[list[tuple[Series, Written]], list[str]]:
        """Start the series that are new, as far as the run has room."""
        ledger, admitted, refused = self._ledger, [], []
        for each in written:
            if not (series := self._series.get((each.name, each.rank))):
                size = 0 if each.name in self._names else rules.summary_bytes(each.name)
                if (
                    ledger.series >= rules.SERIES_PER_RUN
                    or ledger.summary_bytes + size > rules.SUMMARY_BYTES
                ):
                    refused.append(each.name)
                    continue
                ledger.series += 1
                ledger.summary_bytes += size
                self._names.add(each.name)
                series = Series(each.name, each.rank, ledger.series)
                self._series[each.name, each.rank] = series
            admitted.append((series, each))
        if not refused:
            return admitted, []
        return admitted, [
            f"The run {_TOO_MANY}, so {len(refused):,} more, such as {quoted(refused[0])}, were"
            " left out. Use fewer names, and keep numbers that change out of them."
        ]

    async def _append(self, admitted: list[tuple[Series, Written]]) -> None:
        def append_some(start: int) -> int:
            """Stops at a series that comes twice and needs a recount in between."""
            for index in range(start, len(admitted)):
                series, new = admitted[index]
                if series.serial and not series.tally:
                    return index
                blocks = self._blocks[series.number]
                self.written.append(series.append(new, self._ledger.serial, blocks))
            return len(admitted)

        done = 0
        while done < len(admitted):
            weight = sum(OVERHEAD + len(new.steps) for _, new in admitted[done:])
            done = await compute(weight, partial(append_some, done))
            await self._recount([s for s in self._series.values() if s.serial and not s.tally])

    async def _recount(self, rewritten: list[Series]) -> None:
        for batch in series_batches(rewritten):
            stored = await self._store.blocks(self._uid, [each.number for each in batch])
            for series in batch:
                blocks = stored[series.number] + self._blocks[series.number]
                curve = Curve(self._store, self._uid, series, blocks, Window())
                series.tally = (await curve.tally()).pack()
                await asyncio.sleep(0)

    async def _merge(self, loose: list[Series]) -> list[Block]:
        """Merge stored blocks only; those that this commit adds wait for the next time."""
        if not loose:
            return []
        start = min(each.sealed for each in loose) - 4 * MERGE_EVERY * FULL
        stored = await self._store.blocks(self._uid, [each.number for each in loose], start=start)
        for each in loose:
            each.loose = len(self._blocks[each.number])
        weight = sum(OVERHEAD + min(b.size, FULL) for blocks in stored.values() for b in blocks)
        return await compute(weight, lambda: list(filter(None, map(merge_last, stored.values()))))
