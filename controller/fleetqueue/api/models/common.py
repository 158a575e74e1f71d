"""The base model, and the field types that several kinds share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from fleetqueue.api import quantity


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, use_attribute_docstrings=True, defer_build=True
    )


# The API server records an owner for each field that is not atomic. On a Workload, handling those
# records is about two fifths of the cost of a write.
ATOMIC: dict[str, Any] = {"x-kubernetes-map-type": "atomic"}


def rules(*pairs: tuple[str, str]) -> dict[str, Any]:
    """CEL rules for the API server to enforce, as (rule, message)."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": text} for rule, text in pairs]}


def checked_by(*pairs: tuple[str, str]) -> ConfigDict:
    return ConfigDict(json_schema_extra=rules(*pairs))


def keyed_by(*keys: str, **limits: Any) -> Any:
    """A list whose items are unique by these fields, and are merged by them in an apply."""
    extra: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [*keys]}
    return Field(json_schema_extra=extra, **limits)


def unique(**limits: Any) -> Any:
    return Field(json_schema_extra={"x-kubernetes-list-type": "set"}, **limits)


def _non_negative(value: int | str) -> int | str:
    if quantity.parse(value) < 0:
        raise ValueError("must not be negative")
    return value


IMMUTABLE = Field(json_schema_extra=rules(("self == oldSelf", "field is immutable")))

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
Name = Annotated[str, Field(max_length=253, pattern=rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$")]
ShortName = Annotated[str, Field(max_length=63, pattern=f"^{_DNS_LABEL}$")]
ResourceName = Annotated[str, Field(min_length=1, max_length=317)]
Int32 = Annotated[int, Field(json_schema_extra={"format": "int32"})]
Count = Annotated[Int32, Field(ge=0)]
Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]
Opaque = Annotated[
    dict[str, Any], WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]
Quantity = Annotated[
    int | str,
    AfterValidator(_non_negative),
    WithJsonSchema(
        {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "minimum": 0,
            "pattern": quantity.NON_NEGATIVE_PATTERN,
            "x-kubernetes-int-or-string": True,
        }
    ),
]
StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
TaintEffect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Condition(Model):
    """One aspect of an object's state."""

    model_config = ConfigDict(json_schema_extra=ATOMIC)

    type: Annotated[str, Field(max_length=316)]
    """Which aspect this is."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Annotated[str, Field(min_length=1, max_length=1024)]
    """Why, as one word for scripts."""
    message: Annotated[str, Field(max_length=32768)]
    """Why, for people."""
    last_transition_time: Time
    """When the status last changed."""
    observed_generation: int | None = None
    """The generation of the object that this describes."""


Conditions = Annotated[list[Condition], keyed_by("type", max_length=16)]


class ActiveStatus(Model):
    """Whether the object is usable."""

    conditions: Conditions | None = None
    """Active says whether it is usable and, if not, why."""


class Requirement(Model):
    """A test of one label."""

    key: str
    """The label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it is tested."""
    values: list[str] | None = None
    """The values for In and NotIn."""

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(".values: needed for In and NotIn, and not allowed otherwise")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        present = labels.get(self.key) in self.values if self.values else self.key in labels
        return present == (self.operator in ("In", "Exists"))


class LabelSelector(Model):
    """Selects the objects that pass every test; when empty, all."""

    model_config = ConfigDict(extra="forbid", json_schema_extra=ATOMIC)

    match_labels: dict[str, str] | None = None
    """Labels that must have exactly these values."""
    match_expressions: list[Requirement] | None = None
    """Further tests."""

    def matches(self, labels: Mapping[str, str]) -> bool:
        exact = all(labels.get(key) == value for key, value in (self.match_labels or {}).items())
        return exact and all(test.matches(labels) for test in self.match_expressions or ())


class Toleration(Model):
    """Lets a pod onto nodes that have a matching taint."""

    model_config = checked_by(
        (
            "has(self.key) && self.key != '' || has(self.operator) && self.operator == 'Exists'",
            "operator must be Exists when key is empty",
        ),
        (
            "!has(self.operator) || self.operator != 'Exists' || !has(self.value)",
            "value must be left out when operator is Exists",
        ),
        (
            "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
            "effect must be NoExecute when tolerationSeconds is set",
        ),
    )

    key: str | None = None
    """The taint's key; empty matches all."""
    operator: Literal["Equal", "Exists"] | None = None
    """Equal (the default) compares the value; Exists does not."""
    value: str | None = None
    """The taint's value."""
    effect: TaintEffect | None = None
    """The taint's effect; empty matches all."""
    toleration_seconds: int | None = None
    """How long a NoExecute taint is tolerated."""


Tolerations = Annotated[list[Toleration], Field(max_length=8)]
