import json

import pytest

from tests.compat.test_grpcurl import grpcurl  # noqa: F401

pytestmark = pytest.mark.tools


def test_points_are_plain_json_in_grpcurl(grpcurl, run):  # noqa: F811
    def call(method, **request):
        process = grpcurl(f"mlrun_api.v1.MetricService/{method}", **request)
        output, _ = process.communicate(timeout=60)
        assert process.returncode == 0, output
        return json.loads(output)

    series = {"name": "loss", "steps": ["1000", "1001"], "values": [0.009, "NaN"], "times": [1, 2]}
    call("WriteMetrics", run=run.name, series=[series])

    assert call("ReadMetrics", runs=[run.name]) == {"run": run.name, "series": [series]}
    assert call("ListMetricSeries", run=run.name)["series"][0]["summary"]["last"] == "NaN"
