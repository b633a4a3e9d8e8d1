"""Fetches one revision of a repository, with none of the service's files or credentials.

Nothing is checked out, so no hook, filter or submodule of the repository takes effect.
"""

import asyncio
import contextlib
import os
import re
import signal
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from mlrun_api.v1.spec_pb2 import GitSource
from mlrun_client.progress import format_bytes
from mlrun_service.backends.base import LaunchRejected
from mlrun_service.store.objects import in_thread

_FETCHES_AT_ONCE = 4
_RETRY_PAUSES = (1, 4)
_WATCH_SECONDS = 0.2
# Room for the headers and padding of the most files that a snapshot may have.
_OVERHEAD_BYTES = 128 << 20
_NETWORK_VARIABLES = re.compile(
    r"PATH|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|GIT_EXEC_PATH"
)
_CREDENTIAL_VARIABLES = re.compile(
    r"HOME|XDG_CONFIG_HOME|SSH_AUTH_SOCK|GIT_SSH_COMMAND|GIT_ASKPASS|GIT_CONFIG_(GLOBAL|SYSTEM)"
)
# printf is built into the shell, so the password is in no process's arguments.
_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" "$FETCH_USERNAME" "$FETCH_PASSWORD"; }; f'
)
_PASSING_TROUBLE = re.compile(
    r"resolve host|connect to|timed out|reset by peer|early EOF|RPC failed|error: (429|5\d\d)"
)
_NO_ACCESS = re.compile(r"could not read Username|Authentication failed")
_NO_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object")


class _GitFailed(Exception):
    pass


@dataclass(frozen=True)
class GitFetcher:
    size_limit: int
    timeout: float
    use_service_credentials: bool
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_FETCHES_AT_ONCE))

    async def fetch(self, source: GitSource, password: str, scratch: Path) -> tuple[Path, str]:
        """Return a .tar of the revision, and its commit. Raises LaunchRejected."""
        git = _Git(scratch, self._environment(source, password, scratch), self.size_limit)
        try:
            async with self._turns, asyncio.timeout(self.timeout):
                return await git.export(source)
        except TimeoutError:
            problem = f"it took longer than the service's --git-timeout of {self.timeout:g} s."
        except FileNotFoundError:
            problem = "git is not installed where the service runs."
        except _GitFailed as error:
            problem = _explain(str(error).replace(password, "***") if password else str(error))
        revision = f" at {source.ref}" if source.ref else ""
        raise LaunchRejected(f"Could not fetch {source.url}{revision}: {problem}")

    def _environment(self, source: GitSource, password: str, scratch: Path) -> dict[str, str]:
        env = _inherited(_NETWORK_VARIABLES) | {
            "GIT_DIR": str(scratch / "repository"),
            "GIT_ALLOW_PROTOCOL": "https:http:git",
            "GIT_TERMINAL_PROMPT": "0",
            "LC_ALL": "C",
        }
        if self.use_service_credentials:
            env |= _inherited(_CREDENTIAL_VARIABLES) | {"GIT_ALLOW_PROTOCOL": "https:http:git:ssh"}
        else:
            env |= {"HOME": str(scratch), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
        config = [("gc.auto", "0"), ("maintenance.auto", "false"), ("fetch.unpackLimit", "1")]
        # Ends a stalled fetch even if the service is killed and cannot.
        config += [("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "300")]
        if password:
            url = urlsplit(source.url)
            # The empty value drops other helpers, which would save the password. Ours is for
            # one host, so that a redirect does not carry the password to another.
            config += [
                ("credential.helper", ""),
                (f"credential.{url.scheme}://{url.netloc}.helper", _CREDENTIAL_HELPER),
            ]
            env |= {"FETCH_USERNAME": source.username or "git", "FETCH_PASSWORD": password}
        for number, (key, value) in enumerate(config):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(len(config))}


@dataclass(frozen=True, repr=False)
class _Git:
    scratch: Path
    env: dict[str, str]
    size_limit: int

    async def export(self, source: GitSource) -> tuple[Path, str]:
        await self._run("init", "--quiet", "--bare", "--template=")
        attributes = self.scratch / "repository/info/attributes"
        attributes.parent.mkdir()
        # The files as a clone has them, not as a release would.
        attributes.write_text("* -export-ignore -export-subst -filter\n")
        await self._download(source)
        commit = await self._run("rev-parse", "--verify", "FETCH_HEAD^{commit}")
        archive = self.scratch / "code.tar"
        await self._run("archive", "--format=tar", f"--output={archive}", commit)
        return archive, commit

    async def _download(self, source: GitSource) -> None:
        options = ("--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules")
        for pause in (*_RETRY_PAUSES, None):
            try:
                await self._run("fetch", *options, "--", source.url, source.ref or "HEAD")
                return
            except _GitFailed as error:
                if pause is None or not _PASSING_TROUBLE.search(str(error)):
                    raise
                await asyncio.sleep(pause)

    async def _run(self, *arguments: str) -> str:
        output = self.scratch / "output"
        allowed = await in_thread(self._bytes_on_disk) + self.size_limit + _OVERHEAD_BYTES
        with output.open("wb") as stream:
            process = await asyncio.create_subprocess_exec(
                "git",
                *arguments,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                env=self.env,
                cwd=self.scratch,
                start_new_session=True,
            )
        try:
            while process.returncode is None:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_SECONDS):
                        await process.wait()
                if await in_thread(self._bytes_on_disk) > allowed:
                    limit = format_bytes(self.size_limit)
                    raise _GitFailed(f"fatal: it is over the service's --snapshot-limit of {limit}")
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        with output.open(errors="replace") as said:
            text = said.read(1 << 16).strip()
        if process.returncode:
            raise _GitFailed(text)
        return text.rpartition("\n")[2]

    def _bytes_on_disk(self) -> int:
        size = 0
        for file in self.scratch.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                size += file.stat().st_size
        return size


def _inherited(names: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if names.fullmatch(name)}


def _explain(output: str) -> str:
    if _NO_ACCESS.search(output):
        return (
            "the server wants other credentials, or has no such repository."
            " Give a user and a password or token, in the URL or in `spec.code.git`."
        )
    if _NO_REF.search(output):
        return "it has no such branch, tag or commit. A commit needs its full id."
    # Lines from `remote:` are left out: they would show callers the pages of internal servers.
    lines = [line.removeprefix("fatal: ") for line in output.splitlines()]
    return " ".join(line for line in lines if line and not line.startswith("remote:"))[:500]
