"""The names, labels and paths by which this backend knows its objects."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from mlrun_service.backends.base import AttemptKey, AttemptPlan

Json = dict[str, Any]

NAME_PREFIX = "mlrun-"
KEY_PREFIX = "mlrun-service/"

MANAGED_BY = "app.kubernetes.io/managed-by"
INSTALLATION = KEY_PREFIX + "installation"
RUN_UID = KEY_PREFIX + "run-uid"
RUN_ID = KEY_PREFIX + "run"
ATTEMPT = KEY_PREFIX + "attempt"
ROLE = KEY_PREFIX + "role"

# Annotations. A pod reads the last two as files in SIGNALS_DIR.
RUN_NAME = KEY_PREFIX + "run-name"
STOP = KEY_PREFIX + "stop"
GO = KEY_PREFIX + "go"

SETUP = "mlrun-setup"
TRAINER = "trainer"
KEEPER = "mlrun-outputs"

# The scripts spell out the first three as well.
STATE_DIR = "/.mlrun"
SIGNALS_DIR = "/.mlrun-signals"
CHECKPOINT_DIR = "/mlrun/checkpoints"
CODE_DIR = "/mlrun/code"
OUTPUT_DIR = "/mlrun/outputs"
SHARED_MEMORY_DIR = "/dev/shm"


def attempt_labels(installation: str, key: AttemptKey) -> dict[str, str]:
    return {INSTALLATION: installation, RUN_UID: key.uid, ATTEMPT: str(key.number)}


def attempt_key(labels: Mapping[str, str]) -> AttemptKey | None:
    number = labels.get(ATTEMPT, "")
    if not (number.isdecimal() and re.fullmatch(r"[0-9a-f]{32}", labels.get(RUN_UID, ""))):
        return None
    return AttemptKey(labels[RUN_UID], int(number))


def selector(labels: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in labels.items())


def attempt_name(installation: str, key: AttemptKey) -> str:
    """The name of the attempt's Service and Secret."""
    return f"{NAME_PREFIX}{_digest(installation + key.uid, 10)}-{key.number}"


def job_name(installation: str, plan: AttemptPlan, role: str) -> str:
    """Short enough that JOB-INDEX, a pod's hostname, fits in 63 characters."""
    short_role = _slug(role, 16)
    if short_role != role:
        short_role = f"{_slug(role, 9)}-{_digest(role, 6)}"
    attempt = attempt_name(installation, plan.key).removeprefix(NAME_PREFIX)
    return f"{NAME_PREFIX}{_slug(plan.run.id, 16)}-{attempt}-{short_role}"


def checkpoint_sub_path(uid: str) -> str:
    return f"mlrun/{uid}"


def _slug(text: str, length: int) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
