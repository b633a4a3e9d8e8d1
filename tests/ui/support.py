"""A real `mlrunctl ui` process, and Chromium to look at it with."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

# Chromium would otherwise call its maker's hosts.
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


class Dashboard:
    """`link` is the secret one, and `origin` has no secret."""

    def __init__(self, service):
        self.log_file = service.data_dir.with_suffix(".ui.log")
        with self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "mlrun_client.cli", "ui", "--json", "--port", "0"],
                env=service.client_environment(),
                cwd=service.data_dir.parent,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        announced = self.process.stdout.readline()
        assert announced, self.log_file.read_text()
        self.link = json.loads(announced)["url"]
        parts = urlsplit(self.link)
        self.origin, self.port = f"http://{parts.netloc}", parts.port
        [self.secret] = parse_qs(parts.query)["secret"]

    def close(self):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()


def find_chromium():
    return os.environ.get("CHROMIUM") or shutil.which("chromium")


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)
        with contextlib.closing(browser):
            yield browser
