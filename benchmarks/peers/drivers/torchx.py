"""TorchX's runner with its local scheduler."""

from torchx import specs
from torchx.runner import get_runner
from torchx.schedulers.api import Stream

from benchmarks.peers.drivers.timing import time_launch

runner = get_runner()


def launch(command):
    role = specs.Role(name="worker", image="", entrypoint=command[0], args=command[1:])
    return time_launch(
        lambda: runner.run(specs.AppDef("hello", roles=[role]), "local_cwd"),
        # The combined stream would wait for a second polling loop, and `wait` defaults to 10 s.
        lambda app: runner.log_lines(app, role.name, should_tail=True, streams=Stream.STDOUT),
        lambda app: runner.wait(app, wait_interval=0.001).state == specs.AppState.SUCCEEDED,
    )
