"""What makes a spec's `code` valid. No error quotes a URL, as it may hold a password."""

import re
from urllib.parse import unquote

from mlrun_api.v1.spec_pb2 import Code, GitSource
from mlrun_service.runs.errors import InvalidArgument, quoted
from mlrun_service.runs.text_rules import check_text

_HOST = r"(?:[A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])"
_SSH_USER = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_PATH = r"[^\s\x00-\x1f\x7f?#\\]+"
_URL = re.compile(
    rf"(?P<scheme>(?i:https?|ssh|git))://(?:(?P<credentials>[^/\s]*)@)?"
    rf"(?P<place>{_HOST}(?::[0-9]{{1,5}})?/{_PATH})",
    re.ASCII,
)
_SCP_STYLE = re.compile(rf"{_SSH_USER.pattern}@{_HOST}:(?![-:]|//){_PATH}")
# Git's own rules for a ref's name, and nothing that it would read as an option or a refspec.
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|^[-+/.]|[/.]$|\.lock$")
_SNAPSHOT_ID = re.compile(r"[0-9a-f]{64}")


def check_code(code: Code) -> None:
    """Check it, and move any credentials in the git URL to their own fields."""
    if not code.snapshot and not code.git.url:
        raise InvalidArgument("spec.code", "it is empty. Give `snapshot` or `git.url`, or omit it.")
    if code.snapshot and not _SNAPSHOT_ID.fullmatch(code.snapshot):
        raise InvalidArgument(
            "spec.code.snapshot",
            f"{quoted(code.snapshot)} is not a snapshot's id. Use what UploadSnapshot returned.",
        )
    if code.git.ByteSize():
        _check_git(code.git)
    check_text("spec.code.mount_path", code.mount_path, 1024)
    steps = code.mount_path.split("/")
    if code.mount_path and (steps[0] or ".." in steps or set(steps) <= {"", "."}):
        raise InvalidArgument(
            "spec.code.mount_path",
            f"{quoted(code.mount_path)} is not an absolute path below the root. Try '/code'.",
        )


def is_commit_id(ref: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", ref))


def uses_ssh(url: str) -> bool:
    return not url.startswith(("https://", "http://", "git://"))


def _check_git(git: GitSource) -> None:
    check_text("spec.code.git.url", git.url, 4096)
    if match := _URL.fullmatch(git.url):
        _take_credentials(git, match["scheme"].lower(), match["credentials"] or "", match["place"])
    elif not _SCP_STYLE.fullmatch(git.url):
        raise InvalidArgument(
            "spec.code.git.url",
            "write it as https://HOST/PATH (or http, ssh, git) or USER@HOST:PATH, with no query"
            " and with any '/' in a password as %2F. Upload a local directory as a snapshot.",
        )
    for name, text in (("username", git.username), ("password", git.password)):
        check_text(f"spec.code.git.{name}", text, 4096)
        if "\n" in text or "\r" in text:
            raise InvalidArgument(f"spec.code.git.{name}", "it has a line break. Remove it.")
    if git.password and not git.url.startswith("http"):
        raise InvalidArgument("spec.code.git.password", "only https and http URLs take one.")
    check_text("spec.code.git.ref", git.ref, 256)
    if _BAD_REF.search(git.ref):
        raise InvalidArgument(
            "spec.code.git.ref", f"{quoted(git.ref)} is not a branch, a tag or a full commit id."
        )


def _take_credentials(git: GitSource, scheme: str, credentials: str, place: str) -> None:
    git.url = f"{scheme}://{place}"
    if not credentials:
        return
    if scheme == "ssh" and _SSH_USER.fullmatch(credentials):
        git.url = f"ssh://{credentials}@{place}"
        return
    if not scheme.startswith("http"):
        raise InvalidArgument("spec.code.git.url", "only https and http URLs take credentials.")
    user, _, password = map(unquote, credentials.partition(":"))
    if password not in ("", "x-oauth-basic"):
        git.username, git.password = user, password
    elif git.password:
        git.username = git.username or user
    else:
        # In https://TOKEN@HOST the user's name is the secret.
        git.password = user
