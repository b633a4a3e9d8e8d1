"""Runs the named benchmarks, or all the short ones, each in a process of its own."""

import os
import subprocess
import sys

TOPICS = [
    "runs",
    "pages",
    "logs",
    "calls",
    "cli",
    "metrics",
    "tracking",
    "artifacts",
    "explain",
    "compat",
    "dashboard",
]
if os.environ.get("KUBECONFIG"):
    TOPICS.append("kubernetes")

for topic in sys.argv[1:] or TOPICS:
    print(f"\n# {topic}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], check=True)
