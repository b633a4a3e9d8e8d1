"""Trains softmax regression on scikit-learn's digits: workers update a parameter server's weights.

Keras 3 has no parameter server mode, so this uses tf.distribute.Server and plain variables.
"""

import argparse
import json
import os
import time

import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.5)
parser.add_argument("--steps", type=int, default=300, help="for each worker")
args = parser.parse_args()

tf.disable_eager_execution()
config = json.loads(os.environ["TF_CONFIG"])
cluster = tf.train.ClusterSpec(config["cluster"])
role, index = config["task"]["type"], config["task"]["index"]
this_task = f"/job:{role}/task:{index}"
# A worker needs only the parameter servers, so it does not wait for workers that have finished.
options = tf.ConfigProto(device_filters=["/job:ps", this_task])
server = tf.distribute.Server(cluster, job_name=role, task_index=index, config=options)
if role == "ps":
    server.join()  # until the service stops it, when the workers have finished

workers = cluster.num_tasks("worker")
images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(images.astype("float32") / 16, labels, random_state=0)
x, y = x[index::workers], y[index::workers]

with tf.device(tf.train.replica_device_setter(cluster=cluster, worker_device=this_task)):
    weights = tf.Variable(tf.zeros((64, 10)), name="weights")
    bias = tf.Variable(tf.zeros(10), name="bias")
    loss = tf.losses.sparse_softmax_cross_entropy(y, x @ weights + bias)
    train_step = tf.train.GradientDescentOptimizer(args.lr).minimize(loss)
    predictions = tf.argmax(x_test @ weights + bias, axis=1)
    uninitialized = tf.report_uninitialized_variables()

with tf.Session(server.target, config=options) as session:
    if index == 0:
        session.run(tf.global_variables_initializer())
    while session.run(uninitialized).size:
        time.sleep(0.1)
    print(f"rank {index} of {workers} trains the weights on {weights.device}")
    for step in range(1, args.steps + 1):
        _, step_loss = session.run([train_step, loss])
        if step % 50 == 0:
            print(f"mlrun-metric step={step} loss={step_loss:.4f}")
    accuracy = (session.run(predictions) == y_test).mean()

print(f"mlrun-metric step={args.steps} accuracy={accuracy:.4f}")
print(f"final accuracy: {accuracy:.1%}")
