"""The charts, which our scripts draw with the ECharts that NiceGUI ships."""

from nicegui import ui

from mlrun_client.ui.widgets import Component

# Loading NiceGUI's own chart puts `nicegui-echart` in the pages' import map.
_ = ui.echart

COLOURS = 20
"""How many `--series-N` the style sheet has."""


def preload() -> None:
    """Fetch ECharts beside the page's other scripts, and not once a chart has been mounted."""
    ui.add_head_html('<script>import("nicegui-echart"); import("chart_base")</script>')


class LineChart(Component, component="line_chart.js", dependencies=["chart_base.js"]):
    """Points travel as a call of `draw`, so that a change of scale does not send them again."""


class ParallelChart(Component, component="parallel_chart.js", dependencies=["chart_base.js"]):
    """Has `axes`, the last of them a metric, and `lines` across them."""
