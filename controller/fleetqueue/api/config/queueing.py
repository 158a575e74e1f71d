"""The keys that change how Workloads are counted, ordered, evicted and kept."""

from fleetqueue.api.config.section import Section, Unsupported


class Queueing(Section):
    admission_fair_sharing: Unsupported = None
    fair_sharing: Unsupported = None
    object_retention_policies: Unsupported = None
    resources: Unsupported = None
    wait_for_pods_ready: Unsupported = None
