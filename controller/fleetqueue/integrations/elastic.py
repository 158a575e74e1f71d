"""What is asked of an elastic job. Its pods are gated, and let through as far as it has quota."""

from collections.abc import Mapping
from dataclasses import replace

from fleetqueue.api import names
from fleetqueue.api.objects import annotations_of, dig, put, with_metadata
from fleetqueue.integrations.interface import Elastic
from fleetqueue.integrations.job import Job
from fleetqueue.workload.model import AnyWorkload

GATE = {"name": names.ELASTIC_GATE}

_PLACE = f"metadata.annotations[{names.ELASTIC_ANNOTATION}]"


def is_asked_for(job: Job) -> bool:
    return annotations_of(job.obj).get(names.ELASTIC_ANNOTATION) == "true"


def with_gates(job: Job, *, gated: bool = True) -> Job:
    if not isinstance(job.kind, Elastic):
        return job
    result = job.copy()
    for template in job.kind.templates(result.obj).values():
        gates = template["spec"].get("schedulingGates") or []
        if gated != (GATE in gates):
            wanted = [*gates, GATE] if gated else [gate for gate in gates if gate != GATE]
            put(template["spec"], "schedulingGates", wanted)
    return result


def runs_on_slices(job: Job) -> bool:
    """True if it was started as an elastic job. An earlier release starts it as any other."""
    marks = (annotations_of(pod_set.template) for pod_set in job.pod_sets)
    return any(names.SLICE_NAME_ANNOTATION in each for each in marks)


def scales_itself(job: Job) -> bool:
    return isinstance(job.kind, Elastic) and job.kind.scales_itself(job.obj)


def sized_like(job: Job, source: Job, most: Mapping[str, int] | None = None) -> Job:
    """Returns the job with the sizes of `source`, with at `most` those pods in each pod set."""
    result = job.copy()
    if isinstance(job.kind, Elastic):
        job.kind.copy_sizes(result.obj, source.obj, most or {})
    return result


def counts(job: Job) -> dict[str, int]:
    """How many pods each pod set is to have now."""
    own = {pod_set.name: pod_set.size for pod_set in job.pod_sets}
    scaled = job.scaled.pod_sets if job.scaled and not job.suspended else ()
    return own | {each.name: each.size for each in scaled if each.name in own}


def pods_needed(job: Job) -> dict[str, int]:
    spare = job.reclaimable_pods
    return {name: max(pods - spare.get(name, 0), 0) for name, pods in counts(job).items()}


def on_slice(job: Job, workload: AnyWorkload) -> Job:
    """Returns the job as it is judged. Pods that wait for quota do not make it unready."""
    held = sum(workload.pods_left.values())
    first = workload.started_with
    return replace(job, held=held, essential=held if first is None else min(held, first))


def fault(job: Job) -> str | None:
    if not is_asked_for(job):
        return None
    if not isinstance(job.kind, Elastic):
        return f"{_PLACE}: a {job.obj['kind']} cannot change size while it runs; remove this"
    for pod_set in job.workload_pod_sets():
        if "minCount" in pod_set:
            return f"{_PLACE}: an elastic job cannot be admitted in part; remove one of the two"
        if keeps_pods_together(pod_set):
            return (
                f'{_PLACE}: pod set "{pod_set["name"]}" asks for a topology domain, which added '
                f"pods could not keep to; use {names.UNCONSTRAINED_ANNOTATION}, or remove this"
            )
    return None


def keeps_pods_together(pod_set: object) -> bool:
    asked = dig(pod_set, "topologyRequest") or {}
    levels = "required", "preferred", "podSetSliceRequiredTopology"
    return any(map(asked.get, (*levels, "podsetSliceRequiredTopologyConstraints")))


def update_fault(old: Job, new: Job, workload: AnyWorkload | None) -> str | None:
    if is_asked_for(old) != is_asked_for(new) and old.queue_name:
        return f"{_PLACE}: cannot be changed; submit the job again"
    if is_asked_for(new) and workload and not workload.is_slice:  # as from an earlier release
        plain = Job(new.kind, with_metadata(new.obj, annotations={}))
        return plain.fault() and f"{_PLACE}: it was not queued as an elastic job; submit it again"
    if not (workload and workload.is_slice and isinstance(old.kind, Elastic)):
        return None
    is_elsewhere = old.kind.scaled_through or (old.delegated and scales_itself(old))
    if is_elsewhere and not (old.suspended or new.suspended) and counts(old) != counts(new):
        scaled = old.kind.scaled_through or old.kind.resource
        where = f' on worker "{workload.winner}"' if workload.winner else ""
        return (
            f"spec: while it runs, its size is that of its {scaled.kind}{where}, which would not "
            "see this; edit that, or `fleetqueue hold` the job first"
        )
    return None
