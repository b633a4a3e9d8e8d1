"""Why a run failed or waits, as the service explains it."""

from mlrun_api.v1.diagnostics_pb2 import Explanation
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.cli.output import printable_lines
from mlrun_client.ui.page import Page
from mlrun_client.ui.widgets import Redrawn, box, text

_MOST_EARLIER = 5


class Cause:
    def __init__(self, page: Page) -> None:
        self._page = page
        with box("cause", "section").props("aria-label=Cause") as self._card:
            # Apart from the rest, since it counts the seconds that a run waits.
            self._summary = text("", "summary")
            self._detail = Redrawn("contents")
        self._card.set_visibility(False)
        self._warnings = Redrawn("warnings")
        self._explained = ""

    async def refresh(self, run: Run) -> None:
        warnings = list(run.status.warnings)
        self._warnings.show(warnings, lambda: [text(each, "notice warn") for each in warnings])
        is_held_up = bool(run.status.reason) and not names.is_finished(run)
        if not (is_held_up or run.run_phase == Run.FAILED):
            self._card.set_visibility(False)
            self._explained = ""
        elif is_held_up or run.etag != self._explained:
            explanation = await self._page.client.explain(run)
            self._summary.set_text(printable_lines(explanation.summary))
            shown = (explanation.traceback, explanation.last_output, [*explanation.suggestions])
            self._detail.show((shown, run.etag), lambda: _draw(explanation))
            self._card.classes(replace="cause warn" if is_held_up else "cause bad")
            self._card.set_visibility(True)
            self._explained = run.etag


def _draw(explanation: Explanation) -> None:
    source = f" of {explanation.replica}" if explanation.replica else ""
    _quote(f"Traceback{source}", explanation.traceback)
    _quote(f"Last output{source}", explanation.last_output)
    if explanation.suggestions:
        text("What to try", tag="h3")
        with box(tag="ul"):
            for suggestion in explanation.suggestions:
                with box(tag="li"):
                    for index, part in enumerate(suggestion.split("`")):
                        text(part, tag="code" if index % 2 else "span")
    if explanation.earlier_attempts:
        text("Earlier attempts", tag="h3")
        for attempt in explanation.earlier_attempts[-_MOST_EARLIER:]:
            text(f"{attempt.number}: {attempt.message} {attempt.error}")


def _quote(title: str, output: str) -> None:
    if output:
        text(title, tag="h3")
        with box("quote").props("tabindex=0"):
            text(output.rstrip("\n"), tag="pre")
