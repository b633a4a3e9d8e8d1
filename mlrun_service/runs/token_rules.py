"""Which tokens a caller may make."""

import re
import time

from google.protobuf.duration_pb2 import Duration

from mlrun_api.v1.tokens_pb2 import CreateTokenRequest, Token
from mlrun_service.runs.access import ADMIN, ALL_PROJECTS, DATA_DIR_ADMIN, SERVICE, VIEWER, Caller
from mlrun_service.runs.errors import InvalidArgument, PermissionDenied, quoted
from mlrun_service.runs.names import Parent
from mlrun_service.runs.phases import set_time
from mlrun_service.runs.text_rules import check_count

MOST_TOKENS = 10_000
MOST_PROJECTS = 64
_DAY = 86_400
_USUAL_LIFETIME = 90 * _DAY
_LONGEST_LIFETIME = 3650 * _DAY
# One letter case, so that nobody can pass for another in a run's record.
_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,127}")


def plan_token(request: CreateTokenRequest, caller: Caller) -> Token:
    """The token to store. `caller` is known to be an admin of each of its projects."""
    asked = request.token
    _check_roles(asked)
    _check_name(asked.name)
    token = Token(name=asked.name, roles=asked.roles, creator=caller.name)
    now = time.time()
    if request.HasField("lifetime"):
        expiry = now + _seconds(request.lifetime)
        if expiry > caller.expiry:
            raise PermissionDenied(
                f"lifetime: the new token would outlive token {caller.name!r}, which makes it."
                " Shorten it, or omit it.",
                reason="OUTLIVES_CREATOR",
            )
    else:
        expiry = min(now + _USUAL_LIFETIME, caller.expiry)
    set_time(token.create_time, now)
    set_time(token.expire_time, expiry)
    return token


def manages(caller: Caller, token: Token) -> bool:
    return all(caller.has(ADMIN, project) for project in token.roles)


def expiry_of(token: Token) -> float:
    return token.expire_time.ToMicroseconds() / 1e6


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            "token.name",
            f"{quoted(name)} is not a token's name. Use up to 128 lower-case letters, digits and"
            " -_.@+, starting with a letter or digit.",
        )
    if name in (SERVICE.name, DATA_DIR_ADMIN.name):
        raise InvalidArgument("token.name", f"{name!r} is the service's own. Choose another.")


def _check_roles(token: Token) -> None:
    if not token.roles:
        raise InvalidArgument("token.roles", "it is empty. Give a role in a project, or in '*'.")
    check_count("token.roles", len(token.roles), MOST_PROJECTS)
    for project, role in token.roles.items():
        if not VIEWER <= role <= ADMIN:
            raise InvalidArgument("token.roles", f"give {quoted(project)} VIEWER, EDITOR or ADMIN.")
        try:
            if project != ALL_PROJECTS:
                Parent.parse(f"projects/{project}/locations/default")
        except InvalidArgument:
            raise InvalidArgument(
                "token.roles", f"{quoted(project)} is not a project. Give its id, or '*' for all."
            ) from None


def _seconds(lifetime: Duration) -> float:
    seconds = lifetime.seconds + lifetime.nanos / 1e9
    if not 0 < seconds <= _LONGEST_LIFETIME:
        raise InvalidArgument(
            "lifetime", f"{seconds:g}s is out of range. Use a positive time up to 3650 days."
        )
    return seconds
