"""What the API server fills in on a Job, and which changes of one it refuses."""

from fleetqueue.api import conditions

_DEFAULTS = {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False}
_SCHEDULING = ("nodeSelector", "affinity", "tolerations", "schedulingGates")
_INTERIM = {"Complete": "SuccessCriteriaMet", "Failed": "FailureTarget"}


def set_defaults(job):
    spec = job["spec"]
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
    job["spec"] = _DEFAULTS | spec


def generate_selector(job):
    """Returns a fault if the job brings the selector of another."""
    spec, metadata = job["spec"], job["metadata"]
    if spec.get("manualSelector"):
        return None
    own = {"controller-uid": metadata["uid"], "job-name": metadata["name"]}
    own |= {f"batch.kubernetes.io/{label}": value for label, value in own.items()}
    template = spec["template"].setdefault("metadata", {})
    template["labels"] = own | template.get("labels", {})
    selector = {"matchLabels": {"batch.kubernetes.io/controller-uid": metadata["uid"]}}
    is_own = own.items() <= template["labels"].items()
    if spec.setdefault("selector", selector) != selector or not is_own:
        return "spec.selector: `selector` not auto-generated"
    return None


def spec_fault(old, new):
    before, after = old["spec"], new["spec"]
    for name in ("managedBy", "selector", "completionMode"):
        if before.get(name) != after.get(name):
            return f"spec.{name}: field is immutable"
    if before.get("completions") != after.get("completions") and not _is_elastic(after):
        return "spec.completions: field is immutable"
    templates = before["template"], after["template"]
    if before["suspend"] and "startTime" not in old["status"]:
        templates = tuple(map(_without_scheduling, templates))
    return None if templates[0] == templates[1] else "spec.template: field is immutable"


def status_fault(old, new):
    before, after = old["status"], new["status"]
    start, end = after.get("startTime"), after.get("completionTime")
    was, now = _true_conditions(old), _true_conditions(new)
    finished = bool(now & _INTERIM.keys())
    uncounted = any(after.get("uncountedTerminatedPods", {}).values())
    faults = {
        "the failed counter cannot fall": after.get("failed", 0) < before.get("failed", 0),
        "the succeeded counter cannot fall": (
            after.get("succeeded", 0) < before.get("succeeded", 0) and not _is_elastic(new["spec"])
        ),
        "an unsuspended job's startTime cannot change": (
            before.get("startTime", start) != start and not new["spec"]["suspend"]
        ),
        "completionTime cannot change": before.get("completionTime", end) != end,
        "completionTime goes with Complete": bool(end) != ("Complete" in now),
        "completionTime is before startTime": bool(start and end and end < start),
        "a terminal condition cannot be withdrawn": bool(was - now - {"Suspended"}),
        "a final condition needs its interim one": any(
            final in now and interim not in now for final, interim in _INTERIM.items()
        ),
        "a job cannot both succeed and fail": {*_INTERIM.values()} <= now,
        "a finished job needs a startTime": finished and not start,
        "a finished job has no pods left": finished
        and bool(after.get("active") or after.get("terminating") or uncounted),
        "more pods are ready than active": after.get("ready", 0) > after.get("active", 0),
    }
    return next((f"status: {fault}" for fault, holds in faults.items() if holds), None)


def _true_conditions(job):
    kinds = ("Suspended", *_INTERIM, *_INTERIM.values())
    return {kind for kind in kinds if conditions.is_true(job, kind)}


def _is_elastic(spec):
    return spec["completionMode"] == "Indexed" and spec.get("completions") == spec["parallelism"]


def _without_scheduling(template):
    return {name: value for name, value in template["spec"].items() if name not in _SCHEDULING}
