"""Logging in as the pod, or as an administrator, whose kubeconfig may run plugins."""

import os
from pathlib import Path
from urllib.parse import quote

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import ConfigNode

from fleetqueue.api.objects import Json, dig
from fleetqueue.kube.client import Client, Settings

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_KINDS = ("context", "cluster", "user")


class CannotLogIn(Exception):
    pass


def from_pod() -> Client:
    """Log in as the pod. Its token is read again every minute, as the kubelet replaces it."""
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
    """A list of kubeconfig files, merged as kubectl does it: the first to set a name wins."""

    def __init__(self, flag: str, paths: str | None, context: str | None) -> None:
        """Raises CannotLogIn, whose text begins with `flag`."""
        self._flag, self.context = flag, context
        self.paths = paths or os.environ.get("KUBECONFIG") or "~/.kube/config"
        self._entries: dict[str, dict[str | None, ConfigNode]] = {kind: {} for kind in _KINDS}
        try:
            for path in filter(None, self.paths.split(os.pathsep)):
                self._merge(Path(path).expanduser())
        except (OSError, yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError):
            raise self._unusable() from None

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

    async def settings(self) -> Settings:
        """Load the context's credentials, which may run a plugin. Raises CannotLogIn."""
        known = self._entries["context"]
        if known and self.context not in known:
            lack = f'no context "{self.context}"' if self.context else "no current context"
            names = ", ".join(sorted(map(str, known)))
            raise CannotLogIn(f"{self._flag}: {self.paths} has {lack}; its contexts are {names}")
        configuration = Settings()
        merged = {f"{kind}s": list(named.values()) for kind, named in self._entries.items()}
        try:
            await config.load_kube_config_from_dict(merged, self.context, configuration)
            configuration.impersonation = self.impersonation
            await Client(configuration).close()  # which loads the certificates
        except Exception:
            raise self._unusable() from None
        return configuration

    def _merge(self, path: Path) -> None:
        if not path.exists():
            return
        # The library would open it as text, and so refuse the UTF-16 that PowerShell writes.
        file = yaml.load(path.read_bytes(), yaml.CSafeLoader) or {}
        self.context = self.context or file.get("current-context")
        for kind, named in self._entries.items():
            for entry in file.get(f"{kind}s") or ():
                # The node's path is what the entry's own paths are relative to.
                named.setdefault(entry["name"], ConfigNode(kind, entry, str(path)))

    def _entry(self, kind: str, name: str | None) -> Json:
        found = self._entries[kind].get(name)
        return {} if found is None else dig(found.value, kind) or {}

    def _unusable(self) -> CannotLogIn:
        """The parser's and the loader's own errors would quote the file, credentials included."""
        wanted = f'the context "{self.context}"' if self.context else "a current context"
        return CannotLogIn(
            f"{self._flag}: {self.paths} is missing or is not a kubeconfig with {wanted}; "
            "check it with `kubectl config view --minify`"
        )


async def read_kubeconfig(flag: str, path: str | None, context: str | None = None) -> Settings:
    return await Kubeconfig(flag, path, context).settings()
