"""One service, dashboard and browser for a module, and a project and a watched page for a test."""

import uuid

import pytest

from mlrun_client import Client
from tests.support.service import Service
from tests.ui.support import Dashboard, chromium, find_chromium

PATIENCE_MS = 45_000


@pytest.fixture(scope="module")
def own_service(tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("ui") / "data").start()
    yield started
    started.close()


@pytest.fixture(scope="module")
def dashboard(own_service):
    started = Dashboard(own_service)
    yield started
    started.close()


# Not for the session: while Playwright is open, its event loop would stop asyncio tests.
@pytest.fixture(scope="module")
def browser(dashboard):
    if not find_chromium():
        pytest.skip("Install chromium, or name it in CHROMIUM.")
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        context = launched.new_context(viewport={"width": 1366, "height": 768})
        context.set_default_timeout(PATIENCE_MS)
        first = context.new_page()
        first.goto(dashboard.link)
        first.close()
        yield context


@pytest.fixture
def project():
    return f"p{uuid.uuid4().hex[:8]}"


@pytest.fixture
def client(own_service, project):
    with Client(own_service.address, token=own_service.token, project=project) as opened:
        yield opened


@pytest.fixture
def page(browser, dashboard):
    """Fails its test on a console error, an outside request, a pop-up or a server's traceback."""
    opened, faults = browser.new_page(), []
    own = (f"{dashboard.origin}/", f"ws://127.0.0.1:{dashboard.port}/", "data:")
    logged_before = len(dashboard.log_file.read_text())

    def check_address(request):
        if not request.url.startswith(own):
            faults.append(f"outside request: {request.url}")

    opened.on("console", lambda said: said.type == "error" and faults.append(said.text))
    opened.on("pageerror", lambda error: faults.append(error.stack))
    opened.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    opened.on("request", check_address)
    opened.on("websocket", check_address)
    yield opened
    opened.close()
    assert not faults
    assert not dashboard.log_file.read_text()[logged_before:]


@pytest.fixture
def visit(page, dashboard, project):
    def go(path):
        page.goto(f"{dashboard.origin}{path}{'&' if '?' in path else '?'}project={project}")
        page.wait_for_function("window.did_handshake")

    return go
