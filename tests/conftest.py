import itertools
import os

import pytest
from hypothesis import settings

from tests.support.service import Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A service that tests share. Give runs unique ids, or none, and do not stop it."""
    started = Service(tmp_path_factory.mktemp("service") / "data").start()
    yield started
    started.close()


@pytest.fixture
def start_service(tmp_path):
    """Starts a service of the test's own, with flags, which the test may kill and restart."""
    services = []
    numbers = itertools.count()

    def start(*flags, env=None):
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
