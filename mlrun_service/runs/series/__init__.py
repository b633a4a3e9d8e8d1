"""Metric series: each is a log of points in written order, from which a curve is worked out."""

from mlrun_service.runs.series.points import Written as Written
