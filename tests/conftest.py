import asyncio
import contextlib
import itertools
import os
import signal

import pytest
from hypothesis import settings

from mlrun_service.control.tasks import cancel_all
from mlrun_service.store.postgres.database import open_postgres
from mlrun_service.store.postgres.lease import Lease
from mlrun_service.store.sqlite import open_sqlite
from tests.support.postgres import Postgres
from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Under `&` or nohup these are ignored, and so would be in the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        choices=["sqlite", "postgres"],
        default="sqlite",
        help="the database under the service and the stores",
    )


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def database_url(request):
    """Gives the URL of a new database, or None if the tests run on SQLite."""
    if request.config.getoption("--engine") == "postgres":
        return request.getfixturevalue("postgres").new_database
    return lambda: None


@pytest.fixture
async def open_database(tmp_path, database_url):
    """Opens the "runs" or the "output" tables of a new database, on the engine under test."""
    async with contextlib.AsyncExitStack() as stack:
        if not (url := database_url()):
            yield lambda history: stack.enter_async_context(
                open_sqlite(tmp_path / history, history)
            )
            return
        lease = stack.enter_context(contextlib.closing(Lease(url, "test", "", "")))
        term = await lease.contend()
        stack.push_async_callback(cancel_all, [asyncio.create_task(lease.keep(term))])
        yield lambda history: stack.enter_async_context(open_postgres(url, history, term))


@pytest.fixture
async def database(open_database):
    return await open_database("runs")


def _on(url):
    return ["--database", url] if url else []


@pytest.fixture(scope="session")
def service(tmp_path_factory, database_url):
    """A service that tests share. Give runs unique ids, or none, and do not stop it."""
    started = Service(tmp_path_factory.mktemp("service") / "data", *_on(database_url())).start()
    yield started
    started.close()


@pytest.fixture
def start_service(tmp_path, database_url):
    """Starts a service of the test's own, with flags, which the test may kill and restart."""
    services = []
    numbers = itertools.count()

    def start(*flags, env=None):
        flags = [*_on(database_url()), *flags]
        services.append(Service(tmp_path / f"data{next(numbers)}", *flags, env=env).start())
        return services[-1]

    yield start
    for each in services:
        each.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a skipped test is a failure: it means that something was not installed."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report
