"""A spec's write-only values, which are kept apart from the run."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from mlrun_api.v1.spec_pb2 import RunSpec
from mlrun_service.runs.errors import InvalidArgument


@dataclass(frozen=True, repr=False)
class Hidden:
    secrets: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    # By URL, so that pointing the spec at another host cannot send the password there.
    git_passwords: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.secrets or self.environment or self.git_passwords)

    def serialize(self) -> bytes:
        return orjson.dumps(self)

    @classmethod
    def parse(cls, serialized: bytes) -> Self:
        return cls(**orjson.loads(serialized))


def take_hidden(spec: RunSpec, stored: Hidden) -> Hidden:
    """Move the write-only values out of `spec`. Those that it omits keep their stored value."""
    secrets = {name: value or stored.secrets.get(name, "") for name, value in spec.secrets.items()}
    for name, value in secrets.items():
        if not value:
            raise InvalidArgument(
                f"spec.secrets.{name}", "it has no value, and none is stored. Send the value."
            )
        spec.secrets[name] = ""
    environment = dict(spec.local.environment) or stored.environment
    if spec.local.environment:
        spec.local.ClearField("environment")
    git = spec.code.git
    password = git.password or stored.git_passwords.get(git.url)
    if git.password:
        git.ClearField("password")
    return Hidden(secrets, environment, {git.url: password} if password else {})
