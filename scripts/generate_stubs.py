"""Generate the Python stubs from protos/, or with --check fail if the committed ones differ."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STUBS = ROOT / "clients/python"
GOOGLEAPIS = ROOT / "build/googleapis"


def copy_google_protos() -> None:
    """Lay out googleapis-common-protos' sources for protoc and buf."""
    installed = Path(sysconfig.get_path("purelib"))
    for source in [installed / "google/api/field_behavior.proto"]:
        target = GOOGLEAPIS / source.relative_to(installed)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


def generate(into: Path) -> None:
    plugins = Path(sysconfig.get_path("scripts"))
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{ROOT / 'protos'}",
            f"-I{GOOGLEAPIS}",
            f"--plugin={plugins / 'protoc-gen-mypy'}",
            f"--plugin={plugins / 'protoc-gen-mypy_grpc'}",
            *(f"--{kind}_out={into}" for kind in ("python", "grpc_python")),
            *(f"--{kind}_out=quiet:{into}" for kind in ("mypy", "mypy_grpc")),
            *sorted(map(str, (ROOT / "protos").rglob("*.proto"))),
        ],
        check=True,
    )


def stubs_in(directory: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in directory.glob("mlrun_api/v1/*_pb2*.py*")}


def main() -> None:
    copy_google_protos()
    if "--check" not in sys.argv:
        generate(STUBS)
        return
    with tempfile.TemporaryDirectory() as scratch:
        generate(Path(scratch))
        drifted = stubs_in(Path(scratch)).items() ^ stubs_in(STUBS).items()
    if drifted:
        names = ", ".join(sorted({name for name, _ in drifted}))
        sys.exit(f"The stubs differ from protos/ ({names}). Run `make stubs`.")


if __name__ == "__main__":
    main()
