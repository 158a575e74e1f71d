"""Logging in as the pod, or as an administrator, whose kubeconfig may run plugins."""

import os
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

from fleetqueue.kube.client import Client

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class CannotLogIn(Exception):
    pass


def from_pod() -> Client:
    """The token is read again every minute, because the kubelet replaces it."""
    configuration = Configuration()
    loader = InClusterConfigLoader(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"))
    try:
        loader.load_and_set(configuration)
    except config.ConfigException as error:
        remedy = "Mount the ServiceAccount's token, or give --kubeconfig"
        raise CannotLogIn(f"{error} {remedy}") from None
    return Client(configuration)


def pod_namespace() -> str:
    return (SERVICE_ACCOUNT / "namespace").read_text().strip()


async def read_kubeconfig(flag: str, path: str | None, context: str | None = None) -> Configuration:
    configuration = Configuration()
    path = path or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        await config.load_kube_config(path, context, configuration, persist_config=False)
        await Client(configuration).close()  # which loads the certificates
    except Exception:
        # The loader's own errors quote the file, credentials included.
        wanted = f'the context "{context}"' if context else "a current context"
        raise CannotLogIn(
            f"{flag}: {path} is missing or is not a kubeconfig with {wanted}; "
            "check it with `kubectl config view --minify`"
        ) from None
    return configuration
