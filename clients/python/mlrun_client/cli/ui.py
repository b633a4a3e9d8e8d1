"""mlrunctl ui"""

import contextlib
import importlib.util
import secrets
import socket
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

import click

from mlrun_client import errors
from mlrun_client.cli import options
from mlrun_client.cli.options import Session
from mlrun_client.cli.output import print_json, say

_HOST = "127.0.0.1"
_USUAL_PORT = 8642
_TERMINAL_BROWSERS = ("www-browser", "links", "elinks", "lynx", "w3m")


@options.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"0 is any free one. [default: {_USUAL_PORT} if it is free]",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
def ui(session: Session, port: int | None, no_browser: bool) -> None:
    """Open the dashboard: runs, curves, logs and causes, live in the browser."""
    if not importlib.util.find_spec("nicegui"):
        raise errors.FailedPrecondition(
            "The dashboard needs the `ui` extra. Run: pip install 'mlrun-service[ui]'"
        )
    session.client.describe_service()
    parent = session.client.connection.parent
    session.client.close()

    secret = secrets.token_urlsafe(32)
    with _listen(port) as listener, tempfile.TemporaryDirectory() as private:
        link = f"http://{_HOST}:{listener.getsockname()[1]}/?secret={secret}"
        if session.as_json:
            print_json({"url": link}, one_line=True)
        else:
            click.echo(link)
            say("Whoever has this link acts with your token. Ctrl-C stops the dashboard.")
        if not no_browser and sys.stdout.isatty():
            _open_browser(link, Path(private))
        with contextlib.suppress(KeyboardInterrupt):
            # Slow to import, so the browser starts meanwhile. Its request waits on the socket.
            from mlrun_client.ui.page import project_of
            from mlrun_client.ui.server import serve

            serve(listener, secret, project_of(parent))


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise errors.invalid("--port", f"{error.strerror}. Choose another, or 0.") from None


def _open_browser(link: str, private: Path) -> None:
    """Through a file, since other users can read a browser's command line."""
    redirect = private / "dashboard.html"
    redirect.write_text(f'<meta http-equiv="refresh" content="0;url={link}">')
    # Python falls back on terminal browsers, which would take over this one and run no scripts.
    with contextlib.suppress(webbrowser.Error):
        if getattr(webbrowser.get(), "basename", "") not in _TERMINAL_BROWSERS:
            threading.Thread(target=webbrowser.open, args=[redirect.as_uri()], daemon=True).start()
