"""Puts the service's parts together."""

import asyncio
import contextlib
import importlib.metadata
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import grpc

from mlrun_api.v1 import artifacts_pb2, diagnostics_pb2, logs_pb2, metrics_pb2, runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.api.artifacts import ArtifactServicer
from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.diagnostics import DiagnosticServicer
from mlrun_service.api.google import add_google_routes
from mlrun_service.api.logs import LogServicer
from mlrun_service.api.metrics import MetricServicer
from mlrun_service.api.routes import Routes
from mlrun_service.api.runs import RunServicer
from mlrun_service.api.tokens import add_token_routes
from mlrun_service.backends.base import Backend, BackendHost, BackendUnavailable
from mlrun_service.control.admission import Admitter
from mlrun_service.control.archiver import Archiver
from mlrun_service.control.artifact_reading import ArtifactReading
from mlrun_service.control.artifacts import Artifacts
from mlrun_service.control.blobs import BlobStore
from mlrun_service.control.code import CodeSource
from mlrun_service.control.event_listing import EventListing
from mlrun_service.control.explaining import Explaining
from mlrun_service.control.git_fetch import GitFetcher
from mlrun_service.control.heartbeats import Heartbeats
from mlrun_service.control.janitor import Janitor
from mlrun_service.control.listing import Listing
from mlrun_service.control.log_appending import LogAppending
from mlrun_service.control.log_reading import LogReading
from mlrun_service.control.metric_reading import MetricReading
from mlrun_service.control.metric_recording import MetricRecorder
from mlrun_service.control.metric_watching import MetricWatching
from mlrun_service.control.monitors import Monitors
from mlrun_service.control.outputs import OutputCollector
from mlrun_service.control.phase_log import PhaseLog
from mlrun_service.control.reconciler import Reconciler
from mlrun_service.control.reruns import Reruns
from mlrun_service.control.retention import Retention
from mlrun_service.control.run_driver import Workshop
from mlrun_service.control.run_sets import RunSets
from mlrun_service.control.runs import Runs
from mlrun_service.control.tasks import cancel_all
from mlrun_service.control.vault import Vault
from mlrun_service.data_dir import DataDir
from mlrun_service.settings import CannotStart, Settings
from mlrun_service.store.artifacts import ArtifactStore
from mlrun_service.store.blobs import BlobIndex
from mlrun_service.store.cipher import Cipher
from mlrun_service.store.database import Database
from mlrun_service.store.logs import LogStore
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.monitored_events import MonitoredEventStore
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups
from mlrun_service.vitals import Leading


@dataclass(frozen=True)
class Storage:
    # Two writers, so that a flood of output cannot slow calls about runs.
    runs: Database
    output: Database
    is_leading: Callable[[], bool] = lambda: True
    lost: asyncio.Event = field(default_factory=asyncio.Event)


