"""Lets Optuna choose the settings of xgboost_digits.py, with one run for each trial."""

import argparse
from pathlib import Path

import optuna

from mlrun_api.v1.runs_pb2 import MachineLearningRun
from mlrun_client import Client
from mlrun_client.sweeps import new_name

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=12)
parser.add_argument("--parallel", type=int, default=2)
parser.add_argument("--name", default=new_name(), help="the run set")
args = parser.parse_args()

client = Client()
snapshot = client.artifacts.upload_snapshot(Path(__file__).parent)


def objective(trial):
    run = client.create(
        command="python xgboost_digits.py --max-depth={max_depth} --eta={eta}",
        framework="xgboost",
        code={"snapshot": snapshot},
        resources={"cpu": "1"},
        run_set=args.name,
        configs={
            "max_depth": trial.suggest_int("max_depth", 1, 8),
            "eta": trial.suggest_float("eta", 0.01, 1.0, log=True),
        },
    )
    trial.set_user_attr("run", run.name)
    run = client.wait(run)
    if run.run_phase != MachineLearningRun.COMPLETED:
        raise ChildProcessError(client.explain(run).text)
    return run.metrics.series["accuracy"].last


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(objective, n_trials=args.trials, n_jobs=args.parallel, catch=ChildProcessError)
print(f"Best accuracy: {study.best_value}, with {study.best_params}")
print(f"See them all: mlrunctl sweep show {args.name} --maximize accuracy")
