"""The plainer tabs of a run: attempts, configs, spec, events and artifacts."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing

import yaml
from nicegui import ui

from mlrun_api.v1.diagnostics_pb2 import MonitoredEvent
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_api.v1.status_pb2 import Attempt, Replica
from mlrun_client.cli.get import attempt_row, facts, local_time, replica_row
from mlrun_client.cli.outcome import elapsed
from mlrun_client.cli.output import as_dict, printable_lines
from mlrun_client.progress import format_bytes
from mlrun_client.ui.jobs import Jobs
from mlrun_client.ui.page import Page, url
from mlrun_client.ui.table import Cell, Column, Table
from mlrun_client.ui.timeline import attempt_tone, in_words, outcome_of, replica_tone
from mlrun_client.ui.widgets import Notice, box, card, search_box, text

_MOST_ROWS = 1000
_KEY: Column = {"title": "Key", "kind": "key"}
_VALUE: Column = {"title": "Value", "kind": "mono wrap"}
_DETAIL: Column = {"title": "Detail", "kind": "wrap"}


def _table(title: str, empty: str = "None.") -> Table:
    with card(title):
        return Table(title, empty=empty)


def _keep(jobs: Jobs, refresh: Callable[[], Awaitable[None]]) -> None:
    jobs.every(1, refresh, Notice().say)


def attempts(page: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
    attempts, replicas = _table("Attempts"), _table("Replicas")
    raised: dict[int, str] = {}

    async def refresh() -> None:
        latest_first = run().status.attempts[::-1]
        # Explaining reads logs, so it is done once for each attempt that another has followed.
        if earlier := {each.number: "" for each in latest_first[1:] if each.number not in raised}:
            explained = (await page.client.explain(run())).earlier_attempts
            raised.update(earlier | {each.number: each.error for each in explained})
        rows = [_attempt_row(each, raised.get(each.number, "")) for each in latest_first]
        attempts.fill(["Attempt", "Outcome", "Took", _DETAIL], rows)
        rows = [_replica_row(at.number, each) for at in latest_first for each in at.replicas]
        headings = ["Attempt", "Replica", "State", "Exit", "Took", "Host", "Workload"]
        replicas.fill([*headings, _DETAIL], rows[:_MOST_ROWS])

    _keep(jobs, refresh)


def _attempt_row(attempt: Attempt, error: str) -> list[Cell | str]:
    number, _, took, _ = attempt_row(attempt)
    outcome: Cell = {"text": outcome_of(attempt).capitalize(), "tone": attempt_tone(attempt)}
    return [number, outcome, took, f"{attempt.message} {error}".strip()]


def _replica_row(attempt: int, replica: Replica) -> list[Cell | str]:
    name, state, *rest, _ = replica_row(replica)
    shown: Cell = {"text": in_words(state).capitalize(), "tone": replica_tone(replica)}
    return [str(attempt), name, shown, *rest, replica.message]


def configs(_: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
    with box("halves"):
        tables = [*map(_table, ("User configs", "Software", "Hardware", "Annotations"))]

    async def refresh() -> None:
        found = run().configs
        maps = (found.user_configs, found.software_configs, found.hardware_configs)
        for table, pairs in zip(tables, (*maps, run().annotations), strict=True):
            table.fill([_KEY, _VALUE], sorted(pairs.items()))

    _keep(jobs, refresh)


def spec(_: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
    with card("Spec"):
        document = text("", "document", "pre")
    record = _table("Record")

    async def refresh() -> None:
        record.fill([_KEY, _VALUE], [fact for fact in facts(run()) if fact[1]])
        if run().HasField("spec"):
            written = yaml.safe_dump(as_dict(run().spec), allow_unicode=True, width=120)
            document.set_text(printable_lines(written))
        else:
            document.set_text("A tracked run has no spec: the service did not launch it.")

    _keep(jobs, refresh)


def events(page: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
    table = _table("Monitored events", "No stall, slowdown or NaN loss has been seen.")

    async def refresh() -> None:
        rows = [_event_row(event) async for event in page.client.monitored_events(run())]
        advice: Column = {"title": "What to try", "kind": "wrap"}
        table.fill(["Event", "Began", "Lasted", "Attempt", _DETAIL, advice], rows)

    _keep(jobs, refresh)


def _event_row(event: MonitoredEvent) -> list[Cell | str]:
    reports = event.analyzer_reports
    is_over = event.HasField("end_time")
    return [
        {"text": event.display_name, "tone": "off" if is_over else "warn"},
        local_time(event.start_time),
        {"text": elapsed(event.start_time, event.end_time), "note": "" if is_over else "so far"},
        str(event.attempt),
        " ".join(report.details for report in reports),
        " ".join(each.description for report in reports for each in report.recommended_actions),
    ]


def artifacts(page: Page, jobs: Jobs, run: Callable[[], Run]) -> None:
    with card("Artifacts") as head:
        with head:
            total = text("", "muted")
            ui.space()
            search_box("Directory or file", page.get("path"), lambda path: page.set(path=path))
        table = Table("Artifacts", empty="No files. A run keeps those in its --output-dir.")

    async def refresh() -> None:
        rows: list[list[Cell | str]] = []
        async with aclosing(page.client.artifacts.list(run(), page.get("path"))) as files:
            async for file in files:
                link = url("/download/artifact", run=run().name, path=file.path)
                digest: Cell = {"text": file.sha256[:16], "hint": file.sha256}
                size, stored = format_bytes(file.size_bytes), local_time(file.create_time)
                rows.append([{"text": file.path, "href": link}, size, stored, digest])
                if len(rows) == _MOST_ROWS:
                    break
        summary = run().artifacts
        total.set_text(
            f"{len(rows):,} of {summary.count:,} shown · {format_bytes(summary.size_bytes)} in all"
        )
        headings: list[Column | str] = [
            {"title": "Path", "kind": "wrap"},
            {"title": "Size", "kind": "number"},
            "Stored",
            {"title": "SHA-256", "kind": "mono"},
        ]
        table.fill(headings, rows)

    _keep(jobs, refresh)
