"""Trains softmax regression on scikit-learn's digits, with the rows sharded over the replicas."""

import argparse
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=1.0)
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

jax.distributed.initialize(
    coordinator_address=f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}",
    num_processes=int(os.environ["NUM_PROCESSES"]),
    process_id=int(os.environ["PROCESS_ID"]),
)
print(f"rank {jax.process_index()} of {jax.process_count()} has joined")

images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(images / 16, labels, random_state=0)
by_row = NamedSharding(Mesh(jax.devices(), ("rows",)), PartitionSpec("rows"))
rows = len(x) - len(x) % jax.device_count()
x, y = jax.device_put((x[:rows].astype("float32"), np.eye(10, dtype="float32")[y[:rows]]), by_row)


def cross_entropy(params, x, y):
    weights, bias = params
    return -jnp.mean(jnp.sum(y * jax.nn.log_softmax(x @ weights + bias), axis=1))


@jax.jit
def train_step(params, x, y):
    loss, gradients = jax.value_and_grad(cross_entropy)(params, x, y)
    return jax.tree.map(lambda value, slope: value - args.lr * slope, params, gradients), loss


params = np.zeros((64, 10), "float32"), np.zeros(10, "float32")
for step in range(1, args.steps + 1):
    params, loss = jax.block_until_ready(train_step(params, x, y))
    if step % 50 == 0:
        print(f"mlrun-metric step={step} loss={float(loss):.4f}")

weights, bias = jax.device_get(params)
accuracy = ((x_test @ weights + bias).argmax(axis=1) == y_test).mean()
print(f"mlrun-metric step={args.steps} accuracy={accuracy:.4f}")
print(f"final accuracy: {accuracy:.1%}")
jax.distributed.shutdown()
