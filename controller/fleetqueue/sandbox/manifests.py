"""The objects that make a sandbox's clusters a fleet, from the manifests in examples/."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from fleetqueue.api import resources
from fleetqueue.api.objects import Json, Resource, clone, with_metadata
from fleetqueue.fleet.membership import access
from fleetqueue.sandbox.plan import NAMESPACE

_RESOURCES = [*access.RESOURCES, *vars(resources).values()]


def shipped(directory: str) -> Path:
    """The wheel's copy or, in an editable install, the checkout's."""
    package = Path(__file__).parents[1]
    return (package if (package / directory).is_dir() else package.parents[1]) / directory


def examples() -> Path:
    return shipped("examples")


def load(name: str) -> list[Json]:
    return list(yaml.safe_load_all((examples() / name).read_bytes()))


def resource_of(obj: Json) -> Resource:
    return next(r for r in _RESOURCES if isinstance(r, Resource) and r.describes(obj))


def for_worker() -> list[Json]:
    return load("fleet/worker.yaml") + load("fleet/worker-access.yaml")


def for_manager(kubeconfigs: Mapping[str, bytes]) -> list[Json]:
    """The example's manager, which has one worker, widened to these workers."""
    objects = []
    for obj in load("fleet/manager.yaml"):
        match obj["kind"]:
            case "MultiKueueCluster":
                for worker, kubeconfig in kubeconfigs.items():
                    objects += _connection(obj, worker, kubeconfig)
                continue
            case "MultiKueueConfig":
                obj["spec"]["clusters"] = list(kubeconfigs)
            case "ClusterQueue":
                for quota in obj["spec"]["resourceGroups"][0]["flavors"][0]["resources"]:
                    quota["nominalQuota"] = _times(quota["nominalQuota"], len(kubeconfigs))
        objects.append(obj)
    return objects


def _connection(template: Json, worker: str, kubeconfig: bytes) -> list[Json]:
    cluster = with_metadata(clone(template), name=worker)
    secret = cluster["spec"]["clusterSource"]["kubeConfig"]["location"] = f"{worker}-kubeconfig"
    data = {"kubeconfig": base64.b64encode(kubeconfig).decode()}
    return [resources.SECRET.new(f"{NAMESPACE}/{secret}", data=data), cluster]


def _times(quantity: object, factor: int) -> str:
    return re.sub("^[0-9]+", lambda number: str(int(number[0]) * factor), str(quantity))
