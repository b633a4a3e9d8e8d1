"""A tracked training script. It gives no steps, so a point that arrives twice shows."""

import sys
import time

import mlrun_client

if __name__ == "__main__":
    name, steps = sys.argv[1], int(sys.argv[2])
    with mlrun_client.init(name) as run:
        for step in range(steps):
            run.log({"x": step})
            print(f"step {step}", flush=True)
            time.sleep(0.1)
        print("trained", flush=True)
