"""A sweep as parallel coordinates: an axis for each varied config, and the last for the result."""

import math
from collections.abc import Sequence

from mlrun_client import names
from mlrun_client.cli.compare import format_number
from mlrun_client.cli.output import printable
from mlrun_client.sweeps import Sweep
from mlrun_client.ui.page import Page

_MOST_CONFIGS = 10
# Positive values that span this ratio get a log axis.
_LOG_RATIO = 50
# Up to this many numbers are choices, each with a label of its own.
_FEW_VALUES = 5


def plot(page: Page, sweep: Sweep) -> tuple[list[object], list[object]]:
    """The axes, and a line for each run that has a rank, the best first."""
    if not (runs := [run for run in sweep.runs if sweep.is_ranked(run)]):
        return [], []
    columns = [
        (key, [run.configs.user_configs.get(key, "") for run in runs])
        for key in sweep.varied[:_MOST_CONFIGS]
    ]
    columns.append((sweep.metric, [format_number(sweep.value(run) or 0) for run in runs]))
    axes = [axis(name, texts) for name, texts in columns]
    lines: list[object] = [
        {
            "name": names.id_of(run),
            "href": page.link_to_run(run.name),
            "values": [values[at] for _, values in axes],
            "texts": [printable(texts[at]) for _, texts in columns],
        }
        for at, run in enumerate(runs)
    ]
    return [described for described, _ in axes], lines


def axis(name: str, texts: Sequence[str]) -> tuple[dict[str, object], Sequence[float]]:
    """An axis that suits these values, and the place of each on it."""
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        numbers = [math.nan]
    is_numeric = all(map(math.isfinite, numbers))
    if is_numeric and len(set(numbers)) > _FEW_VALUES:
        is_wide = min(numbers) > 0 and max(numbers) >= _LOG_RATIO * min(numbers)
        return {"name": printable(name), "type": "log" if is_wide else "value"}, numbers
    choices = sorted(set(texts), key=float) if is_numeric else sorted(set(texts))
    places = {text: at for at, text in enumerate(choices)}
    described: dict[str, object] = {"name": printable(name), "type": "category"}
    return described | {"choices": [*map(printable, places)]}, [places[text] for text in texts]
