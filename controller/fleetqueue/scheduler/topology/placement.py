"""Divides one pod set, and perhaps its leader, among the domains of a topology.

The nodes are the leaves of a tree. How many pods each domain holds is summed upwards, and rounded
down to whole slices at each level that has them. The domains are then chosen from the top down.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

Path = tuple[str, ...]
"""A domain's label value at each level, from the widest down to its own."""

NO_LEADER = -1


@dataclass(slots=True, eq=False)
class Domain:
    path: Path
    pods: int
    """How many fit."""
    with_leader: int = NO_LEADER
    """How many fit beside the leader, if that does."""
    empty: int = 0
    """How many of its nodes are wholly free."""
    children: Sequence["Domain"] = ()
    left_over: int = 0
    """The pods that fit, but make no whole slice."""


@dataclass(frozen=True)
class Request:
    """Levels are given by their depth, which is 0 for the widest."""

    pods: int
    lowest: int
    """The topology's last level. Unless that is the hostname, the nodes are one deeper."""
    level: int | None = None
    """None if it is unconstrained."""
    required: bool = False
    slices: Mapping[int, int] = field(default_factory=dict)
    """The size of the slices at each level that has them."""
    has_leader: bool = False

    @property
    def slice_size(self) -> int:
        return max(self.slices.values(), default=1)


class Placement(NamedTuple):
    pods: Sequence[tuple[Path, int]]
    """The nodes, in the order of their paths."""
    leader: Path | None = None

    def domains_at(self, depth: int) -> int:
        paths = [path for path, _ in self.pods] + ([self.leader] if self.leader else [])
        return len({path[: depth + 1] for path in paths})


class Shortfall(NamedTuple):
    most: int
    """How many of the pods would fit."""


class _Share(NamedTuple):
    domain: Domain
    pods: int
    has_leader: bool = False


def place(nodes: Sequence[Domain], request: Request) -> Placement | Shortfall:
    """`nodes` are in the order of their paths. Empty ones stay so if that costs no tightness."""
    found = _place(nodes, request)
    if isinstance(found, Shortfall):
        return found
    in_use = [node for node in nodes if not node.empty]
    taken = {*(path for path, _ in found.pods), *filter(None, [found.leader])}
    if taken <= {node.path for node in in_use}:
        return found
    packed = _place(in_use, request)
    if isinstance(packed, Shortfall):
        return found
    depths = range(request.lowest + 1) if request.level is not None else ()
    return packed if all(packed.domains_at(d) <= found.domains_at(d) for d in depths) else found


def _most(levels: Sequence[Sequence[Domain]], request: Request) -> int:
    if not levels:
        return NO_LEADER if request.has_leader else 0
    domains = levels[request.level or 0] if request.required else [_parent((), levels[0])]
    return max(d.with_leader if request.has_leader else d.pods for d in domains)


def _place(nodes: Sequence[Domain], request: Request) -> Placement | Shortfall:
    levels = _tree(nodes, request.slices)
    # A last slice that is short of pods is given the space of a whole one.
    pods = request.pods + -request.pods % request.slice_size
    if (fitting := _most(levels, request)) < pods or not levels:
        return Shortfall(max(fitting, 0))
    has_leader, fills_gaps = request.has_leader, request.level is None
    if request.level is None:
        depths = [0 if request.slices else request.lowest]
    else:
        depths = list(range(request.level, -1, -1))
    for depth in depths:
        if single := _tightest(levels[depth], pods, has_leader):
            shares = [_Share(single, pods, has_leader)]
            break
    else:
        shares = _divide(levels[depth], pods, has_leader, fills_gaps)
    for below in range(depth + 1, len(levels)):
        if below <= min(request.slices, default=request.lowest):
            # No slice is cut yet, so it does not matter how the level above was divided.
            children = [child for share in shares for child in share.domain.children]
            shares = _divide(children, pods, has_leader, fills_gaps)
        else:
            # Within its slices' domain a job is as tight as it asked, so it fills the gaps there.
            packs = fills_gaps or bool(request.slices)
            parts = (_divide(s.domain.children, s.pods, s.has_leader, packs) for s in shares)
            shares = list(itertools.chain.from_iterable(parts))
    return _placement(shares, request.pods)


def _tree(nodes: Sequence[Domain], slices: Mapping[int, int]) -> list[Sequence[Domain]]:
    """The domains of each level, without those that can take nothing."""
    domains = [node for node in nodes if node.pods or node.with_leader != NO_LEADER]
    levels: list[Sequence[Domain]] = []
    for depth in reversed(range(len(domains[0].path) if domains else 0)):
        if levels:
            families = itertools.groupby(domains, lambda child: child.path[:-1])
            domains = [_parent(path, list(children)) for path, children in families]
        if (size := slices.get(depth, 1)) > 1:
            domains = [_in_whole_slices(domain, size) for domain in domains]
        levels.insert(0, domains)
    return levels


def _parent(path: Path, children: Sequence[Domain]) -> Domain:
    pods = sum(child.pods for child in children)
    hosts = [pods - c.pods + c.with_leader for c in children if c.with_leader != NO_LEADER]
    empty = sum(child.empty for child in children)
    left_over = sum(child.left_over for child in children)
    return Domain(path, pods, max(hosts, default=NO_LEADER), empty, children, left_over)


def _in_whole_slices(domain: Domain, size: int) -> Domain:
    rest, led = domain.pods % size, domain.with_leader
    led = led if led == NO_LEADER else led - led % size
    left_over = domain.left_over + rest
    return Domain(domain.path, domain.pods - rest, led, domain.empty, domain.children, left_over)


def _tightest(domains: Sequence[Domain], pods: int, has_leader: bool) -> Domain | None:
    size = attrgetter("with_leader" if has_leader else "pods")
    enough = (domain for domain in domains if size(domain) >= pods)
    return min(enough, key=lambda d: (size(d), d.left_over, d.empty, d.path), default=None)


def _divide(
    domains: Sequence[Domain], pods: int, has_leader: bool, fills_gaps: bool
) -> list[_Share]:
    """Among as few domains as can be or, if it `fills_gaps`, among the fullest first."""
    shares = []
    if has_leader:
        host = _tightest(domains, pods, True) or _host_for_leader(domains, pods)
        shares.append(_Share(host, min(host.with_leader, pods), True))
        domains, pods = [d for d in domains if d is not host], pods - shares[0].pods
    sign = 1 if fills_gaps else -1
    ordered = sorted(domains, key=lambda d: (sign * d.pods, d.left_over, d.empty, d.path))
    for index, domain in enumerate(ordered if pods else ()):
        if domain.pods >= pods:
            return [*shares, _Share(_tightest(ordered[index:], pods, False) or domain, pods)]
        if domain.pods:
            shares.append(_Share(domain, domain.pods))
            pods -= domain.pods
    return shares


def _host_for_leader(domains: Sequence[Domain], pods: int) -> Domain:
    """The roomiest of those in which the leader leaves enough for the rest."""
    spare = sum(domain.pods for domain in domains) - pods
    hosts = (d for d in domains if d.with_leader != NO_LEADER and d.pods - d.with_leader <= spare)
    return min(hosts, key=lambda d: (-d.with_leader, d.empty, d.path))


def _placement(shares: Sequence[_Share], pods: int) -> Placement:
    placed = []
    for share in sorted(shares, key=lambda share: share.domain.path):
        if taken := min(share.pods, pods):
            placed.append((share.domain.path, taken))
            pods -= taken
    return Placement(placed, next((s.domain.path for s in shares if s.has_leader), None))
