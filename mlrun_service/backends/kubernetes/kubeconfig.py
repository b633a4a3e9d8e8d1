"""Which cluster and namespace a run goes to. Credentials are read elsewhere, when needed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from mlrun_service.backends.base import BackendUnavailable

IN_CLUSTER = "in-cluster"
_POD_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class NoCluster(BackendUnavailable):
    """The kubeconfig is missing or unusable."""


class Site(NamedTuple):
    namespace: str
    server: str
    context: str

    def __str__(self) -> str:
        return f"{self.namespace} at {self.server} as {self.context}"

    @classmethod
    def parse(cls, text: str) -> Self:
        namespace, _, server, _, context = text.split(" ", 4)
        return cls(namespace, server, context)


class _Contents(NamedTuple):
    current: str
    sites: dict[str, Site]  # by context


class Kubeconfig:
    """Finds its files as kubectl does, and notices when they change."""

    def __init__(self, path: Path | None, context: str | None) -> None:
        listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
        self._candidates = [path] if path else listed or [Path("~/.kube/config")]
        self._may_be_in_cluster = not (path or context)
        self._context = context
        self._stamp: object = None
        self._contents = _Contents("", {})

    def files(self) -> list[Path]:
        return [path for each in self._candidates if os.path.isfile(path := each.expanduser())]

    def default_site(self) -> Site:
        contents = self._read()
        context = self._context or contents.current
        if not context:
            raise NoCluster(f"The kubeconfig {self._described()} has no current context.")
        if context not in contents.sites:
            raise NoCluster(
                f"The kubeconfig {self._described()} has no context {context!r} with a server."
            )
        return contents.sites[context]

    def context_for(self, site: Site) -> str:
        """A context that leads to the site's cluster, whichever is current by now."""
        contexts = [name for name, each in self._read().sites.items() if each.server == site.server]
        if not contexts:
            raise NoCluster(
                f"This run is on the cluster at {site.server}, and no context of the kubeconfig"
                f" {self._described()} leads there any more. Put the context back."
            )
        return site.context if site.context in contexts else contexts[0]

    def _described(self) -> str:
        return os.pathsep.join(map(str, self._candidates))

    def _read(self) -> _Contents:
        try:
            files = self.files()
            if not files:
                return self._in_cluster()
            stamp = [(each, each.stat().st_mtime_ns, each.stat().st_size) for each in files]
            if stamp != self._stamp:
                self._contents, self._stamp = _parse(files), stamp
        except OSError as error:
            raise NoCluster(f"Cannot read {error.filename}: {error.strerror}.") from None
        return self._contents

    def _in_cluster(self) -> _Contents:
        host = os.environ.get("KUBERNETES_SERVICE_HOST")
        if not (host and self._may_be_in_cluster and (_POD_ACCOUNT / "token").exists()):
            raise NoCluster(f"There is no kubeconfig at {self._described()}.")
        namespace = (_POD_ACCOUNT / "namespace").read_text().strip()
        return _Contents(IN_CLUSTER, {IN_CLUSTER: Site(namespace, f"https://{host}", IN_CLUSTER)})


def _parse(files: Sequence[Path]) -> _Contents:
    import yaml

    current = ""
    servers: dict[str, str] = {}
    contexts: dict[str, Any] = {}
    for file in files:  # the first file to set something wins
        try:
            config = yaml.safe_load(file.read_bytes()) or {}
            current = current or str(config.get("current-context") or "")
            for each in config.get("clusters") or ():
                servers.setdefault(each["name"], each["cluster"].get("server", "").rstrip("/"))
            for each in config.get("contexts") or ():
                contexts.setdefault(str(each["name"]), dict(each["context"]))
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            # The parser's own message would quote the file, which holds credentials.
            raise NoCluster(
                f"{file} is not a valid kubeconfig; `kubectl config view` says why."
            ) from None
    sites = {
        name: Site(str(context.get("namespace") or "default"), server, name)
        for name, context in contexts.items()
        if (server := servers.get(context.get("cluster")))
    }
    return _Contents(current, sites)
