"""Connecting as a person, to the context that kubectl would use."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import yaml

from fleetqueue.api.objects import Json, dig
from fleetqueue.kube import login
from fleetqueue.kube.client import Client, Unreachable

TOKEN_SECONDS = 60


@dataclass(frozen=True)
class User:
    client: Client
    context: str
    namespace: str
    """The context's own."""


async def connect(kubeconfig: str | None, context: str | None) -> User:
    """Raises CannotLogIn."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [_read(path) for path in paths.split(os.pathsep) if path]
    # The first file to set a value wins. The library would take the last one's current context.
    context = context or next(
        (f["current-context"] for f in files if f.get("current-context")), None
    )
    source = "--kubeconfig" if kubeconfig else "KUBECONFIG"
    configuration = await login.read_kubeconfig(source, paths, context)
    read_at = time.monotonic()

    async def token() -> str:
        nonlocal configuration, read_at
        if time.monotonic() - read_at > TOKEN_SECONDS:  # a plugin's token expires
            try:
                configuration = await login.read_kubeconfig(source, paths, context)
            except login.CannotLogIn as error:
                raise Unreachable(str(error)) from None
            read_at = time.monotonic()
        return str(configuration.api_key.get("BearerToken", "")).removeprefix("Bearer ")

    bearer = configuration.api_key.get("BearerToken", "").startswith("Bearer ")
    named = (c for f in files for c in f.get("contexts") or () if dig(c, "name") == context)
    namespace = dig(next(named, None), "context", "namespace") or "default"
    return User(Client(configuration, "", token if bearer else None), context or "", namespace)


def _read(path: str) -> Json:
    """Faults are left for the library to find."""
    try:
        document = yaml.safe_load(Path(path).expanduser().read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return document if isinstance(document, dict) else {}
