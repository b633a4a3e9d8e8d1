"""Puts the pages and downloads behind the guard, and serves them."""

import logging
import socket
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request
from nicegui import ui

from mlrun_client.ui import downloads
from mlrun_client.ui.compare_page import ComparePage
from mlrun_client.ui.guard import Guard
from mlrun_client.ui.page import Page
from mlrun_client.ui.run_page import RunPage
from mlrun_client.ui.runs_page import RunsPage

_HERE = Path(__file__).parent
# How long a page outlives its connection, as through a laptop's nap or a stalled machine.
_RECONNECT_SECONDS = 30


def serve(listener: socket.socket, secret: str, project: str) -> None:
    """Blocks until the process is interrupted. NiceGUI allows one app in a process."""

    async def show(request: Request, build: Callable[[Page], object]) -> None:
        page = Page(request, project)
        with page.body:
            build(page)
        await page.jobs.settle()

    @ui.page("/", response_timeout=60)
    async def runs(request: Request) -> None:
        await show(request, RunsPage)

    @ui.page("/runs/{run_id}", response_timeout=60)
    async def run(request: Request, run_id: str) -> None:
        await show(request, lambda page: RunPage(page, run_id))

    @ui.page("/compare", response_timeout=60)
    async def compare(request: Request) -> None:
        await show(request, ComparePage)

    style, keys, icon = (
        (_HERE / name).read_text(encoding="utf-8") for name in ("style.css", "keys.js", "icon.svg")
    )
    ui.add_head_html(f"<style>{style}</style><script>{keys}</script>", shared=True)
    ui.input.default_props("dense outlined hide-bottom-space autocomplete=off spellcheck=false")
    ui.select.default_props("dense outlined options-dense")
    # The banner says when the service is away.
    logging.getLogger("mlrun_client").setLevel(logging.ERROR)

    app = FastAPI(openapi_url=None)
    app.include_router(downloads.router)
    ui.run_with(
        app,
        title="mlrun-service",
        favicon=f"data:image/svg+xml,{quote(icon)}",
        dark=None,
        language="en-US",
        binding_refresh_interval=None,
        reconnect_timeout=_RECONNECT_SECONDS,
        gzip_middleware_factory=None,
        tailwind=False,
        show_welcome_message=False,
    )
    config = uvicorn.Config(
        Guard(app, secret),
        log_level="warning",
        proxy_headers=False,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])
