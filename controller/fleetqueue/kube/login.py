"""Logging in as the pod, or as an administrator, whose kubeconfig may run plugins."""

import os
from pathlib import Path
from urllib.parse import quote

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader

from fleetqueue.api.objects import Json, dig
from fleetqueue.kube.client import Client, Settings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class CannotLogIn(Exception):
    pass


def from_pod() -> Client:
    """The token is read again every minute, because the kubelet replaces it."""
    configuration = Settings()
    loader = InClusterConfigLoader(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"))
    try:
        loader.load_and_set(configuration)
    except config.ConfigException as error:
        remedy = "Mount the ServiceAccount's token, or give --kubeconfig"
        raise CannotLogIn(f"{error} {remedy}") from None
    return Client(configuration)


def pod_namespace() -> str:
    return (SERVICE_ACCOUNT / "namespace").read_text().strip()


class Kubeconfig:
    """What kubectl reads from these files and the library does not. The first to say wins."""

    def __init__(self, paths: str | None, context: str | None) -> None:
        self.paths = paths or os.environ.get("KUBECONFIG") or "~/.kube/config"
        self._files = [_read(path) for path in self.paths.split(os.pathsep) if path]
        current = (file.get("current-context") for file in self._files)
        self.context: str | None = context or next(filter(None, current), None)

    @property
    def namespace(self) -> str:
        return self._entry("context", self.context).get("namespace") or "default"

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        user = self._entry("user", self._entry("context", self.context).get("user"))
        headers = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
        headers += [("Group", group) for group in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Extra-{quote(key, safe='')}", value) for value in values]
        return [(f"Impersonate-{name}", str(value)) for name, value in headers if value]

    def _entry(self, kind: str, name: str | None) -> Json:
        entries = (entry for file in self._files for entry in file.get(f"{kind}s") or ())
        return dig(next((e for e in entries if dig(e, "name") == name), None), kind) or {}


async def read_kubeconfig(flag: str, path: str | None, context: str | None = None) -> Settings:
    configuration, files = Settings(), Kubeconfig(path, context)
    try:
        await config.load_kube_config(
            files.paths, files.context, configuration, persist_config=False
        )
        configuration.impersonation = files.impersonation
        await Client(configuration).close()  # which loads the certificates
    except Exception:
        # The loader's own errors quote the file, credentials included.
        wanted = f'the context "{context}"' if context else "a current context"
        raise CannotLogIn(
            f"{flag}: {files.paths} is missing or is not a kubeconfig with {wanted}; "
            "check it with `kubectl config view --minify`"
        ) from None
    return configuration


def _read(path: str) -> Json:
    """Faults are left for the library to find."""
    try:
        document = yaml.safe_load(Path(path).expanduser().read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return document if isinstance(document, dict) else {}
