"""The time from asking Chromium for a page of the dashboard until that page can be used."""

import contextlib
import statistics
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import numpy as np

from benchmarks import runs
from benchmarks.load import drive
from benchmarks.report import row
from mlrun_client import Client
from tests.support.service import Service
from tests.ui.support import Dashboard, chromium, find_chromium

ROUNDS = 5
CURVES = 20
MILLION = 1_000_000
WORDY = f"""
import sys
sys.stdout.writelines(f"step {{n}} loss 0.{{n * 7919}} lr 3e-4\\n" for n in range({MILLION}))
"""
# The page's own clock starts with the request. It is read once the frame has been painted.
TIME_UNTIL = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const all = (selector) => [...document.querySelectorAll(selector)];
    while (!(window.did_handshake && (%s))) await frame();
    await frame();
    return performance.now() / 1000;
}"""


def time_page(dashboard: Dashboard, label: str, path: str, is_usable: str) -> None:
    """`is_usable` is JavaScript. The first visit has an empty cache, and the others do not."""
    times = []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        # A page with no scripts: it signs in and waits for the server, and caches nothing.
        page.goto(f"{dashboard.origin}/download/log?run=absent&secret={dashboard.secret}")
        for _ in range(1 + ROUNDS):
            page.goto(dashboard.origin + path, wait_until="commit")
            times.append(page.wait_for_function(TIME_UNTIL % is_usable).json_value())
    first, *later = times
    row(label, f"{statistics.median(later):.2f} s, {first:.2f} s with an empty cache", "1 s")


def curves(client: Client, dashboard: Dashboard) -> None:
    random, decay = np.random.default_rng(0), np.geomspace(1, 0.01, MILLION)
    ids = [f"curve-{number}" for number in range(CURVES)]
    for run_id in ids:
        run = client.create(run_id=run_id, run_phase="COMPLETED")
        client.metrics.write(run, {"loss": decay * random.uniform(1, 2, MILLION)}, step=0)
    time_page(
        dashboard,
        f"{CURVES} overlaid curves of a million points",
        f"/compare?{urlencode({'run': ids}, doseq=True)}",
        f"all('.chart[data-curves=\"{CURVES}\"]').length",
    )


def log(client: Client, dashboard: Dashboard) -> None:
    client.wait(client.create(run_id="wordy", command=[sys.executable, "-c", WORDY]))
    ends_with = "all('.line .words').at(-1)?.textContent.startsWith('step {} ')".format
    time_page(dashboard, "a log of a million lines", "/runs/wordy?tab=logs", ends_with(MILLION - 1))
    time_page(
        dashboard,
        "  searched for one of its first",
        "/runs/wordy?tab=logs&search=step+7+",
        ends_with(7),
    )


def table(service: Service, dashboard: Dashboard) -> None:
    create = runs.METHODS + "CreateMachineLearningRun"
    while len(runs.names) < runs.RUNS:
        drive(service.address, create, service.token, [runs.creating() for _ in range(128)], 0.2)
    is_full = "all('tbody tr').length === 50"
    time_page(dashboard, f"the table of {runs.RUNS:,} runs", "/", is_full)
    view = {"filter": "labels.team = team3", "order": "configs.user_configs.lr desc"}
    time_page(dashboard, "  a tenth of them, sorted by a config", f"/?{urlencode(view)}", is_full)


def main() -> None:
    if not find_chromium():
        print("Left out: there is no chromium on PATH. Install it, or name it in CHROMIUM.")
        return
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        service = stack.enter_context(contextlib.closing(Service(Path(scratch) / "data").start()))
        client = stack.enter_context(Client(service.address, token=service.token))
        dashboard = stack.enter_context(contextlib.closing(Dashboard(service)))
        curves(client, dashboard)
        log(client, dashboard)
        table(service, dashboard)


if __name__ == "__main__":
    main()
