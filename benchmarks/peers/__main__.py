"""Measures this service and its peers side by side: `make bench-peers [ONLY="get create"]`.

Both sides get the same generated work in alternating rounds, and every result is checked. Ours
runs with default settings, so it authenticates, validates and syncs; no peer authenticates. Stores
go in TMPDIR, which must be on a real disk for the durable rows to mean anything.

What is not like for like:

- ml-metadata, trackio, Aim's reads and TorchX run inside the caller, so they pay for no RPC.
  ml-metadata is one thread that creates one run a call, since it has one connection.
- MLflow has no etags: its update sets a tag blindly and returns nothing. Ours returns the run.
- 32 callers are 32 streams on one connection for gRPC, and 32 connections for HTTP/1.1. The
  callers' CPU is printed beside the servers', to show that it is about the same for both.
- Reads return arrays from ours and from Aim, and a dict for each point from trackio.
- trackio's batch call is its internal `bulk_log`, as it has no public one.
- Our launches need a service that is already running, and leave a durable record. TorchX's need
  and leave neither. Its time is mostly polling: logs every 0.1 s, and in its CLI the status
  every second.
- Memory is the resident size of a process tree, and `aim server` is two processes.
"""

import os
import sys
import tempfile

from benchmarks.peers.environments import NO_TELEMETRY, ROOT
from tests.support.isolation import run_isolated

os.environ.update(NO_TELEMETRY)
# Installed packages have their bytecode; without ours, this would time the compiler.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# An empty home keeps the user's credentials and settings from the peers, and their files from it.
with tempfile.TemporaryDirectory() as home:
    os.environ["HOME"] = home
    command = [sys.executable, "-m", "benchmarks.peers.compare", *sys.argv[1:]]
    sys.exit(run_isolated(command, cwd=ROOT).returncode)
