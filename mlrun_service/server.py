"""Puts the service together, and runs it until it is told to stop."""

import asyncio
import contextlib
import gc
import importlib.metadata
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mlrun_api.v1 import artifacts_pb2, logs_pb2, metrics_pb2, runs_pb2
from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service import listener
from mlrun_service.api.artifacts import ArtifactServicer
from mlrun_service.api.authentication import Authenticator
from mlrun_service.api.logs import LogServicer
from mlrun_service.api.metrics import MetricServicer
from mlrun_service.api.routes import Routes
from mlrun_service.api.runs import RunServicer
from mlrun_service.backends.base import Backend, BackendHost
from mlrun_service.control.admission import Admitter
from mlrun_service.control.archiver import Archiver
from mlrun_service.control.artifact_reading import ArtifactReading
from mlrun_service.control.artifacts import Artifacts
from mlrun_service.control.blobs import BlobStore
from mlrun_service.control.code import CodeSource
from mlrun_service.control.git_fetch import GitFetcher
from mlrun_service.control.heartbeats import Heartbeats
from mlrun_service.control.janitor import Janitor
from mlrun_service.control.listing import Listing
from mlrun_service.control.log_appending import LogAppending
from mlrun_service.control.log_reading import LogReading
from mlrun_service.control.metric_reading import MetricReading
from mlrun_service.control.metric_recording import MetricRecorder
from mlrun_service.control.metric_watching import MetricWatching
from mlrun_service.control.outputs import OutputCollector
from mlrun_service.control.reconciler import Reconciler
from mlrun_service.control.reruns import Reruns
from mlrun_service.control.run_driver import Workshop
from mlrun_service.control.run_sets import RunSets
from mlrun_service.control.runs import Runs
from mlrun_service.control.tasks import cancel_all
from mlrun_service.control.vault import Vault
from mlrun_service.data_dir import DataDir, own_data_dir
from mlrun_service.settings import CannotStart, Settings
from mlrun_service.store.artifacts import ArtifactStore
from mlrun_service.store.blobs import BlobIndex
from mlrun_service.store.cipher import Cipher
from mlrun_service.store.database import open_database
from mlrun_service.store.logs import LogStore
from mlrun_service.store.metrics import MetricStore
from mlrun_service.store.migrate import NewerFormat
from mlrun_service.store.runs import RunStore
from mlrun_service.store.wakeups import Wakeups

_log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 3.0


async def serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    async with contextlib.AsyncExitStack() as stack:
        data_dir = stack.enter_context(own_data_dir(settings.data_dir))
        server = listener.new_server()
        address = listener.bind(server, settings)
        routes = Routes(server, Authenticator(data_dir.admin_token()))
        wakeups = Wakeups()
        try:
            await _assemble(stack, settings, data_dir, routes, wakeups)
        except NewerFormat as error:
            raise CannotStart(str(error)) from None
        health_service = await _add_open_services(server, routes)
        # What exists by now lasts, so the collector need not look at it again.
        gc.freeze()
        await server.start()
        data_dir.announce(address)
        _log.info("Listening on %s, with data and the admin token in %s", address, data_dir.path)
        await stopping.wait()
        _log.info("Stopping. Runs go on, and are taken up again at the next start.")
        await health_service.enter_graceful_shutdown()
        wakeups.close()
        await server.stop(_STOP_GRACE_SECONDS)


async def _assemble(
    stack: contextlib.AsyncExitStack,
    settings: Settings,
    data_dir: DataDir,
    routes: Routes,
    wakeups: Wakeups,
) -> None:
    """Start every part. `stack` stops them in the opposite order."""

    def in_background(work: Coroutine[Any, Any, None]) -> None:
        stack.push_async_callback(cancel_all, [asyncio.create_task(work)])

    # Two files and two writers, so that a flood of output cannot slow calls about runs.
    runs_db = await stack.enter_async_context(open_database(data_dir.path / "runs.db", "runs"))
    output_db = await stack.enter_async_context(
        open_database(data_dir.path / "output.db", "output")
    )
    cipher = Cipher(data_dir.secret_key())
    vault = Vault(cipher)
    store = await RunStore.open(runs_db, wakeups)
    stack.push_async_callback(store.drain)
    logs = LogStore(output_db, wakeups)
    metrics = MetricStore(output_db, wakeups)
    recorder = MetricRecorder(store, metrics)
    await recorder.start()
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
        )
    )
    for name in dict.fromkeys(settings.backends):
        directory = data_dir.path / name
        directory.mkdir(exist_ok=True)
        host = BackendHost(store.installation, directory, reconciler.wake, code.snapshot_file)
        backend = backends[Run.Orchestrator.Value(name.upper())] = _BACKENDS[name](host, settings)
        await backend.open()
        stack.push_async_callback(backend.close)
    await reconciler.start()
    stack.push_async_callback(reconciler.stop)

    heartbeats = Heartbeats(store)
    await store.follow(heartbeats.on_run)
    in_background(heartbeats.watch())
    janitor = Janitor(
        runs_db,
        store,
        [
            logs.forget,
            metrics.forget,
            artifacts.forget,
            *(each.forget for each in backends.values()),
        ],
    )
    in_background(janitor.keep_tidy())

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


async def _add_open_services(server: grpc.aio.Server, routes: Routes) -> Any:
    """Health and reflection, which need no token."""
    health_service = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    for service in routes.services:
        await health_service.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    pool = descriptor_pool.Default()
    names = [service.full_name for service in routes.services if service.file.pool is pool]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    return health_service
