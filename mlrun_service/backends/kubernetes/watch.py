"""Mirrors one kind of object: list, watch from the list's version, and list again after a break."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import Protocol

import orjson

from mlrun_service.backends.base import BackendUnavailable
from mlrun_service.backends.kubernetes.api import Api, ApiError
from mlrun_service.backends.kubernetes.names import Json

logger = logging.getLogger(__name__)

# The server is asked to end each watch this soon, so a longer silence is a dead link.
_WATCH_SECONDS = 15
_SILENCE_SECONDS = 25
_MAX_PAUSE_SECONDS = 8.0


class Mirror(Protocol):
    def put(self, item: Json) -> None: ...

    def remove(self, uid: str) -> None: ...

    def uids(self) -> set[str]:
        """The objects that are believed to exist."""


async def relist(api: Api, kind: str, query: Mapping[str, str], mirror: Mirror) -> str:
    # An object that arrives during the request is rightly missing from the reply.
    missing = mirror.uids()
    items, version = await api.list(kind, query)
    for item in items:
        mirror.put(item)
        missing.discard(item["metadata"]["uid"])
    for uid in missing:
        mirror.remove(uid)
    return version


class Watch:
    def __init__(
        self,
        api: Api,
        kind: str,
        query: Mapping[str, str],
        mirror: Mirror,
        health_changed: Callable[[], None],
    ) -> None:
        self._api = api
        self._kind = kind
        self._query = query
        self._mirror = mirror
        self._health_changed = health_changed
        self._problem = ""
        self._heard_at = time.time()
        self.tried = asyncio.Event()

    @property
    def problem(self) -> str:
        """Why the mirror may be out of date; empty if it is not."""
        # By the wall clock, which unlike the loop's runs on while a laptop sleeps.
        if not self._problem and time.time() - self._heard_at > _SILENCE_SECONDS + 10:
            return f"Reconnecting to the Kubernetes API server at {self._api.site.server}."
        return self._problem

    async def run(self) -> None:
        pause = 0.25
        while True:
            try:
                version = await relist(self._api, self._kind, self._query, self._mirror)
                while version := await self._watch(version):
                    pause = 0.25
            except BackendUnavailable as error:
                self._report(str(error))
            except Exception as error:
                logger.exception("The watch of %s failed", self._kind)
                self._report(f"The watch of {self._kind} failed: {error!r}")
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _MAX_PAUSE_SECONDS)

    async def _watch(self, version: str) -> str:
        """Returns the version from which to go on, or nothing if it has expired."""
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        began = time.monotonic()
        async with self._api.stream(self._kind, query, _SILENCE_SECONDS) as content:
            self._report("")
            pending = b""
            async for chunk in content.iter_any():
                self._report("")
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    event = orjson.loads(line)
                    item = event["object"]
                    if event["type"] == "ERROR":
                        if item["code"] == 410:
                            return ""
                        raise ApiError(item["code"], item["message"])
                    version = item["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._mirror.put(item)
                    if event["type"] == "DELETED":
                        self._mirror.remove(item["metadata"]["uid"])
        await asyncio.sleep(began + 1 - time.monotonic())  # in case each ends at once
        return version

    def _report(self, problem: str) -> None:
        changed = bool(problem) != bool(self.problem)
        self._problem = problem
        self._heard_at = time.time()
        self.tried.set()
        if changed:
            logger.info("Watch of %s in %s: %s", self._kind, self._api.site, problem or "restored")
            self._health_changed()
