"""LogBundle."""

from fleetqueue.api.models.common import Model


class KeptLog(Model):
    """The end of one container's log."""

    namespace: str
    """The namespace of its job."""
    workload: str
    """The UID of its job's first Workload or, on a worker, of the copy."""
    attempt: int
    """The number of the attempt."""
    pod: str
    """The pod."""
    container: str
    """The container."""
    rank: int | None = None
    """The pod's rank, if it has one."""
    truncated: bool = False
    """True if earlier lines may have been left out."""
    early: bool | None = None
    """True if its pod failed or was deleted before the attempt ended."""
    message: str | None = None
    """On a worker: the termination message of a container that failed."""
    data: str
    """Its lines with the kubelet's timestamps, compressed with zlib and in base64."""


class LogBundle(Model):
    """The logs of attempts that ended together. Only the operator reads it, for `runs/log`."""

    logs: list[KeptLog]
    """Within an attempt, the one to show by default comes first."""
