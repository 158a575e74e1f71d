"""Reads stored objects as a user would. The checks share no judgement with the product."""

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import annotations_of, dig, labels_of
from tests.simulation.manifests import GPU


def uid_of(obj):
    return obj["metadata"]["uid"]


def is_ours(obj):
    """Whether the manager has put it on a worker."""
    return names.ORIGIN_LABEL in labels_of(obj)


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_decided(job):
    return any(conditions.is_true(job, kind) for kind in ("SuccessCriteriaMet", "FailureTarget"))


def is_done(job):
    return any(conditions.is_true(job, kind) for kind in ("Complete", "Failed"))


def shows_pods(job):
    return bool(job["status"].get("active") or job["status"].get("terminating"))


def is_finished(workload):
    return conditions.is_true(workload, "Finished")


def holds_quota(workload):
    return conditions.is_true(workload, "QuotaReserved") and not is_finished(workload)


def reservation_of(workload):
    """As a copy names it: by the UID, and the number of evictions before it."""
    counted = dig(workload, "status", "schedulingStats", "evictions") or ()
    evictions = sum(entry["count"] for entry in counted)
    return f"{uid_of(workload)}/{evictions - conditions.is_true(workload, 'Evicted')}"


def winner_of(workload):
    return dig(workload, "status", "clusterName")


def workers_of(workload):
    """Its winner, or else its nominees."""
    nominees = dig(workload, "status", "nominatedClusterNames") or []
    return [winner_of(workload)] if winner_of(workload) else nominees


def gpus_of(workload, *, whole=False):
    """Unless `whole`, without the pods that have done their work."""
    [pod_set] = workload["spec"]["podSets"]
    [container] = pod_set["template"]["spec"]["containers"]
    done = sum(each["count"] for each in dig(workload, "status", "reclaimablePods") or ())
    return int(container["resources"].get("limits", {}).get(GPU, 0)) * (
        pod_set["count"] - (0 if whole else done)
    )


def reason_to_wait(workload):
    if holds_quota(workload):
        checks = workload["status"].get("admissionChecks", ())
        return "".join(check["message"] for check in checks)
    return dig(conditions.find(workload, "QuotaReserved"), "message") or ""


def drain_state(member):
    return annotations_of(member).get(names.DRAIN_STATE_ANNOTATION, "Idle")
