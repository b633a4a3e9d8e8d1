"""What monitoring may see of the process, as it leads and stands by in turns."""

from collections.abc import Callable
from dataclasses import dataclass

from mlrun_service.control.archiver import Archiver
from mlrun_service.control.reconciler import Reconciler
from mlrun_service.store.database import Database


@dataclass(frozen=True)
class Leading:
    runs_db: Database
    reconciler: Reconciler
    archiver: Archiver


@dataclass
class Vitals:
    leading: Leading | None = None
    # A standby that knows of a leader.
    forwarding: bool = False
    observe_call: Callable[[str, str, float], None] | None = None
