"""The files through which clients find the service that owns a data dir."""

import os
from pathlib import Path

DEFAULT_ADDRESS = "127.0.0.1:50051"

# The admin token.
TOKEN_FILE = "token"
# The service holds an exclusive flock on this file for as long as it lives.
LOCK_FILE = "service.lock"
# {"pid": ..., "address": ...}. Written once the service answers, and true while the lock is held.
SERVER_FILE = "server.json"


def default_home() -> Path:
    return Path(os.environ.get("MLRUN_HOME") or "~/.mlrun-service").expanduser()
