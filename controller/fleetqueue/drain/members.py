"""A Node or a MultiKueueCluster, as far as draining goes. Its annotations hold all its state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from fleetqueue.api.names import DRAIN_ANNOTATION, DRAIN_STATE_ANNOTATION, NAME_LABEL
from fleetqueue.api.objects import Json, annotations_of, clone, dig, labels_of, put
from fleetqueue.api.resources import NODE
from fleetqueue.api.times import format_time, parse_time

SINCE_ANNOTATION = "fleetqueue.io/drain-since"
MESSAGE_ANNOTATION = "fleetqueue.io/drain-message"
# On a Node: the cordon is ours, and so ours to lift.
CORDONED_ANNOTATION = "fleetqueue.io/drain-cordoned"

DRAIN_REQUESTS = ("DrainRequired", "RebootRequired")

State = Literal["Idle", "Draining", "DrainComplete"]
Stage = Literal["Waiting"] | State
"""A state, but telling an Idle member that asks to drain from one that does not."""
STAGES: tuple[Stage, ...] = ("Idle", "Waiting", "Draining", "DrainComplete")


@dataclass(frozen=True, slots=True)
class Member:
    """Two compare equal unless the difference calls for a new decision."""

    name: str
    uid: str
    version: int = field(compare=False)
    labels: Mapping[str, str] = field(default_factory=dict)
    request: str | None = None
    state: State | None = None
    """None until it first asks for anything."""
    since: float | None = None
    """When its stage began."""
    message: str = field(default="", compare=False)
    schedulable: bool = False
    """A node without a cordon. A cluster's state is its cordon."""
    asked_in: int = field(default=0, compare=False)
    """The version that first showed its request, if that was seen before it had a place in line."""

    @classmethod
    def of(cls, obj: Json) -> "Member":
        metadata, annotations = obj["metadata"], annotations_of(obj)
        stated = annotations.get(DRAIN_STATE_ANNOTATION)
        states: tuple[State, ...] = ("Idle", "Draining", "DrainComplete")
        return cls(
            metadata["name"],
            metadata["uid"],
            int(metadata["resourceVersion"]),
            labels_of(obj) | {NAME_LABEL: metadata["name"]},
            request=annotations.get(DRAIN_ANNOTATION),
            state=next((state for state in states if state == stated), None),
            since=_time(annotations.get(SINCE_ANNOTATION, "")),
            message=annotations.get(MESSAGE_ANNOTATION, ""),
            schedulable=NODE.describes(obj) and not dig(obj, "spec", "unschedulable"),
        )

    def following(self, earlier: "Member | None") -> "Member":
        """Others write to a member too, and that must not change when it asked."""
        if earlier and (earlier.uid, earlier.stage, self.stage) == (self.uid, "Waiting", "Waiting"):
            return replace(self, asked_in=earlier.asked_in)
        return replace(self, asked_in=self.version) if self.since is None else self

    @property
    def asks(self) -> bool:
        return self.request in DRAIN_REQUESTS

    @property
    def asks_for_idle(self) -> bool:
        return self.request in (None, "Idle")

    @property
    def unavailable(self) -> bool:
        return self.state in ("Draining", "DrainComplete")

    @property
    def stage(self) -> Stage:
        return "Waiting" if self.asks and not self.unavailable else self.state or "Idle"

    @property
    def fault(self) -> str | None:
        """What is wrong with its request."""
        if self.asks or self.asks_for_idle:
            return None
        allowed = ", ".join(("Idle", *DRAIN_REQUESTS))
        return f"{DRAIN_ANNOTATION}: {self.request!r:.70} is ignored; use one of {allowed}"


@dataclass(frozen=True)
class Answer:
    """Put a member in a state, cordon included, if it still has the version that was seen."""

    member: Member
    state: State
    since: float | None = None
    message: str = ""

    @property
    def is_news(self) -> bool:
        member = self.member
        stored = member.state, member.since, member.message
        return (self.state, self.since, self.message) != stored or (
            self.state != "Idle" and member.schedulable
        )

    def applied_to(self, obj: Json) -> Json:
        result = clone(obj)
        metadata = result["metadata"]
        metadata["resourceVersion"] = str(self.member.version)
        annotations = metadata["annotations"] = annotations_of(result)
        annotations[DRAIN_STATE_ANNOTATION] = self.state
        put(annotations, SINCE_ANNOTATION, self.since and format_time(self.since, micro=True))
        put(annotations, MESSAGE_ANNOTATION, self.message)
        if self.state == "Idle":
            if annotations.pop(CORDONED_ANNOTATION, None):
                result["spec"].pop("unschedulable", None)
        elif self.member.schedulable:
            annotations[CORDONED_ANNOTATION] = "true"
            result["spec"]["unschedulable"] = True
        return result


def _time(text: str) -> float | None:
    try:
        seconds = parse_time(text)
        format_time(seconds)
    except (ValueError, OverflowError):
        return None  # anyone can edit an annotation; the stage then begins anew
    return seconds
