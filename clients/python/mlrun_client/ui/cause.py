"""Why a run failed or waits, as the service explains it."""

from mlrun_api.v1.diagnostics_pb2 import Explanation
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_client import names
from mlrun_client.ui.page import Page
from mlrun_client.ui.widgets import Redrawn, box, text


class Cause:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._card = Redrawn()
        self._warnings = Redrawn("stack")
        self._explained = ""

    async def refresh(self, run: Run) -> None:
        warnings = list(run.status.warnings)
        self._warnings.show(warnings, lambda: [text(each, "notice warn") for each in warnings])
        is_held_up = bool(run.status.reason) and not names.is_finished(run)
        if not (is_held_up or run.run_phase == Run.FAILED):
            self._card.show(None, lambda: None)
            self._explained = ""
        elif is_held_up or run.etag != self._explained:
            explanation = await self._page.client.explain(run)
            tone = "warn" if is_held_up else "bad"
            self._card.show((explanation, tone), lambda: _draw(explanation, tone))
            self._explained = run.etag


def _draw(explanation: Explanation, tone: str) -> None:
    with box(f"cause {tone}", "section").props("aria-label=Cause"):
        text(explanation.summary, "summary")
        if quoted := explanation.traceback or explanation.last_output:
            kind = "Traceback" if explanation.traceback else "Last output"
            text(f"{kind} of {explanation.replica}" if explanation.replica else kind, tag="h3")
            with box("quote").props("tabindex=0"):
                text(quoted.rstrip("\n"), tag="pre")
        if explanation.traceback and explanation.last_output:
            text("Last output", tag="h3")
            with box("quote").props("tabindex=0"):
                text(explanation.last_output.rstrip("\n"), tag="pre")
        _list("What to try", list(explanation.suggestions))
        earlier = explanation.earlier_attempts[-5:]
        _list("Earlier attempts", [f"{at.number}: {at.message} {at.error}" for at in earlier])


def _list(title: str, items: list[str]) -> None:
    if items:
        text(title, tag="h3")
        with box(tag="ul"):
            for item in items:
                text(item, tag="li")
