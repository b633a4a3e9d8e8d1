"""Runs the service until it is told to stop."""

import asyncio
import contextlib
import errno
import functools
import logging
import signal
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mlrun_service.api.routes import Routes
from mlrun_service.assembly import Storage, assemble
from mlrun_service.control.recovery import recover_from_restore
from mlrun_service.control.tasks import first_set
from mlrun_service.data_dir import RESTORED_FILE, DataDir, flush, own_data_dir
from mlrun_service.listener import Listener, new_server
from mlrun_service.settings import CannotStart, Settings
from mlrun_service.store.migrate import UnusableDatabase, check_formats
from mlrun_service.store.sqlite import open_sqlite
from mlrun_service.store.wakeups import Wakeups
from mlrun_service.vitals import Vitals

_log = logging.getLogger(__name__)

_STOP_GRACE_SECONDS = 3.0


async def serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopping.set)
    vitals = Vitals()
    async with contextlib.AsyncExitStack() as stack:
        data_dir = stack.enter_context(own_data_dir(settings))
        listener = Listener(settings, data_dir)
        if settings.metrics_listen:
            from mlrun_service.monitoring import monitoring

            await stack.enter_async_context(monitoring(settings.metrics_listen, vitals))
        lead = functools.partial(_lead, settings, data_dir, listener, stopping, vitals)
        try:
            if settings.database:
                election = _election()
                await election.serve_in_turns(settings, data_dir, listener, stopping, vitals, lead)
            else:
                await lead(await _open_files(stack, data_dir.path))
        except UnusableDatabase as error:
            raise CannotStart(str(error)) from None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise CannotStart(f"The disk of {data_dir.path} is full. Free some space.") from None


async def _open_files(stack: contextlib.AsyncExitStack, directory: Path) -> Storage:
    files = {history: directory / f"{history}.db" for history in ("runs", "output")}
    for file in files.values():
        check_formats(file)
    runs, output = [
        await stack.enter_async_context(open_sqlite(file, history))
        for history, file in files.items()
    ]
    if (directory / RESTORED_FILE).exists():
        await recover_from_restore(runs, output)
        (directory / RESTORED_FILE).unlink()
        flush(directory)
    return Storage(runs, output)


def _election() -> Any:
    try:
        from mlrun_service import election
    except ModuleNotFoundError as error:
        raise CannotStart(
            f"--database: {error}. Install mlrun-service's `postgres` extra."
        ) from None
    return election


async def _lead(
    settings: Settings,
    data_dir: DataDir,
    listener: Listener,
    stopping: asyncio.Event,
    vitals: Vitals,
    storage: Storage,
) -> None:
    """Serve every call and drive every run, until told to stop or the storage is lost."""
    server = new_server()
    wakeups = Wakeups()
    async with contextlib.AsyncExitStack() as stack:
        routes, leading = await assemble(stack, settings, data_dir, storage, server, wakeups)
        routes.observer = vitals.observe_call
        health_service = await _add_open_services(server, routes)
        await listener.start(server)
        vitals.leading = leading
        await first_set(stopping, storage.lost)
        vitals.leading = None
        _log.info("Stopping. Runs go on, and the next service to lead takes them up.")
        await health_service.enter_graceful_shutdown()
        wakeups.close()
        await server.stop(_STOP_GRACE_SECONDS if storage.is_leading() else 0.2)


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
