"""Many followers of the log that `benchmarks.logs.FLOOD` prints, each on its own connection."""

import asyncio
import collections
import os
import threading

import grpc
import uvloop

from mlrun_api.v1.logs_pb2 import StreamLogsRequest
from mlrun_api.v1.logs_pb2_grpc import LogServiceStub
from tests.support.waiting import wait_for

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]

# Linux shares the CPU out by session, and viewers are not in the service's.
os.setsid()
_loop = uvloop.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()
_viewers = []


class _Viewer:
    def __init__(self, address, token, run):
        self.is_ready = False
        self.lines = collections.Counter()
        self.following = asyncio.run_coroutine_threadsafe(self._follow(address, token, run), _loop)

    async def _follow(self, address, token, run):
        request = StreamLogsRequest(run=run, follow=True)
        metadata = [("authorization", f"Bearer {token}")]
        async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
            async for message in LogServiceStub(channel).StreamLogs(request, metadata=metadata):
                assert not message.gap, message.gap
                text = "" if message.partial else message.text
                if text.startswith("ready\n"):
                    self.is_ready, text = True, text.removeprefix("ready\n")
                if text:
                    assert text.startswith(f"step {self.lines[message.replica]} ")
                    self.lines[message.replica] += text.count("\n")

    def checked(self):
        """Raises whatever ended the stream."""
        if self.following.done():
            self.following.result()
        return self


def start(address, token, run, count):
    """Returns when every viewer has had a line that says "ready"."""
    _viewers[:] = [_Viewer(address, token, run) for _ in range(count)]
    wait_for(lambda: all(viewer.checked().is_ready for viewer in _viewers), "the viewers")


def stop():
    """Returns how many lines of the flood each viewer has had."""
    counts = [sum(list(viewer.checked().lines.values())) for viewer in _viewers]
    for viewer in _viewers:
        viewer.following.cancel()
    return counts
