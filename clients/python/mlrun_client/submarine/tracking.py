"""Submarine's two tracking calls."""

from typing import Any

import mlrun_client


def log_metric(key: str, value: Any, step: int | None = None) -> None:
    mlrun_client.init().log({key: value}, step=step)


def log_param(key: str, value: Any) -> None:
    mlrun_client.init().update_config({key: value})
