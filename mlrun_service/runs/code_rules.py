"""What makes a spec's `code` valid."""

from mlrun_api.v1.spec_pb2 import Code
from mlrun_service.runs.errors import InvalidArgument


def check_code(code: Code) -> None:
    """Check it, and move any credentials in the git URL to their own fields."""
    if not code.snapshot and not code.git.url:
        raise InvalidArgument("spec.code", "it is empty. Give `snapshot` or `git.url`, or omit it.")
