"""What a decision asks for. Each action is safe to repeat, and a crash may follow any of them."""

from dataclasses import dataclass
from typing import Literal

from fleetqueue.api.objects import Json


@dataclass(frozen=True)
class Create:
    obj: Json


@dataclass(frozen=True)
class Update:
    """Replace metadata and spec, if the object still has this resource version."""

    obj: Json


@dataclass(frozen=True)
class UpdateStatus:
    """Replace the status, if the object still has this resource version."""

    obj: Json


@dataclass(frozen=True)
class Delete:
    """Delete the object with this UID and, if `unchanged`, only at this resource version."""

    obj: Json
    propagation: Literal["Background", "Foreground"] = "Background"
    unchanged: bool = False


@dataclass(frozen=True)
class Warn:
    """Put an Event on an object: a warning, unless `normal`."""

    obj: Json
    reason: str
    message: str
    normal: bool = False


@dataclass(frozen=True)
class BackOff:
    """Leave this worker alone for a while, as far as this Workload goes."""

    worker: str
    message: str


@dataclass(frozen=True)
class WakeAt:
    time: float


Write = Create | Update | UpdateStatus | Delete
Action = Write | Warn | BackOff | WakeAt
