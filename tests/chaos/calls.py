"""Calls as a careful client makes them: to any replica, and again when the result is unknown."""

import random
import time

import grpc

from mlrun_api.v1 import runs_pb2

Code = grpc.StatusCode
# Long enough to outlast any fault, and then some on a busy machine.
PATIENCE_SECONDS = 240
_CALL_SECONDS = 5
# Streams hang up this often, so that they also resume when nothing is wrong.
_STREAM_SECONDS = 3
_REFUSALS = (
    Code.ABORTED,
    Code.ALREADY_EXISTS,
    Code.FAILED_PRECONDITION,
    Code.INVALID_ARGUMENT,
    Code.NOT_FOUND,
    Code.OUT_OF_RANGE,
)


class Calls:
    def __init__(self, system, history):
        self._system = system
        self._answers = history.answers

    def send(self, method, request):
        """One try, as a future."""
        call = self._stub(method).future(request, _CALL_SECONDS, self._system.metadata)
        call.add_done_callback(lambda done: self._answers.update([done.code().name]))
        return call

    def insist(self, method, request):
        """The reply. Raises RpcError for a refusal."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.send(method, request).result()
            except grpc.RpcError as error:
                self._pause_or_raise(error, deadline)

    def about(self, verb, run, **fields):
        request = getattr(runs_pb2, f"{verb}MachineLearningRunRequest")(name=run.name, **fields)
        return self.insist(f"{verb}MachineLearningRun", request)

    def follow(self, method, request, until=lambda: False):
        """A stream's messages, resumed from the last cursor, to its end or `until()`."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not until():
            try:
                for message in self._stub(method)(request, _STREAM_SECONDS, self._system.metadata):
                    request.cursor = message.cursor or request.cursor
                    deadline = time.monotonic() + PATIENCE_SECONDS
                    yield message
                return
            except grpc.RpcError as error:
                self._pause_or_raise(error, deadline)

    def read(self, method, request):
        """All of a stream that ends, once the faults are over."""
        return list(self._stub(method)(request, PATIENCE_SECONDS, self._system.metadata))

    def _stub(self, method):
        return getattr(random.choice(self._system.nodes).stubs, method)

    @staticmethod
    def _pause_or_raise(error, deadline):
        if error.code() in _REFUSALS or time.monotonic() > deadline:
            raise error
        time.sleep(0.1)
