"""Lays an Explanation out as one screen of text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from mlrun_api.v1.diagnostics_pb2 import EarlierAttempt, Explanation, MonitoredEvent
from mlrun_service.runs.attempts import format_duration, seconds
from mlrun_service.runs.diagnosis.tracebacks import Ending

_LINE_CHARS = 200
_LAST_LINES = 10
_LAST_LINES_AFTER_TRACEBACK = 3
_ATTEMPT_LINES = 5
_EVENTS = 3
_WARNINGS = 2
_SUGGESTIONS = 4
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def clip(text: str, most: int = _LINE_CHARS) -> str:
    """One short line that is harmless to a terminal."""
    text = _CONTROLS.sub(
        lambda match: f"\\x{ord(match[0]):02x}", text[: most + 1].replace("\n", " ")
    )
    return text if len(text) <= most else f"{text[: most - 3]}..."


def render(
    explanation: Explanation, ending: Ending, host: str, warnings: Sequence[str], now: float
) -> str:
    who = explanation.replica + (f" on {host}" if host else "")
    traceback = list(ending.traceback.brief_lines()) if ending.traceback else []
    last = explanation.last_output.splitlines()
    last = last[-(_LAST_LINES_AFTER_TRACEBACK if traceback else _LAST_LINES) :]
    sections = {
        f"{'Traceback' if explanation.error else 'An earlier traceback'} of {who}": traceback,
        "Its last output" if traceback else f"Last output of {who}": last,
        "Earlier attempts": list(_attempt_lines(explanation.earlier_attempts)),
        "Events": [_event_line(each, now) for each in explanation.monitored_events[:_EVENTS]],
        "Warnings": list(warnings[-_WARNINGS:]),
    }
    parts = [explanation.summary]
    for title, lines in sections.items():
        if lines:
            parts.append("\n".join([clip(f"{title}:"), *(f"  {clip(line)}" for line in lines)]))
    if suggestions := explanation.suggestions[:_SUGGESTIONS]:
        parts.append(
            "\n".join(["What to try:", *(f"  - {clip(each, 1000)}" for each in suggestions)])
        )
    return "\n\n".join(parts)


def _attempt_lines(attempts: Sequence[EarlierAttempt]) -> Iterator[str]:
    """Attempts in a row that ended alike share a line."""
    lines = []
    for (message, error), group in groupby(attempts, lambda each: (each.message, each.error)):
        first, *rest = (each.number for each in group)
        numbers = f"{first}-{rest[-1]}" if rest else str(first)
        lines.append((first, f"{numbers}: {message} {error}".rstrip()))
    if len(lines) > _ATTEMPT_LINES:
        lines = lines[1 - _ATTEMPT_LINES :]
        yield f"1-{lines[0][0] - 1}: left out here; --json has them all."
    yield from (line for _, line in lines)


def _event_line(event: MonitoredEvent, now: float) -> str:
    start = seconds(event.start_time)
    when = f"began {format_duration(max(now - start, 0))} ago"
    if event.HasField("end_time"):
        when += f", lasted {format_duration(seconds(event.end_time) - start)}"
    else:
        when += ", goes on"
    return f"{event.display_name} ({when}): {event.analyzer_reports[0].details}"
