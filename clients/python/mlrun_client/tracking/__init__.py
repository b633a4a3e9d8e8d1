"""`init()` and the run that it returns.

The training process uses only the standard library (and psutil, if it is there). A managed replica
prints what it logs (`printed`). Any other process writes it to a spool on disk (`spooled`), from
which a process of its own (`sender`) makes every gRPC call.
"""

from mlrun_client.tracking.config import Config
from mlrun_client.tracking.run import Run, init

__all__ = ["Config", "Run", "init"]
