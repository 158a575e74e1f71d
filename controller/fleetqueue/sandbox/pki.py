"""The credentials of a sandbox's programs and users, and the files that hold them."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

from fleetqueue.clusters import kubeconfig
from fleetqueue.kube.client import Endpoint
from fleetqueue.sandbox.plan import HOST
from fleetqueue.webhooks import certificates

LIFETIME = timedelta(days=365)
LOCAL_HOSTS = (HOST, "localhost", "kubernetes.default.svc")


class Identity(certificates.Identity):
    def write(self, stem: Path) -> None:
        write_private(stem.with_suffix(".crt"), self.certificate)
        write_private(stem.with_suffix(".key"), self.key)


class Authority:
    """The operator's kind of authority, for long-lived certificates on this machine.

    The key stays in memory, so no certificate can be issued once the sandbox has started.
    """

    def __init__(self, name: str) -> None:
        self._signer = certificates.Authority.generate(f"fleetqueue sandbox {name}")
        self.certificate = self._signer.pem

    def issue(
        self, user: str, group: str = "", *, serves: bool = False, also_at: Sequence[str] = ()
    ) -> Identity:
        hosts = (*LOCAL_HOSTS, *also_at) if serves else ()
        issued = self._signer.issue(user, group, hosts=hosts, is_client=True, lifetime=LIFETIME)
        return Identity(*issued)

    def endpoint(self, server: str, user: str, group: str = "") -> Endpoint:
        certificate, key = self.issue(user, group)
        return Endpoint(server, self.certificate, certificate=certificate, key=key)


def signing_key() -> bytes:
    return certificates.key_as_pem(certificates.new_key())


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content)


def read_endpoint(path: Path, context: str) -> Endpoint:
    return kubeconfig.parse(path.read_bytes(), context)
