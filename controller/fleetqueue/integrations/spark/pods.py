"""The driver and executor pods that Spark and its operator make of a SparkApplication.

A field of the application wins over the same setting in `sparkConf`.
"""

import re

from fleetqueue.api.objects import Json, clone, dig, put
from fleetqueue.integrations import templates

_LEAST_OVERHEAD = 384
_MEMORY = re.compile(r"(\d+)(?:([kmgtp])b?|(b))?")


def bare_template(role: str) -> Json:
    return {"spec": {"containers": [{"name": f"spark-kubernetes-{role}"}]}}


def executors(spec: Json) -> int:
    stated = dig(spec, "executor", "instances")
    return int(conf(spec).get("spark.executor.instances") or 1) if stated is None else stated


def conf(spec: Json) -> dict[str, str]:
    return spec.get("sparkConf") or {}


def template(spec: Json, role: str) -> Json:
    own = spec[role]
    result = clone(own.get("template") or bare_template(role))
    pod = result["spec"]
    templates.add(result.setdefault("metadata", {}), pod, [inherited(spec, role), own])
    for field in own.keys() & {"affinity", "priorityClassName"}:
        pod[field] = own[field]
    name = f"spark-kubernetes-{role}"
    main = next((c for c in pod["containers"] if c["name"] == name), pod["containers"][0])
    put(main, "image", own.get("image") or spec.get("image") or main.get("image"))
    resources = main.setdefault("resources", {})
    cpu = own.get("coreRequest") or conf(spec).get(f"spark.kubernetes.{role}.request.cores")
    cpu = cpu or own.get("cores") or conf(spec).get(f"spark.{role}.cores") or 1
    asked = {"cpu": str(cpu), "memory": f"{_memory(spec, role)}Mi"}
    resources["requests"] = resources.get("requests", {}) | asked
    put(resources, "limits", resources.get("limits", {}) | _devices(spec, role))
    pod["containers"] += own.get("sidecars") or []
    put(pod, "initContainers", [*pod.get("initContainers", ()), *own.get("initContainers", ())])
    return result


def inherited(spec: Json, role: str) -> Json:
    """Returns the node selector that the application gives that role's pods."""
    selector = {
        key.removeprefix(prefix): value
        for prefix in ("spark.kubernetes.node.selector.", f"spark.kubernetes.{role}.node.selector.")
        for key, value in conf(spec).items()
        if key.startswith(prefix)
    }
    return {"nodeSelector": selector | (spec.get("nodeSelector") or {})}


def _memory(spec: Json, role: str) -> int:
    """In mebibytes: the heap, and all that Spark adds to it."""
    own, settings = spec[role], conf(spec)
    heap = _mebibytes(own.get("memory") or settings.get(f"spark.{role}.memory") or "1g")
    factor = settings.get(f"spark.{role}.memoryOverheadFactor") or spec.get("memoryOverheadFactor")
    factor = factor or settings.get("spark.kubernetes.memoryOverheadFactor")
    usual = 0.4 if spec.get("type") in ("Python", "R") else 0.1
    least = _mebibytes(settings.get(f"spark.{role}.minMemoryOverhead") or str(_LEAST_OVERHEAD))
    stated = own.get("memoryOverhead") or settings.get(f"spark.{role}.memoryOverhead")
    total = heap + (
        _mebibytes(stated) if stated else max(int(heap * float(factor or usual)), least)
    )
    if role == "executor" and spec.get("type") == "Python":
        total += _mebibytes(settings.get("spark.executor.pyspark.memory") or "0")
    if role == "executor" and settings.get("spark.memory.offHeap.enabled", "").lower() == "true":
        total += _mebibytes(settings.get("spark.memory.offHeap.size") or "0", unit="b")
    return total


def _mebibytes(text: str, unit: str = "m") -> int:
    if (found := _MEMORY.fullmatch(text.strip().lower())) is None:
        raise ValueError(f"{text!r} is not an amount of memory for Spark; write it like 512m or 4g")
    return (int(found[1]) << 10 * "bkmgtp".index(found[2] or found[3] or unit)) >> 20


def _devices(spec: Json, role: str) -> dict[str, str]:
    settings, prefix, devices = conf(spec), f"spark.{role}.resource.", {}
    for key, amount in settings.items():
        if key.startswith(prefix) and key.endswith(".amount"):
            name = key.removeprefix(prefix).removesuffix(".amount")
            if vendor := settings.get(f"{prefix}{name}.vendor"):
                devices[f"{vendor}/{name}"] = amount
    gpu = spec[role].get("gpu") or {}
    return devices | ({gpu["name"]: str(gpu["quantity"])} if gpu.get("quantity") else {})
