"""Sets up mlflow-go-backend's server, without the Python server that its CLI would add."""

import os
import shutil
from pathlib import Path

# Durable, as ours is. The cache holds the whole database, as our memory map does.
_SQLITE_OPTIONS = "_journal_mode=WAL&_synchronous=FULL&_cache_size=-2097152"


def create_schema(database):
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(f"sqlite:///{database}", f"{database}-artifacts").engine.dispose()


def run_go_server(database, port):
    import mlflow_go_backend.server

    # The Linux wheel has the library under its macOS name.
    package, library = Path(mlflow_go_backend.__file__).parent, Path(database).parent
    shutil.copy(package / "libmlflow-go-backend.dylib", library / "libmlflow-go-backend.so")
    shutil.copy(package / "libmlflow-go-backend.h", library)
    os.environ["MLFLOW_GO_LIBRARY_PATH"] = str(library)
    uri = f"sqlite:///{database}?{_SQLITE_OPTIONS}"
    settings = {
        "address": f"127.0.0.1:{port}",
        "tracking_store_uri": uri,
        "model_registry_store_uri": uri,
        "default_artifact_root": f"{database}-artifacts",
        # By default it logs each request.
        "log_level": "ERROR",
    }
    mlflow_go_backend.server.launch_server(**settings)
