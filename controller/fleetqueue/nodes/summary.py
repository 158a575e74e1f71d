"""A worker's nodes in a size that does not grow with them, and a manager's cache made from that.

Nodes that are alike, and used alike, form one group. What does not fit is merged so that it looks
emptier than it is, since the worker can still refuse a job but cannot ask for one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from fleetqueue.api.models.nodes import NodeSummary
from fleetqueue.api.objects import Json, put
from fleetqueue.api.times import format_time
from fleetqueue.nodes.allocation import Inventory, PodRequests
from fleetqueue.nodes.cache import NodeCache
from fleetqueue.nodes.filters import NAME_FIELD
from fleetqueue.nodes.model import NodeInfo, PodInfo, Resources, Taint, is_accelerator
from fleetqueue.workload.info import WorkloadInfo

NAME = "cluster"
MAX_CLASSES = 48
MAX_LABELS = 768
MAX_GROUPS_WITHOUT_WORKLOADS = 96
MAX_LISTED = 2000
"""Each Workload counts once for each group that it is in."""

_K = TypeVar("_K")


class Classes(NamedTuple):
    listed: list[Json]
    index_of: Mapping[str, int]
    omitted_labels: list[str]


class _Use(NamedTuple):
    node_class: int
    others: PodRequests
    workloads: tuple[tuple[str, PodRequests], ...] = ()
    unlisted: PodRequests = ()


def classify(inventory: Inventory, wanted_labels: Collection[str]) -> Classes:
    """The labels with most values are left out first, and the `wanted_labels` last."""
    nodes = sorted(inventory.nodes.items())
    pairs = set[tuple[str, str]]().union(*(node.labels.items() for _, node in nodes))
    values = Counter(key for key, _ in pairs)
    keys = [key for key in values if values[key] <= MAX_CLASSES or key in wanted_labels]
    keys.sort(key=lambda key: (key not in wanted_labels, values[key], key))
    kind_of = _numbered({name: (_build(node), *map(node.labels.get, keys)) for name, node in nodes})
    kinds = {kind_of[name]: node for name, node in nodes}
    index_of = _numbered({kind: _build(node) for kind, node in kinds.items()})
    chosen: list[str] = []
    for key in keys:
        split = _numbered({kind: (index_of[kind], n.labels.get(key)) for kind, n in kinds.items()})
        count, before = len(set(split.values())), len(set(index_of.values()))
        is_small = count <= max(MAX_CLASSES, before) and count * (len(chosen) + 1) <= MAX_LABELS
        if is_small or (key in wanted_labels and count <= MAX_LABELS):
            index_of, chosen = split, [*chosen, key]
    examples = {index_of[kind]: node for kind, node in kinds.items()}
    listed = [_class_of(examples[index], chosen) for index in range(len(examples))]
    by_name = {name: index_of[kind] for name, kind in kind_of.items()}
    return Classes(listed, by_name, sorted(values.keys() - chosen))


def summarize(
    cache: NodeCache,
    classes: Classes,
    placed: Mapping[str, WorkloadInfo],
    holders: Collection[str],
    now: float,
) -> Json:
    """`placed` are the `holders` whose pods all have nodes. A manager places the others itself."""
    on_node: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for key, pods in cache.workloads.items():
        for pod in pods.values() if key in placed or key not in holders else ():
            on_node[pod.node][key if key in placed else ""].update(pod.requests)
    uses = Counter[_Use]()
    for name, index in classes.index_of.items():
        queued = on_node.pop(name, {})
        others = cache.idle.used(name)
        if "" in queued:
            others = queued.pop("") + Counter(others)
        uses[
            _Use(index, _needs(others), tuple(sorted((k, _needs(queued[k])) for k in queued)))
        ] += 1
    unlisted = _not_to_list(uses, placed)
    summary = {
        "classes": classes.listed,
        "omittedLabels": classes.omitted_labels,
        "groups": [_group_of(*each) for each in sorted(_bounded(uses, unlisted).items())],
    }
    return summary | ({"unlistedBefore": format_time(now)} if unlisted else {})


def load(summary: NodeSummary, key_here: Callable[[str], str]) -> NodeCache:
    """`key_here` gives the key by which the manager knows a Workload of the worker."""
    cache = NodeCache()
    cache.inventory.unknown_labels = {NAME_FIELD, *summary.omitted_labels}
    classes = [
        NodeInfo(
            each.labels,
            tuple(Taint(taint.key, taint.value or "", taint.effect) for taint in each.taints),
            each.allocatable,
            each.allocatable | each.capacity,
            each.unavailable,
        )
        for each in summary.classes
    ]
    for number, group in enumerate(summary.groups):
        cache.inventory.set(name := str(number), classes[group.node_class], group.count)
        cache.now.charge(name, group.unlisted)
        for key, requests in {"": group.others, **group.workloads}.items():
            cache.observe(None, PodInfo(name, "", key_here(key), "", name, None, requests))
    return cache


def _not_to_list(uses: Iterable[_Use], placed: Mapping[str, WorkloadInfo]) -> set[str]:
    """Those that are least likely to be preempted."""
    mentions = Counter(key for use in uses for key, _ in use.workloads)
    room, unlisted = MAX_LISTED, set()
    for key in sorted(mentions, key=lambda key: placed[key].rank, reverse=True):
        if (room := room - mentions[key]) < 0:
            unlisted.add(key)
    return unlisted


def _bounded(uses: Mapping[_Use, int], unlisted: Collection[str]) -> Counter[_Use]:
    result, plain = Counter[_Use](), Counter[_Use]()
    for use, count in uses.items():
        if not use.workloads:
            plain[use] += count
            continue
        hidden = Counter[str]()
        for needs in (needs for key, needs in use.workloads if key in unlisted):
            hidden.update(dict(needs))
        listed = tuple(each for each in use.workloads if each[0] not in unlisted)
        (result if listed else plain)[_Use(*use[:2], listed, _needs(hidden))] += count
    if len(plain) <= MAX_GROUPS_WITHOUT_WORKLOADS:
        return result + plain
    alike = defaultdict(list)
    for use in plain:
        alike[use.node_class, _accelerators(use.others), _accelerators(use.unlisted)].append(use)
    for (index, *_), members in alike.items():
        least = _least([use.others for use in members]), _least([use.unlisted for use in members])
        result[_Use(index, least[0], (), least[1])] += sum(plain[use] for use in members)
    return result


def _accelerators(needs: PodRequests) -> PodRequests:
    return tuple(need for need in needs if is_accelerator(need[0]))


def _least(uses: Sequence[PodRequests]) -> PodRequests:
    amounts = list(map(dict, uses))
    least = {resource: min(each.get(resource, 0) for each in amounts) for resource in amounts[0]}
    return _needs(+Counter(least))


def _needs(amounts: Resources) -> PodRequests:
    return tuple(sorted(amounts.items()))


def _build(node: NodeInfo) -> object:
    return node.taints, _needs(node.allocatable), _needs(node.when_healthy), node.unavailable


def _numbered(keys: Mapping[_K, object]) -> dict[_K, int]:
    numbers: dict[object, int] = {}
    return {name: numbers.setdefault(key, len(numbers)) for name, key in keys.items()}


def _class_of(node: NodeInfo, labels: Iterable[str]) -> Json:
    listed: Json = {"allocatable": dict(node.allocatable)}
    put(listed, "labels", {key: node.labels[key] for key in labels if key in node.labels})
    put(listed, "taints", [taint._asdict() for taint in node.taints])
    put(listed, "capacity", dict(sorted(node.when_healthy.items() - node.allocatable.items())))
    put(listed, "unavailable", node.unavailable)
    return listed


def _group_of(use: _Use, count: int) -> Json:
    group: Json = {"nodeClass": use.node_class, "count": count}
    put(group, "others", dict(use.others))
    put(group, "workloads", {key: dict(needs) for key, needs in use.workloads})
    put(group, "unlisted", dict(use.unlisted))
    return group
