"""Admits only the browser that opened the secret link, since the dashboard acts with a token."""

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any other name may be a stranger's, made to resolve to this machine. Any port may be a tunnel's.
_LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::([0-9]{1,5}))?")
_HEADERS = {
    # NiceGUI needs inline scripts and eval.
    "Content-Security-Policy": (
        "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval';"
        " style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """`?secret=` on any page buys a cookie, which every other request and websocket needs."""

    def __init__(self, app: ASGIApp, secret: str) -> None:
        self._app = app
        self._secret = secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = None if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await (answer or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: HTTPConnection) -> Response | None:
        """None lets the request through."""
        if not (host := _LOOPBACK.fullmatch(request.headers.get("host", ""))):
            return PlainTextResponse("The dashboard answers only at 127.0.0.1 or localhost.", 403)
        if _is_from_elsewhere(request, f"http://{host[0]}"):
            return PlainTextResponse("The dashboard refuses requests from other origins.", 403)
        # Browsers share a host's cookies among its ports.
        cookie = f"mlrun-ui-{host[1] or 80}"
        if self._is_secret(request.query_params.get("secret", "")):
            welcome = RedirectResponse(request.url.remove_query_params("secret"), 303)
            welcome.set_cookie(cookie, self._secret, httponly=True, samesite="lax")
            return welcome
        if self._is_secret(request.cookies.get(cookie, "")):
            return None
        return PlainTextResponse("Open the link that `mlrunctl ui` printed.", 403)

    def _is_secret(self, text: str) -> bool:
        return text.isascii() and hmac.compare_digest(text, self._secret)


def _is_from_elsewhere(request: HTTPConnection, origin: str) -> bool:
    headers = request.headers
    if request.scope["type"] == "websocket" or "origin" in headers:
        return headers.get("origin") != origin
    # A script or image tag sends no Origin. Another page may link here, and do nothing else.
    is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return not is_own and headers.get("sec-fetch-dest") != "document"
