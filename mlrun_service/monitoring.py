"""Prometheus metrics and probes, over plain HTTP."""

import contextlib
import logging
from collections.abc import AsyncIterator

import prometheus_client as prometheus
from aiohttp import web

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.listener import split_address
from mlrun_service.runs.errors import Unavailable
from mlrun_service.settings import CannotStart
from mlrun_service.store.housekeeping import count_by_phase
from mlrun_service.vitals import Leading, Vitals

_log = logging.getLogger(__name__)

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class _Monitor:
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals
        self._lasting = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._lasting)
        prometheus.Gauge(
            "mlrun_leader", "1 if this replica leads.", registry=self._lasting
        ).set_function(lambda: vitals.leading is not None)
        self._calls = prometheus.Counter(
            "mlrun_calls", "Calls and streams ended.", ("method", "code"), registry=self._lasting
        )
        self._latency = prometheus.Histogram(
            "mlrun_call_seconds",
            "How long calls and streams lasted.",
            ("method",),
            buckets=_LATENCY_BUCKETS,
            registry=self._lasting,
        )

    def observe(self, method: str, code: str, seconds: float) -> None:
        self._calls.labels(method, code).inc()
        self._latency.labels(method).observe(seconds)

    async def metrics(self, _: web.Request) -> web.Response:
        text = prometheus.generate_latest(self._lasting)
        if leading := self._vitals.leading:
            text += prometheus.generate_latest(await _of_leader(leading))
        headers = {"Content-Type": prometheus.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=text, headers=headers)

    async def live(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(self, _: web.Request) -> web.Response:
        if self._vitals.leading or self._vitals.forwarding:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="starting, stopping or without a leader\n")


async def _of_leader(leading: Leading) -> prometheus.CollectorRegistry:
    """Standbys leave these out, so that a sum over replicas is right."""
    registry = prometheus.CollectorRegistry()
    for name, meaning, value in (
        ("reconcile_lag_seconds", "Age of the oldest change not acted on.", leading.reconciler.lag),
        ("archive_lag_seconds", "Age of the oldest output being archived.", leading.archiver.lag),
        ("unknown_attempts", "Attempts the database lacks.", leading.reconciler.unknown_attempts),
    ):
        prometheus.Gauge(f"mlrun_{name}", meaning, registry=registry).set(value)
    with contextlib.suppress(Unavailable):
        counts = await count_by_phase(leading.runs_db)
        runs = prometheus.Gauge("mlrun_runs", "Runs by phase.", ("phase",), registry=registry)
        for phase, number in Run.RunPhase.items():
            runs.labels(phase).set(counts.get(number, 0))
    return registry


@contextlib.asynccontextmanager
async def monitoring(address: str, vitals: Vitals) -> AsyncIterator[None]:
    host, port = split_address("--metrics-listen", address)
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    monitor = _Monitor(vitals)
    vitals.observe_call = monitor.observe
    application = web.Application()
    application.router.add_get("/metrics", monitor.metrics)
    application.router.add_get("/healthz", monitor.live)
    application.router.add_get("/readyz", monitor.ready)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            raise CannotStart(
                f"--metrics-listen: cannot listen on {address}: {error.strerror}."
            ) from None
        _log.info("Metrics are at http://%s:%s/metrics", host, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
