"""Trains boosted trees on scikit-learn's digits, with the rows split among the replicas."""

import argparse
import json
import os
import socket
import time
from pathlib import Path

import xgboost as xgb
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from xgboost.tracker import RabitTracker

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--max-depth", type=int, default=4)
parser.add_argument("--eta", type=float, default=0.3)
parser.add_argument("--rounds", type=int, default=30)
args = parser.parse_args()

rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = socket.gethostbyname(os.environ["MASTER_ADDR"]), int(os.environ["MASTER_PORT"])

# Rank 0 starts the tracker, and only then tells its peers where it is: XGBoost itself is slow
# and noisy about a tracker that does not listen yet.
if rank == 0:
    tracker = RabitTracker(world_size, host_ip=master[0], sortby="task")
    tracker.start()
    tracker_args = tracker.worker_args()
    with socket.create_server(master) as server:
        for _ in range(world_size - 1):
            with server.accept()[0] as peer:
                peer.sendall(json.dumps(tracker_args).encode())
else:
    while (connection := socket.socket()).connect_ex(master):
        connection.close()
        time.sleep(0.1)
    with connection:
        tracker_args = json.load(connection.makefile())

# On data this small, more threads only wait for each other.
xgb.set_config(nthread=1)
x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
x, y = x[rank::world_size], y[rank::world_size]


class PrintMetrics(xgb.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if (epoch + 1) % 5 == 0:
            print(f"mlrun-metric step={epoch + 1} loss={evals_log['train']['mlogloss'][-1]:.4f}")


with xgb.collective.CommunicatorContext(**tracker_args, dmlc_task_id=f"{rank:05}"):
    print(f"rank {xgb.collective.get_rank()} of {world_size} trains on {len(x)} rows")
    train = xgb.DMatrix(x, y)
    model = xgb.train(
        {
            "objective": "multi:softprob",
            "num_class": 10,
            "max_depth": args.max_depth,
            "eta": args.eta,
        },
        train,
        args.rounds,
        evals=[(train, "train")],
        verbose_eval=False,
        callbacks=[PrintMetrics()],
    )
    accuracy = (model.predict(xgb.DMatrix(x_test)).argmax(axis=1) == y_test).mean()

print(f"mlrun-metric step={args.rounds} accuracy={accuracy:.4f}")
print(f"final accuracy: {accuracy:.1%}")
if rank == 0:
    if output_dir := os.environ.get("MLRUN_OUTPUT_DIR"):
        model.save_model(Path(output_dir, "model.json"))
    tracker.wait_for()
