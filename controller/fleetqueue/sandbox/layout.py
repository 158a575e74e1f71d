"""The file that gives a sandbox its workers, nodes, GPU types and racks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fleetqueue.api import documents, quantity
from fleetqueue.api.config.section import Section
from fleetqueue.api.documents import BadDocument
from fleetqueue.api.models.common import TaintEffect

MANAGER = "manager"
MAX_WORKERS = 16
MAX_NODES = {"simulated": 256, "real": 32, "replayed": 10_000}
MAX_TAINTS = 8  # as many as a ResourceFlavor holds
GPUS = 8
UNTYPED_LABEL = "example.com/accelerator"

NodeKind = Literal["simulated", "real"]
LayoutKind = NodeKind | Literal["replayed"]

_LABEL_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?"
_PLAIN = "up to 63 letters, digits, '-', '_' and '.'"


def _text(pattern: str, wanted: str) -> BeforeValidator:
    def check(value: object) -> str:
        if isinstance(value, int | float):
            # YAML has read 010 as 8 and 1.10 as 1.1, so what was written is lost.
            raise ValueError("must be text; put it in quotes")
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise ValueError(f"must be {wanted}")
        return value

    return BeforeValidator(check)


def _memory(value: Any) -> int:
    size = quantity.parse_units("memory", value)
    if not 2**28 <= size <= 2**46:
        raise ValueError("must be from 256Mi to 64Ti; write it with a unit, like 512Gi")
    return size


def _not_the_manager(name: str) -> str:
    if name == MANAGER:
        raise ValueError("is the manager's name; choose another")
    return name


Name = Annotated[str, _text(_DNS_LABEL, "up to 48 lower-case letters, digits and '-'")]
LabelKey = Annotated[
    str, _text(rf"({_DNS_LABEL}(\.{_DNS_LABEL}){{0,4}}/)?{_LABEL_NAME}", f"[DOMAIN/] and {_PLAIN}")
]
LabelValue = Annotated[str, _text(f"({_LABEL_NAME})?", _PLAIN)]


class Taint(Section):
    key: LabelKey
    value: LabelValue = ""
    effect: TaintEffect


class Nodes(Section):
    """Some nodes that are alike."""

    name: Name | None = None
    count: Annotated[int, Field(ge=1, le=max(MAX_NODES.values()), strict=True)] = 1
    gpu_type: Name | None = None
    gpus: Annotated[int, Field(ge=0, le=1024, strict=True)] = GPUS
    cpu: Annotated[int, Field(ge=1, le=1024, strict=True)] = 64
    memory: Annotated[int, BeforeValidator(_memory)] = 512 * 2**30
    rack: LabelValue | None = None
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    taints: Annotated[list[Taint], Field(max_length=MAX_TAINTS)] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.gpu_type and not self.gpus:
            raise ValueError(".gpuType: these nodes have no GPUs; remove it, or raise gpus")
        if self.gpu_type in ("gpu", "cpu"):
            raise ValueError(".gpuType: is the flavor of nodes with no type; choose another")
        for key in self.labels.keys() & {"gpu", "rack", "kubernetes.io/hostname"}:
            raise ValueError(f".labels.{key}: the sandbox sets it, from gpuType, rack or name")
        if not self.gpu_type and UNTYPED_LABEL in self.labels:
            raise ValueError(f".labels.{UNTYPED_LABEL}: names these nodes' flavor; set gpuType")
        if len({(taint.key, taint.effect) for taint in self.taints}) < len(self.taints):
            raise ValueError(".taints: two have the same key and effect; keep one")
        return self


class Manager(Section):
    nodes: list[Nodes] = Field(default_factory=list)
    queues: Path | None = None


class Worker(Section):
    name: Annotated[Name, AfterValidator(_not_the_manager)]
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    nodes: Annotated[list[Nodes], Field(min_length=1)] = Field(default_factory=lambda: [Nodes()])
    queues: Path | None = None


class Layout(Section):
    manager: Manager = Manager()
    workers: Annotated[list[Worker], Field(min_length=1, max_length=MAX_WORKERS)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        taken: set[str] = set()
        for index, worker in enumerate(self.workers):
            if worker.name in taken:
                raise ValueError(f'.workers[{index}].name: "{worker.name}" is taken; rename one')
            taken.add(worker.name)
        return self

    def clusters(self) -> Iterator[tuple[str, str, Manager | Worker]]:
        """Yield each cluster with its path in the file and its name."""
        yield "manager", MANAGER, self.manager
        for index, worker in enumerate(self.workers):
            yield f"workers[{index}]", worker.name, worker

    def nodes(self, kind: LayoutKind) -> dict[str, dict[str, Nodes]]:
        """Return the nodes by cluster, and then by name."""
        found: dict[str, dict[str, Nodes]] = {}
        taken: set[str] = set()
        for place, cluster, spec in self.clusters():
            found[cluster] = {}
            stems = [
                n.name or f"{cluster}-{n.gpu_type or kind}"[:58].strip("-") for n in spec.nodes
            ]
            for index, (stem, nodes) in enumerate(zip(stems, spec.nodes, strict=True)):
                earlier = sum(spec.nodes[i].count for i in range(index) if stems[i] == stem)
                alone = nodes.count == 1 and stems.count(stem) == 1
                for number in range(earlier + 1, earlier + nodes.count + 1):
                    name, path = stem if alone else f"{stem}-{number}", f"{place}.nodes[{index}]"
                    if name in taken:
                        raise BadDocument(f'{path}.name: another node is "{name}"; rename one')
                    if len(taken) == MAX_NODES[kind]:
                        raise BadDocument(
                            f"{path}.count: a sandbox has at most {len(taken)} {kind} nodes"
                        )
                    taken.add(name)
                    found[cluster][name] = nodes
        return found


def plain(workers: int) -> Layout:
    """Return a layout in which each worker has one node."""
    return Layout(workers=[Worker(name=f"worker-{number + 1}") for number in range(workers)])


def read(path: Path, kind: LayoutKind) -> Layout:
    """Read a layout, and make the paths in it absolute. They are relative to the file."""
    layout = documents.validate(Layout, documents.read_mapping(path.read_bytes()))
    layout.nodes(kind)
    resolved: list[Manager | Worker] = []
    for place, _, spec in layout.clusters():
        queues = spec.queues and (path.parent / spec.queues).absolute()
        if queues and not queues.is_file():
            raise BadDocument(f"{place}.queues: there is no file {queues}")
        resolved.append(spec.model_copy(update={"queues": queues}))
    return layout.model_copy(update={"manager": resolved[0], "workers": resolved[1:]})
