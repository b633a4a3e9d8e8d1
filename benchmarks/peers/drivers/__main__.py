"""Calls the named driver's functions for `stage.Driver`, until the pipe closes or one raises."""

import importlib
import os
import sys
from multiprocessing.connection import Connection

name, descriptor = sys.argv[1], int(sys.argv[2])
os.set_inheritable(descriptor, False)
driver = importlib.import_module(f"{__package__}.{name}")
with Connection(descriptor) as pipe:
    while True:
        function, arguments = pipe.recv()
        pipe.send(getattr(driver, function)(*arguments))
