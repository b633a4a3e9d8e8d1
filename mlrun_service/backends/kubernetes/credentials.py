"""Turns a kubeconfig context, or the pod's own account, into what a request needs."""

import asyncio
import importlib
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from mlrun_service.backends.base import BackendUnavailable
from mlrun_service.backends.kubernetes.kubeconfig import Kubeconfig, Site

_PLUGIN_SECONDS = 60


@dataclass(frozen=True, eq=False)
class Credentials:
    server: str
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


async def load_credentials(kubeconfig: Kubeconfig, site: Site, scratch: Path) -> Credentials:
    """Reads the files and runs any credential plugin afresh. Key files go in `scratch`."""
    context = kubeconfig.context_for(site)
    await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # slow
    from kubernetes_asyncio import client, config

    found = client.Configuration()
    try:
        if files := kubeconfig.files():
            async with asyncio.timeout(_PLUGIN_SECONDS):
                await config.load_kube_config(
                    os.pathsep.join(map(str, files)),
                    context,
                    found,
                    persist_config=False,
                    temp_file_path=str(scratch),
                )
        else:
            config.load_incluster_config(found)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except Exception as error:  # the library lets through whatever a bad file or plugin causes
        # Its complaint about a missing key goes on to quote the entry, token and all.
        problem = str(error).partition("/{")[0] or type(error).__name__
        raise BackendUnavailable(
            f"Cannot load the credentials of context {context!r}: {problem[:400]}"
        ) from None
    # kubectl accepts the certificates of older clusters, which Python 3.13 would not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not found.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    token = found.api_key.get("BearerToken", "").strip()
    headers = {"Authorization": token} if token else {}
    return Credentials(str(found.host), headers, tls, found.tls_server_name, found.proxy)
