"""The operator's configuration file: Kueue's Configuration kind."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)

from fleetqueue.api import names
from fleetqueue.api.config.jobs import ExternalFramework, Integrations, JobKinds
from fleetqueue.api.config.queueing import Queueing
from fleetqueue.api.config.section import Duration, Section, Unsupported
from fleetqueue.api.documents import BadDocument, read_mapping, validate
from fleetqueue.api.models.common import LabelSelector, Quantity, ShortName


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> "Address":
        host, colon, port = str(text).rpartition(":")
        if not (colon and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise ValueError(f"{text!r} is not HOST:PORT with a port from 1 to 65535")
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Incremental(Section):
    step_size: Annotated[int, Field(ge=1, strict=True)] = 3
    """How many more workers the incremental dispatcher tries in each round."""


class MultiKueue(Section):
    origin: Annotated[str, Field(max_length=63, pattern=r"^[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?$")] = (
        "multikueue"
    )
    """Marks this manager's objects on workers. A Kueue manager that shares one needs another."""
    gc_interval: Duration = 60
    """How often the manager looks for orphans on its workers. 0 turns it off."""
    worker_lost_timeout: Duration | None = None
    """How long a worker may be unreachable before its jobs are placed again, so that they may run
    twice at once. Unset, they stay until it returns or is evacuated."""
    dispatcher_name: Annotated[str, Field(pattern=r"^[a-z0-9.-]+/\S+$")] = names.BEST_FIT
    """What chooses the workers to which a job is offered."""
    incremental_dispatcher_config: Incremental = Incremental()
    external_frameworks: list[ExternalFramework] = Field(default_factory=list)
    """Kinds with a `spec.managedBy` that are sent to workers, though another controller makes
    their Workloads."""
    cluster_profile: Unsupported = None

    @property
    def lost_timeout(self) -> float:
        """The time-out for jobs that ask to be moved. The default is Kueue's 15 minutes."""
        return 900 if self.worker_lost_timeout is None else self.worker_lost_timeout


class LeaderElection(Section):
    leader_elect: bool = True
    """Turn it off only where two replicas can never run at once."""
    resource_name: str = "c1f6bfd2.kueue.x-k8s.io"
    """The Lease. The default is Kueue's, so that the two never lead in one namespace at once."""
    lease_duration: Annotated[Duration, Field(ge=1)] = 15
    """How long the others wait for a silent leader."""
    renew_deadline: Annotated[Duration, Field(gt=0)] = 10
    """How long a leader that cannot renew goes on writing."""
    retry_period: Annotated[Duration, Field(gt=0)] = 1
    """How often the others look at the Lease."""
    resource_lock: Unsupported = None
    resource_namespace: Unsupported = None

    @model_validator(mode="after")
    def _gives_up_before_the_lease_ends(self) -> Self:
        if not self.retry_period < self.renew_deadline < self.lease_duration:
            raise ValueError("retryPeriod, renewDeadline and leaseDuration must rise in that order")
        return self


class Webhook(Section):
    host: str = ""
    """Where the webhooks listen in a pod. Empty means every address."""
    port: Annotated[int, Field(ge=1, le=65535, strict=True)] = 9443
    """Their port in a pod."""
    cert_dir: str = "/tmp/k8s-webhook-server/serving-certs"
    """Holds `tls.crt` and `tls.key` when `internalCertManagement.enable` is false."""


class CertManagement(Section):
    enable: bool = True
    """Make and rotate certificates, and fill in every `caBundle`."""
    webhook_service_name: Unsupported = None
    webhook_secret_name: Unsupported = None


class Health(Section):
    health_probe_bind_address: (
        Annotated[Address, BeforeValidator(Address.parse), WithJsonSchema({"type": "string"})]
        | None
    ) = None
    """Where `/healthz`, `/readyz` and `/metrics` are. Unset, `:8081` in a pod."""
    readiness_endpoint_name: Unsupported = None
    liveness_endpoint_name: Unsupported = None


class LocalQueueMetrics(Section):
    enable: bool = True
    """Serve [metrics](metrics.md) for each LocalQueue."""
    local_queue_selector: LabelSelector | None = None
    """Only for the LocalQueues with these labels."""


class Metrics(Section):
    model_config = ConfigDict(extra="allow")  # any key was accepted here, so stored files have them

    local_queue_metrics: LocalQueueMetrics = LocalQueueMetrics()
    bind_address: Unsupported = None
    custom_labels: Unsupported = None
    enable_cluster_queue_resources: Unsupported = None

    def unsupported(self) -> Iterator[str]:
        yield from (*super().unsupported(), *(self.model_extra or ()))


class View(Section):
    enabled: bool = True
    """Serve the fleet view, an aggregated API that shows every run and worker."""


