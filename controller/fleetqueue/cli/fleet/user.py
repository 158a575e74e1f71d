"""Connecting as a person, to the context that kubectl would use."""

import time
from dataclasses import dataclass

from fleetqueue.kube import login
from fleetqueue.kube.client import Client, Unreachable

TOKEN_SECONDS = 60


@dataclass(frozen=True)
class User:
    client: Client
    context: str
    namespace: str
    """The context's namespace."""


async def connect(kubeconfig: str | None, context: str | None) -> User:
    """Raises CannotLogIn."""
    source = "--kubeconfig" if kubeconfig else "KUBECONFIG"
    files = login.Kubeconfig(source, kubeconfig, context)
    paths, context = files.paths, files.context
    configuration = await files.settings()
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
    client = Client(configuration, "", token if bearer else None)
    return User(client, context or "", files.namespace)
