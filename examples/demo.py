"""`make demo`: trains XGBoost on two workers, under a service whose data is in `.demo`."""

import json
import os
import secrets
import shlex
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
HOME = ".demo"
BIN = Path(sys.executable).parent

# Without your own MLRUN_* settings, which could point at another service.
env = {name: value for name, value in os.environ.items() if not name.startswith("MLRUN_")}
env["PATH"] = f"{BIN}{os.pathsep}{env.get('PATH', os.defpath)}"
env["MLRUN_HOME"] = HOME
# A free port, which leaves the default one to the service that you use for real work.
env["MLRUN_LISTEN"] = "127.0.0.1:0"


def show(*arguments):
    print(f"\n$ mlrunctl {shlex.join(arguments)}", flush=True)
    return subprocess.call([BIN / "mlrunctl", *arguments], env=env)


def query(*arguments):
    return json.loads(subprocess.check_output([BIN / "mlrunctl", *arguments, "--json"], env=env))


def main():
    os.chdir(CHECKOUT)
    run_id = f"digits-{secrets.token_hex(3)}"
    if status := show("run", "--name", run_id, "-f", "examples/xgboost.yaml"):
        return status
    show("get", run_id)

    request = json.dumps({"name": query("get", run_id)["name"]})
    mlrunctl = f"MLRUN_HOME={HOME} {shlex.quote(os.path.relpath(BIN / 'mlrunctl'))}"
    print(f"""
The service is still running. To fetch the run over plain gRPC, from this directory:

  grpcurl -plaintext -H "authorization: Bearer $(cat {HOME}/token)" -d '{request}' \
{query("server", "status")["address"]} mlrun_api.v1.MachineLearningRunService/GetMachineLearningRun

To see its runs:  {mlrunctl} list
To stop it:       {mlrunctl} server stop""")
    return 0


if __name__ == "__main__":
    sys.exit(main())