async def assemble(
    stack: contextlib.AsyncExitStack,
    settings: Settings,
    data_dir: DataDir,
    storage: Storage,
    server: grpc.aio.Server,
    wakeups: Wakeups,
) -> tuple[Routes, Leading]:
    """Start every part. `stack` stops them in the opposite order."""

    def in_background(work: Coroutine[Any, Any, None]) -> None:
        stack.push_async_callback(cancel_all, [asyncio.create_task(work)])

    def check_leading() -> None:
        if not storage.is_leading():
            raise BackendUnavailable("This replica no longer leads.")

    runs_db, output_db = storage.runs, storage.output
    routes = Routes(server, Authenticator(data_dir.admin_token()))
    cipher = Cipher(data_dir.secret_key())
    vault = Vault(cipher)
    store = await RunStore.open(runs_db, wakeups)
    stack.push_async_callback(store.drain)
    await PhaseLog().start(store)
    logs = LogStore(output_db, wakeups)
    metrics = MetricStore(output_db, wakeups)
    recorder = MetricRecorder(store, metrics)
    await recorder.start()
    event_store = MonitoredEventStore(output_db)
    monitors = Monitors(store, logs, event_store)
    recorder.follow(monitors.on_points)
    await monitors.start()
    stack.push_async_callback(monitors.settle)
    in_background(monitors.watch())
    stack.push_async_callback(recorder.stop)
    archiver = Archiver(logs, settings.log_cap, recorder)
    try:
        blobs = BlobStore(BlobIndex(runs_db), data_dir.path / "blobs", settings.blob_store)
    except ValueError as error:
        raise CannotStart(f"--blob-store: {error}") from None
    git = GitFetcher(
        settings.snapshot_limit, settings.git_timeout, settings.git_service_credentials
    )
    code = CodeSource(store, blobs, git)
    artifacts = Artifacts(store, ArtifactStore(runs_db), blobs)
    await code.start()
    await artifacts.start()
    in_background(blobs.keep_collecting())

    backends: dict[Run.Orchestrator.ValueType, Backend] = {}
    reconciler = Reconciler(
        Workshop(
            store,
            vault,
            backends,
            archiver,
            code,
            OutputCollector(store, artifacts).collect,
            settings.gang_timeout,
            check_leading,
        ),
        runs_db,
    )
    for name in dict.fromkeys(settings.backends):
        directory = data_dir.path / name
        directory.mkdir(exist_ok=True)
        host = BackendHost(
            store.installation, directory, reconciler.wake, code.snapshot_file, check_leading
        )
        backend = backends[Run.Orchestrator.Value(name.upper())] = _BACKENDS[name](host, settings)
        await backend.open()
        stack.push_async_callback(backend.close)
    await reconciler.start()
    stack.push_async_callback(reconciler.stop)

    heartbeats = Heartbeats(store)
    await store.follow(heartbeats.on_run, tracked_too=True)
    in_background(heartbeats.watch())
    janitor = Janitor(
        runs_db,
        store,
        [
            logs.forget,
            metrics.forget,
            monitors.forget,
            artifacts.forget,
            *(each.forget for each in backends.values()),
        ],
    )
    in_background(janitor.keep_tidy())
    retention = Retention(runs_db, store, janitor, settings.keep_finished, settings.keep_deleted)
    in_background(retention.keep_expiring())

    admitter = Admitter(
        {kind: backend.admission for kind, backend in backends.items()},
        dict(settings.image_aliases),
    )
    runs = Runs(store, vault, admitter, code)
    description = runs_pb2.DescribeServiceResponse(
        version=importlib.metadata.version("mlrun-service"),
        backends=backends,
        data_dir=str(data_dir.path),
    )
    listing = Listing(runs_db, store, wakeups, cipher)
    run_servicer = RunServicer(
        runs,
        store,
        listing,
        Reruns(store, vault, runs),
        RunSets(store, listing),
        heartbeats,
        janitor,
        description,
    )
    routes.add(runs_pb2.DESCRIPTOR.services_by_name["MachineLearningRunService"], run_servicer)
    routes.add(
        logs_pb2.DESCRIPTOR.services_by_name["LogService"],
        LogServicer(LogReading(store, logs, wakeups), LogAppending(store, archiver)),
    )
    routes.add(
        artifacts_pb2.DESCRIPTOR.services_by_name["ArtifactService"],
        ArtifactServicer(code, artifacts, ArtifactReading(store, artifacts.store, blobs)),
    )
    routes.add(
        metrics_pb2.DESCRIPTOR.services_by_name["MetricService"],
        MetricServicer(
            recorder, MetricReading(store, metrics), MetricWatching(store, metrics, wakeups)
        ),
    )
    events = EventListing(store, event_store, monitors)
    diagnostics = DiagnosticServicer(Explaining(store, logs, events), events)
    routes.add(diagnostics_pb2.DESCRIPTOR.services_by_name["DiagnosticService"], diagnostics)
    add_google_routes(routes, run_servicer, diagnostics)
    await add_token_routes(routes, runs_db)
    return routes, Leading(runs_db, reconciler, archiver)


def _local_backend(host: BackendHost, _: Settings) -> Backend:
    from mlrun_service.backends.local import LocalBackend

    return LocalBackend(host)


def _kubernetes_backend(host: BackendHost, settings: Settings) -> Backend:
    from mlrun_service.backends.kubernetes import KubernetesBackend

    try:
        return KubernetesBackend(
            host,
            kubeconfig=settings.kubeconfig,
            context=settings.kube_context,
            namespaces=settings.namespaces,
            policy_file=settings.kubernetes_policy,
        )
    except ValueError as error:
        raise CannotStart(str(error)) from None


_BACKENDS: dict[str, Callable[[BackendHost, Settings], Backend]] = {
    "local": _local_backend,
    "kubernetes": _kubernetes_backend,
}
