"""The plugins that the scheduler runs. To add one, write a file in `plugins/` and list it here."""

from pkgutil import resolve_name

from fleetqueue.scheduler.framework import Plugin

# The first refusal is the one that users see. A later score only breaks the ties of earlier ones.
_IN_ORDER = (
    "priority_sort.PrioritySort",
    "local_queue.LocalQueue",
    "admission_gate.AdmissionGate",
    "requested_flavor.RequestedFlavor",
    "predecessors.Predecessors",
    "limit_range.LimitRange",
    "managed_by.ManagedBy",
    "nominated_worker.NominatedWorker",
    "same_worker.SameWorker",
    "slow_worker.SlowWorker",
    "most_pods.MostPods",
    "no_scale_up.NoScaleUp",
    "cluster_affinity.ClusterAffinity",
    "flavor_order.FlavorOrder",
    "cordon.Cordon",
    "unreachable.Unreachable",
    "job_kind.JobKind",
    "fencing.Fencing",
    "failed_start.FailedStart",
    "job_anti_affinity.JobAntiAffinity",
    "tight_topology.TightTopology",
    "no_borrowing.NoBorrowing",
    "array_spread.ArraySpread",
    "block_admission.BlockAdmission",
    "admission_fair_sharing.AdmissionFairSharing",
)
# It leaves hardly a tie, so no score after it would have any effect.
_LAST = "bin_packing.BinPacking"

PLUGINS: tuple[type[Plugin], ...] = tuple(
    resolve_name(f"fleetqueue.scheduler.plugins.{name}") for name in (*_IN_ORDER, _LAST)
)
ANNOTATIONS = tuple(dict.fromkeys(key for plugin in PLUGINS for key in plugin.annotations))
"""The annotations that plugins read. A job's are copied to its Workload."""