class Drain(Section):
    nodes: bool = True
    """Drain this cluster's nodes on request. It needs the right to cordon nodes and evict pods."""


class Placement(Section):
    strategy: Literal["Pack", "Spread"] = "Pack"
    """Whether best-fit picks the fullest worker that has enough free quota, or the emptiest."""
    create_namespaces: bool = False
    """Create a job's namespace and LocalQueue on a worker that lacks them."""
    copy_config_maps: bool = False
    """Copy the ConfigMaps that a job names to its worker."""
    copy_secrets: bool = False
    """Copy the Secrets that a job names to its worker."""
    copy_services: bool = True
    """Copy the headless Service that a job's pods name as their `subdomain` to its worker."""
    keep_finished_for: Duration = 0
    """How long a finished job, with its pods and their logs, stays on its worker."""


def _database_url(url: str) -> str:
    # The message leaves the URL out, because it may hold a password.
    if url and not re.match(r"sqlite:///[^:?]|postgres(ql)?://", url):
        raise ValueError("must be sqlite:///FILE, postgresql://USER@HOST/DATABASE or empty")
    return url


class History(Section):
    database: Annotated[str, AfterValidator(_database_url)] | None = Field(default=None, repr=False)
    """Where the [history](history.md) is kept: `sqlite:///FILE` or `postgresql://…`. Empty keeps
    none. Unset, there is none in a pod, and outside one it is a file in `$XDG_STATE_HOME`."""
    retention: Duration = 400 * 86400
    """How long an attempt is kept after its end. 0 keeps it for ever."""


class Logs(Section):
    keep_for: Duration = 24 * 3600
    """How long the ends of an attempt's logs are kept. With 0, none are."""
    max_size_per_worker: Quantity = "32Mi"
    """The most that is kept of one worker's logs, compressed. The oldest go first."""
    max_size: Quantity = "128Mi"
    """The same, for all workers together. They are stored in this cluster's etcd."""
    last_lines: Annotated[int, Field(ge=0, le=50)] = 20
    """How many lines of a failed container's log are kept, encrypted, for as long as its job."""


class CredentialPlugin(Section):
    server: Annotated[str, Field(pattern=r"^https://\S+$")]
    """The one API server that gets this plugin's tokens, as the worker's kubeconfig spells it."""
    command: Annotated[list[str], Field(min_length=1)]
    """A program that prints an ExecCredential with a token, and its arguments."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables to add to the operator's own."""


class Fleetqueue(JobKinds):
    """Settings that Kueue does not have."""

    view: View = View()
    drain: Drain = Drain()
    placement: Placement = Placement()
    history: History = History()
    logs: Logs = Logs()
    credential_plugins: list[CredentialPlugin] = Field(default_factory=list)
    """Programs that supply tokens for workers whose kubeconfig has no credentials."""
    log_format: Literal["Text", "JSON"] = "Text"
    """JSON is one object a line, with fields for the object that the line is about."""


class Configuration(Queueing):
    api_version: Literal["config.kueue.x-k8s.io/v1beta2"] = "config.kueue.x-k8s.io/v1beta2"
    kind: Literal["Configuration"] = "Configuration"
    namespace: ShortName | None = None
    """Where the Lease and the kubeconfig Secrets are. Unset, the pod's own, else kueue-system."""
    manage_jobs_without_queue_name: bool = False
    """Also hold jobs that name no queue."""
    managed_jobs_namespace_selector: LabelSelector | None = None
    """The namespaces whose jobs are queued. System namespaces and the operator's never are."""
    integrations: Integrations = Integrations()
    multi_kueue: MultiKueue = MultiKueue()
    leader_election: LeaderElection = LeaderElection()
    webhook: Webhook = Webhook()
    internal_cert_management: CertManagement = CertManagement()
    health: Health = Health()
    metrics: Metrics = Metrics()
    fleetqueue: Fleetqueue = Fleetqueue()
    client_connection: Unsupported = None
    controller: Unsupported = None
    pprof_bind_address: Unsupported = None
    tls: Unsupported = None
    visibility_server: Unsupported = None


_FROM_V1BETA1 = (
    ", not v1beta1. Change it, and remove queueVisibility, integrations.podOptions and the "
    "`enable` of fairSharing and waitForPodsReady, which are on if their section is there"
)


def parse(data: bytes) -> Configuration:
    document, defaults = read_mapping(data), Configuration.model_fields
    # Another version or kind has other keys, and none of those is the fault.
    for name in ("kind", "api_version"):
        key, wanted = str(defaults[name].alias), defaults[name].default
        if document.get(key) not in (None, wanted):
            steps = _FROM_V1BETA1 if document[key] == "config.kueue.x-k8s.io/v1beta1" else ""
            raise BadDocument(f"{key}: must be {wanted}{steps}")
    return validate(Configuration, document)
