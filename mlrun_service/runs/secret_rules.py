"""Keeps a run's stored secrets to the token that sent them."""

import os

from mlrun_api.v1.runs_pb2 import MachineLearningRun as Run
from mlrun_service.runs.hidden import Hidden


def masked(stored: Hidden) -> Hidden:
    """What another's change is compared with, so that it cannot test a guess at a secret."""
    unguessable = os.urandom(16).hex()
    return Hidden(
        dict.fromkeys(stored.secrets, unguessable),
        stored.environment,
        dict.fromkeys(stored.git_passwords, unguessable),
    )


def keeps_any(hidden: Hidden, stored: Hidden) -> bool:
    return bool(_values(hidden) & _values(stored))


def set_owner(run: Run, hidden: Hidden, stored: Hidden, sender: str) -> None:
    if _values(hidden) - _values(stored):
        run.secrets_owner = sender
    elif not _values(hidden):
        run.secrets_owner = ""


def _values(hidden: Hidden) -> set[tuple[str, str]]:
    return {*hidden.secrets.items(), *hidden.git_passwords.items()}
