"""Which nodes a pod may run on: its selector, its required affinity and its tolerations."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from pydantic import Field

from fleetqueue.api.models.common import Model
from fleetqueue.api.models.flavors import ResourceFlavorSpec
from fleetqueue.nodes.model import NodeInfo, Taint


class Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        matches = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return matches and (self.operator == "Exists" or self.value == taint.value)


class Requirement(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def allows(self, value: str | None) -> bool:
        if self.operator in ("Gt", "Lt"):
            try:
                excess = int(value or "") - int(self.values[0])
            except (ValueError, IndexError):
                return False
            return excess > 0 if self.operator == "Gt" else excess < 0
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        return (value is not None) == (self.operator == "Exists")


class Term(Model):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class PodConstraints(Model):
    """The fields of a pod that a NodeFilter is made from."""

    node_name: str = ""
    node_selector: dict[str, str] = Field(default_factory=dict)
    node_selector_terms: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


NAME_FIELD = "metadata.name"
"""It stands among the label keys for the node's name."""


class NodeFilter(NamedTuple):
    required: tuple[Requirement, ...] = ()
    any_of: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    @classmethod
    def of(
        cls, pod: PodConstraints, resources: Iterable[str], flavors: Iterable[ResourceFlavorSpec]
    ) -> "NodeFilter":
        """For the pod as it will be once these flavors have added their labels and tolerations."""
        selector = pod.node_selector | ({NAME_FIELD: pod.node_name} if pod.node_name else {})
        # The ExtendedResourceToleration plugin adds these, as on GKE. It cannot be asked whether.
        tolerations = [Toleration(key=name, operator="Exists") for name in resources if "/" in name]
        for flavor in flavors:
            selector |= flavor.node_labels or {}
            tolerations += tolerations_of(flavor)
        required = (Requirement(key=k, operator="In", values=(v,)) for k, v in selector.items())
        return cls(tuple(required), pod.node_selector_terms, (*pod.tolerations, *tolerations))

    def selects(self, name: str, node: NodeInfo, unknown: Collection[str] = ()) -> bool:
        """A test of a key whose values are `unknown` may yet pass."""

        def passes(tests: Iterable[Requirement]) -> bool:
            return all(
                test.key in unknown
                or test.allows(name if test.key == NAME_FIELD else node.labels.get(test.key))
                for test in tests
            )

        return passes(self.required) and (
            not self.any_of
            or any(passes((*term.match_expressions, *term.match_fields)) for term in self.any_of)
        )

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None


def tolerations_of(flavor: ResourceFlavorSpec) -> list[Toleration]:
    stated = (each.model_dump(exclude_none=True) for each in flavor.tolerations or ())
    return list(map(Toleration.model_validate, stated))


def mismatch(pod: PodConstraints, name: str, flavor: ResourceFlavorSpec) -> str | None:
    """Why the pod could not run on the flavor's nodes, as far as the flavor describes them."""
    if flavor.node_taints:
        taints = (Taint(t.key, t.value or "", t.effect) for t in flavor.node_taints)
        tolerant = NodeFilter(tolerations=(*pod.tolerations, *tolerations_of(flavor)))
        if taint := tolerant.untolerated(t for t in taints if t.effect != "PreferNoSchedule"):
            return f"untolerated taint {taint.key} in flavor {name}"
    if not _accepts(pod, flavor.node_labels or {}):
        return f"flavor {name} doesn't match node affinity"
    return None


def _accepts(pod: PodConstraints, labels: Mapping[str, str]) -> bool:
    # Nodes have more labels than their flavor lists, so tests of other keys may yet pass.
    selected = all(labels.get(key, want) == want for key, want in pod.node_selector.items())
    if not (selected and pod.node_selector_terms):
        return selected
    return any(
        all(t.allows(labels[t.key]) for t in term.match_expressions if t.key in labels)
        for term in pod.node_selector_terms
    )
