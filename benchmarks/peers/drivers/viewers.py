"""Many followers of the log that `benchmarks.logs.FLOOD` prints, each on its own connection."""

import asyncio
import collections
import threading

import grpc
import uvloop

from mlrun_api.v1.logs_pb2 import StreamLogsRequest
from mlrun_api.v1.logs_pb2_grpc import LogServiceStub
from tests.support.waiting import wait_for

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]

_loop = uvloop.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()
_viewers = []


class _Viewer:
    def __init__(self, address, token, run):
        self.lines = collections.Counter()
        self.following = asyncio.run_coroutine_threadsafe(self._follow(address, token, run), _loop)

    async def _follow(self, address, token, run):
        request = StreamLogsRequest(run=run, follow=True)
        metadata = [("authorization", f"Bearer {token}")]
        async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
            async for message in LogServiceStub(channel).StreamLogs(request, metadata=metadata):
                assert not message.gap, message.gap
                if (text := message.text) and not message.partial:
                    assert text.startswith(f"step {self.lines[message.replica]} ")
                    self.lines[message.replica] += text.count("\n")

    def count(self):
        """The lines so far. Raises whatever ended the stream."""
        if self.following.done():
            self.following.result()
        return sum(list(self.lines.values()))


def start(address, token, run, count):
    """Returns when every viewer has had a line."""
    viewers = [_Viewer(address, token, run) for _ in range(count)]
    wait_for(lambda: all(viewer.count() for viewer in viewers), "a line for every viewer")
    _viewers[:] = [(viewer, viewer.count()) for viewer in viewers]


def stop():
    """Returns how many lines each viewer has had since `start` returned."""
    counts = [viewer.count() - before for viewer, before in _viewers]
    for viewer, _ in _viewers:
        viewer.following.cancel()
    return counts
