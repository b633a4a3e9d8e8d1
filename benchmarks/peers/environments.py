"""Where the Makefile installs the peers, and the settings that keep them offline."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
OURS = "ours"

NO_TELEMETRY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_OFFLINE": "1",
    "HF_TOKEN": "dummy-token",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "AIM_UI_TELEMETRY_ENABLED": "0",
}


def program(side: str, name: str = "python") -> str:
    """The path of a program in a peer's virtualenv, or in ours."""
    if side == OURS:
        return str(Path(sys.executable).with_name(name))
    return str(ROOT / ".venv-peers" / side / "bin" / name)
