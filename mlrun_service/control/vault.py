"""Keeps a run's write-only values encrypted in its record."""

from mlrun_service.runs.hidden import Hidden
from mlrun_service.store.cipher import Cipher
from mlrun_service.store.run_batch import Record


class Vault:
    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def open(self, record: Record) -> Hidden:
        if record.sealed is None:
            return Hidden()
        return Hidden.parse(self._cipher.unseal(record.sealed, record.run.name))

    def put(self, record: Record, hidden: Hidden) -> None:
        record.sealed = self._cipher.seal(hidden.serialize(), record.run.name) if hidden else None
