"""The plugins that the scheduler runs. To add one, write a file in `plugins/` and list it here."""

from fleetqueue.scheduler.framework import Plugin
from fleetqueue.scheduler.plugins import (
    bin_packing,
    block_admission,
    cluster_affinity,
    cordon,
    fencing,
    job_anti_affinity,
    job_kind,
    limit_range,
    local_queue,
    managed_by,
    most_pods,
    no_borrowing,
    nominated_worker,
    priority_sort,
    slow_worker,
    starvation,
    unreachable,
)

# The first refusal is the one that users see. A later score only breaks the ties of earlier ones.
PLUGINS: tuple[type[Plugin], ...] = (
    priority_sort.PrioritySort,
    local_queue.LocalQueue,
    limit_range.LimitRange,
    managed_by.ManagedBy,
    nominated_worker.NominatedWorker,
    slow_worker.SlowWorker,
    most_pods.MostPods,
    cluster_affinity.ClusterAffinity,
    cordon.Cordon,
    unreachable.Unreachable,
    job_kind.JobKind,
    fencing.Fencing,
    job_anti_affinity.JobAntiAffinity,
    no_borrowing.NoBorrowing,
    bin_packing.BinPacking,
    starvation.Starvation,
    block_admission.BlockAdmission,
)
