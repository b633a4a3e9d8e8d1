"""What the frameworks' callbacks share."""

from mlrun_client.tracking.config import flatten
from mlrun_client.tracking.run import init


def record_defaults(config: object) -> None:
    """Add a framework's settings to the run's config, under the keys that it does not have yet."""
    run = init()
    run.update_config({k: v for k, v in flatten(config).items() if k not in run.config})
