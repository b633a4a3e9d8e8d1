"""Helm, and the examples of docs/deploy.md."""

import json
import re
import subprocess

from tests.support.cluster import CHECKOUT

CHART = CHECKOUT / "deploy/helm/mlrun-service"
PAGE = (CHECKOUT / "docs/deploy.md").read_text()


class HelmFailed(AssertionError):
    pass


def helm(*arguments, values=None):
    done = subprocess.run(
        ["helm", *arguments, *(["--values=-"] if values else [])],
        input=json.dumps(values, ensure_ascii=False),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise HelmFailed(done.stdout + done.stderr)
    return done.stdout


def example(language, containing):
    [block] = (
        each
        for each in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
        if containing in each
    )
    return re.sub(r"^\$ ", "", block, flags=re.MULTILINE)
