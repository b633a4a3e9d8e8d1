import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import clean_environment

CHECKOUT = Path(__file__).resolve().parents[2]

pytestmark = [pytest.mark.tools, pytest.mark.timeout(600)]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_launches_two_workers(source, tmp_path):
    programs = tmp_path / "venv/bin"
    env = clean_environment() | {
        "MLRUN_HOME": str(tmp_path / "home"),
        "MLRUN_LISTEN": "127.0.0.1:0",
    }
    env["PATH"] = f"{programs}:{env['PATH']}"
    env.pop("PYTHONPATH", None)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "venv", "venv")
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", CHECKOUT)
        [package] = tmp_path.glob("*.whl")
    run(programs / "pip", "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", package)
    (tmp_path / "train.py").write_text(
        "import os, mlrun_service\nprint(os.environ['MLRUN_INDEX'], mlrun_service.__file__)"
    )

    try:
        output = run(
            programs / "mlrunctl", "run", "--replicas", "worker=2", "--", "python", "train.py"
        )
    finally:
        run(programs / "mlrunctl", "server", "stop")

    lines = sorted(line.split() for line in output.splitlines())
    assert [line[:2] for line in lines] == [["[worker-0]", "0"], ["[worker-1]", "1"]]
    assert Path(lines[0][2]).is_relative_to(tmp_path)
    [installed] = (tmp_path / "venv").glob("lib/*/site-packages")
    for root, package in (
        (CHECKOUT, "mlrun_service"),
        (CHECKOUT / "clients/python", "mlrun_client"),
    ):
        files = (path.relative_to(root) for path in root.glob(f"{package}/**/*.*"))
        data = [path for path in files if path.suffix in (".sh", ".js", ".css", ".svg")]
        assert data
        assert [path for path in data if not (installed / path).exists()] == []
