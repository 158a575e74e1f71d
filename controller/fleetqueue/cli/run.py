"""`fleetqueue run`: the operator."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from fleetqueue.api.config import Address, Configuration


@click.command()
@click.option(
    "--kubeconfig", metavar="FILE", help="The cluster. Default: the pod's own, else $KUBECONFIG."
)
@click.option(
    "--namespace",
    metavar="NAME",
    help="Where the Lease and kubeconfig Secrets are. Default: the pod's own, else kueue-system.",
)
@click.option("--config", metavar="FILE", help="A config.kueue.x-k8s.io/v1beta2 Configuration.")
@click.option(
    "--webhook-address",
    metavar="HOST:PORT",
    help="Serve the webhooks here. Outside a cluster, also register them at this address.",
)
@click.option("--http-address", metavar="HOST:PORT", help="Serve /healthz, /readyz and /metrics.")
def run(
    kubeconfig: str | None,
    namespace: str | None,
    config: str | None,
    webhook_address: str | None,
    http_address: str | None,
) -> None:
    """Run the operator, for a manager or a worker."""
    if namespace is not None and not re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
        raise click.ClickException(
            f"--namespace: {namespace!r} is not a name of up to 63 lower-case letters, digits and -"
        )
    configuration = read_configuration(config)
    webhooks = _address("--webhook-address", webhook_address)
    http = _address("--http-address", http_address)

    from fleetqueue import app

    try:
        app.run(app.Options(configuration, kubeconfig, namespace, webhooks, http))
    except app.Fatal as error:
        raise click.ClickException(str(error)) from None


def _address(flag: str, text: str | None) -> "Address | None":
    from fleetqueue.api.config import Address

    try:
        return None if text is None else Address.parse(text)
    except ValueError as error:
        raise click.ClickException(f"{flag}: {error}") from None


def read_configuration(path: str | None) -> "Configuration":
    from fleetqueue.api import config

    with reading("--config", path):
        return config.parse(b"" if path is None else Path(path).read_bytes())


@contextmanager
def reading(flag: str, path: object) -> Iterator[None]:
    """End the command with a one-line error if the file is absent or faulty."""
    from fleetqueue.api.documents import BadDocument

    try:
        yield
    except OSError as error:
        raise click.ClickException(f"{flag}: cannot read {path}: {error.strerror}") from None
    except BadDocument as error:
        raise click.ClickException(f"{path}: {error}") from None
