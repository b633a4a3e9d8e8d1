"""Requests to one namespace of an API server, as plain JSON.

kubernetes_asyncio supplies only the credentials. Its models are slow, and its watch and log
helpers lose data.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import aiohttp
import orjson

from mlrun_service.backends.base import BackendUnavailable
from mlrun_service.backends.kubernetes.credentials import Credentials
from mlrun_service.backends.kubernetes.kubeconfig import Site
from mlrun_service.backends.kubernetes.names import Json

_T = TypeVar("_T")

_CONCURRENT_CALLS = 16
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
_THROTTLED_TRIES = 3
_PAGE_SIZE = 500


class ApiError(BackendUnavailable):
    """The API server answered with an error. Unless a caller knows better, try again later."""

    def __init__(self, status: int, message: str, retry_after: int = 0) -> None:
        remedy = {401: " Renew the credentials in the kubeconfig.", 429: " It is throttling."}
        super().__init__(
            f"The Kubernetes API server answered {status}: {message.rstrip('.')}."
            + remedy.get(status, "")
        )
        self.status = status
        self.message = message
        self.retry_after = retry_after


class Api:
    """Paths are relative to the namespace, such as `jobs` or `pods/NAME/log`."""

    def __init__(
        self,
        site: Site,
        load_credentials: Callable[[], Awaitable[Credentials]],
        check_leading: Callable[[], None],
    ) -> None:
        self.site = site
        self._check_leading = check_leading
        self._load_credentials = load_credentials
        self._credentials: asyncio.Future[Credentials] | None = None
        # Only calls are limited, so no number of open streams can hold one up.
        self._calls = asyncio.Semaphore(_CONCURRENT_CALLS)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_probing_socket),
            headers={"User-Agent": "mlrun-service"},
            timeout=_CALL_TIMEOUT,
            read_bufsize=256 * 1024,
            trust_env=True,
        )

    async def close(self) -> None:
        if self._credentials:
            self._credentials.cancel()
        await self._session.close()

    async def create(self, kind: str, body: Json) -> Json:
        return await self.call("POST", kind, {"fieldValidation": "Strict"}, body)

    async def patch(self, path: str, body: Json) -> Json | None:
        """Returns None if the object is gone."""
        return await self._unless_gone(self.call("PATCH", path, body=body))

    async def delete(self, path: str, uid: str, **options: object) -> None:
        body = {"propagationPolicy": "Background", "preconditions": {"uid": uid}, **options}
        await self._unless_gone(self.call("DELETE", path, body=body))

    async def list(self, kind: str, query: Mapping[str, str]) -> tuple[Sequence[Json], str]:
        """All matching objects, and the version from which to watch."""
        items: list[Json] = []
        paging = {"limit": str(_PAGE_SIZE)}
        while True:
            page = await self.call("GET", kind, {**query, **paging})
            items += page["items"] or ()
            if not (token := page["metadata"].get("continue")):
                return items, page["metadata"]["resourceVersion"]
            paging["continue"] = token

    async def call(
        self, method: str, path: str, query: Mapping[str, str] = {}, body: Json | None = None
    ) -> Json:
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else orjson.dumps(body)
        tries = 0
        while True:
            try:
                async with (
                    self._calls,
                    self._request(method, path, query, _CALL_TIMEOUT, data, media) as response,
                ):
                    reply: Json = orjson.loads(await response.read())
                    return reply
            except orjson.JSONDecodeError:
                raise BackendUnavailable(f"{self.site.server} did not answer in JSON.") from None
            except ApiError as error:
                tries += 1
                if not error.retry_after or tries == _THROTTLED_TRIES:
                    raise
                await asyncio.sleep(min(error.retry_after, 10))

    @asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], silence: float
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """A long reply, which is given up after `silence` seconds without a byte."""
        timeout = aiohttp.ClientTimeout(total=None, connect=30, sock_connect=10, sock_read=silence)
        async with self._request("GET", path, query, timeout) as response:
            yield response.content

    @asynccontextmanager
    async def websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        credentials = await self._current_credentials()
        self._check_leading()
        with self._translated_errors(credentials):
            async with self._session.ws_connect(
                self._url(credentials, path),
                params=query,
                protocols=[protocol],
                headers=credentials.headers,
                **_connection_options(credentials),
            ) as connection:
                yield connection

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        data: bytes | None = None,
        media: str = "application/json",
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        for may_renew in (True, False):
            credentials = await self._current_credentials()
            if method != "GET":
                self._check_leading()
            with self._translated_errors(credentials):
                async with self._session.request(
                    method,
                    self._url(credentials, path),
                    params=query,
                    data=data,
                    headers={"Content-Type": media, **credentials.headers},
                    timeout=timeout,
                    **_connection_options(credentials),
                ) as response:
                    if response.status == 401:
                        self._distrust(credentials)
                        if may_renew:
                            continue
                    if response.status >= 300:
                        raise await _error_from(response)
                    yield response
                    return

    def _url(self, credentials: Credentials, path: str) -> str:
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        return f"{credentials.server}/{group}/namespaces/{self.site.namespace}/{path}"

    async def _current_credentials(self) -> Credentials:
        loading = self._credentials
        if loading is None or (loading.done() and loading.exception()):
            loading = self._credentials = asyncio.ensure_future(self._load_credentials())
        return await asyncio.shield(loading)

    def _distrust(self, credentials: Credentials) -> None:
        """Load them again for the next request: tokens and certificates rotate."""
        loaded = self._credentials
        if loaded and loaded.done() and not loaded.exception() and loaded.result() is credentials:
            self._credentials = None

    @contextmanager
    def _translated_errors(self, credentials: Credentials) -> Iterator[None]:
        try:
            yield
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                self._distrust(credentials)
            raise ApiError(error.status, "it refused pods/exec") from None
        except (aiohttp.ClientError, ConnectionError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientSSLError):
                self._distrust(credentials)
            raise BackendUnavailable(
                f"Cannot reach the Kubernetes API server at {self.site.server}:"
                f" {str(error) or 'it does not answer'}"
            ) from None

    @staticmethod
    async def _unless_gone(call: Awaitable[_T]) -> _T | None:
        try:
            return await call
        except ApiError as error:
            if error.status in (404, 409):  # 409: another object has the name now
                return None
            raise


async def all_of(*calls: Awaitable[_T]) -> list[_T]:
    """Like gather, but none is left running when the first failure is raised."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


def _connection_options(credentials: Credentials) -> dict[str, Any]:
    return {
        "ssl": credentials.tls,
        "server_hostname": credentials.server_name,
        "proxy": credentials.proxy,
    }


async def _error_from(response: aiohttp.ClientResponse) -> ApiError:
    text = await response.text(errors="replace")
    try:
        text = orjson.loads(text)["message"]
    except (orjson.JSONDecodeError, KeyError, TypeError):
        text = text.strip()  # a proxy's page, or the throttler's plain sentence
    retry_after = response.headers.get("Retry-After", "")
    return ApiError(response.status, text[:600], int(retry_after) if retry_after.isdecimal() else 0)


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Keep-alive probes hold a quiet stream open through NAT, and find a dead one."""
    probing = socket.socket(*address[:3])
    probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 20), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 4)):
        if hasattr(socket, option):
            probing.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return probing
