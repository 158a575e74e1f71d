"""Labels, annotations and other names that are part of the wire protocol."""

import hashlib

from fleetqueue.api.objects import Resource

KUEUE_GROUP = "kueue.x-k8s.io"

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PRIORITY_CLASS_LABEL = "kueue.x-k8s.io/priority-class"
MAX_EXECUTION_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
PREBUILT_WORKLOAD = "kueue.x-k8s.io/prebuilt-workload-name"
JOB_UID_LABEL = "kueue.x-k8s.io/job-uid"
ORIGIN_LABEL = "kueue.x-k8s.io/multikueue-origin"

GATED_BY_ANNOTATION = "kueue.x-k8s.io/admission-gated-by"
MIN_PARALLELISM_ANNOTATION = "kueue.x-k8s.io/job-min-parallelism"
EQUAL_COMPLETIONS_ANNOTATION = "kueue.x-k8s.io/job-completions-equal-parallelism"

POD_SET_LABEL = "kueue.x-k8s.io/podset"
LOCAL_QUEUE_LABEL = "kueue.x-k8s.io/local-queue-name"
CLUSTER_QUEUE_LABEL = "kueue.x-k8s.io/cluster-queue-name"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"

# Topology-aware scheduling: on pod templates, and from there on pods.
TOPOLOGY_PREFIX = "kueue.x-k8s.io/podset-"
UNCONSTRAINED_ANNOTATION = "kueue.x-k8s.io/podset-unconstrained-topology"
TOPOLOGY_GATE = "kueue.x-k8s.io/topology"
POD_INDEX_OFFSET_ANNOTATION = "kueue.x-k8s.io/pod-index-offset"
POD_INDEX_LABEL = "kueue.x-k8s.io/pod-group-pod-index"
POD_INDEX_LABEL_ANNOTATION = "kueue.x-k8s.io/pod-group-pod-index-label"
HOSTNAME_LABEL = "kubernetes.io/hostname"

# Elastic jobs: on the job and its Workloads; on those and its pods; on a later Workload.
ELASTIC_ANNOTATION = ELASTIC_GATE = "kueue.x-k8s.io/elastic-job"
SLICE_NAME_ANNOTATION = "kueue.x-k8s.io/workload-slice-name"
REPLACEMENT_ANNOTATION = "kueue.x-k8s.io/workload-slice-replacement-for"
# On a later slice: the first one's UID, and with how many pods and when its attempt began.
FIRST_SLICE_UID_ANNOTATION = "fleetqueue.io/first-slice-uid"
STARTED_WITH_ANNOTATION = "fleetqueue.io/started-with"
STARTED_AT_ANNOTATION = "fleetqueue.io/started-at"
# Never stored. It tells the scheduler that the pods join a running job, and on which worker.
GROWS_ON_ANNOTATION = "fleetqueue.io/grows-on"

# On plain Pods. The group's name is a label or an annotation.
MANAGED_LABEL = POD_FINALIZER = "kueue.x-k8s.io/managed"
WORKER_GATE = "fleetqueue.io/runs-on-worker"  # for controllers that ignore managedBy
POD_GATE = "kueue.x-k8s.io/admission"
POD_GROUP = "kueue.x-k8s.io/pod-group-name"
POD_GROUP_SIZE_ANNOTATION = "kueue.x-k8s.io/pod-group-total-count"
FAST_ADMISSION_ANNOTATION = "kueue.x-k8s.io/pod-group-fast-admission"
SERVING_GROUP_ANNOTATION = "kueue.x-k8s.io/pod-group-serving"
RETRIABLE_ANNOTATION = "kueue.x-k8s.io/retriable-in-group"
ROLE_ANNOTATION = "kueue.x-k8s.io/role-hash"
GROUP_WORKLOAD_ANNOTATION = "kueue.x-k8s.io/is-group-workload"
# On the pod templates of a Deployment, StatefulSet or LeaderWorkerSet: that kind's framework.
PARENT_ANNOTATION = "kueue.x-k8s.io/pod-suspending-parent"
# On the templates of a StatefulSet or LeaderWorkerSet whose pods' size or placement has changed.
SHAPE_ANNOTATION = "fleetqueue.io/shape"
# On one that has adopted the pods of a namesake, and on its Workloads: the UID in their names.
FIRST_UID_ANNOTATION = "fleetqueue.io/first-uid"
# On a StatefulSet or LeaderWorkerSet that a Kueue manager has sent: its UID there.
ORIGIN_UID_ANNOTATION = "kueue.x-k8s.io/multikueue-origin-uid"

DEFAULT_QUEUE = "default"
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
IN_USE_FINALIZER = "kueue.x-k8s.io/resource-in-use"
MULTIKUEUE_CONTROLLER = "kueue.x-k8s.io/multikueue"
PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
PROVISIONING_PARAMETER_PREFIX = "provreq.kueue.x-k8s.io/"
BEST_FIT = "fleetqueue.io/best-fit"
ALL_AT_ONCE = "kueue.x-k8s.io/multikueue-dispatcher-all-at-once"
INCREMENTAL = "kueue.x-k8s.io/multikueue-dispatcher-incremental"

# Stock Kueue can clear only the Workload status fields that this field manager owns.
ADMISSION_FIELD_MANAGER = "kueue-admission"

# On a job, and from there on its Workload: label selectors that steer its placement.
CLUSTERS_ANNOTATION = "fleetqueue.io/clusters"
PREFER_CLUSTERS_ANNOTATION = "fleetqueue.io/prefer-clusters"
AVOID_ANNOTATION = "fleetqueue.io/avoid"
SELECTOR_ANNOTATIONS = (CLUSTERS_ANNOTATION, PREFER_CLUSTERS_ANNOTATION, AVOID_ANNOTATION)
# On a MultiKueueCluster: a label that every one is taken to have, and points added to its score.
NAME_LABEL = "fleetqueue.io/name"
WEIGHT_ANNOTATION = "fleetqueue.io/weight"
# The manager's record of a worker's flavors. On a copy: the flavors that it must get.
FLAVORS_ANNOTATION = "fleetqueue.io/flavors"

# On a job, and from there on its Workload: the flavor that its GPUs must get.
FLAVOR_ANNOTATION = "fleetqueue.io/flavor"
# Likewise: the jobs that must succeed first. On the Workload: those of them that have.
AFTER_ANNOTATION = "fleetqueue.io/after"
SUCCEEDED_ANNOTATION = "fleetqueue.io/succeeded"
# On what `fleetqueue submit` makes: a job's array, its first name, and its pods' script.
ARRAY_LABEL = "fleetqueue.io/array"
RERUN_ANNOTATION = "fleetqueue.io/rerun-of"
SCRIPT_ANNOTATION = "fleetqueue.io/script"
# On a Job: "true" gives it the headless Service that its pods name as their subdomain.
OWN_SERVICE_ANNOTATION = "fleetqueue.io/own-service"

# On a job or a ClusterQueue, and from there on the Workload: Requeue, Fence or Wait.
ON_WORKER_LOST_ANNOTATION = "fleetqueue.io/on-worker-lost"
# On a MultiKueueCluster: "true" is the administrator's word that the worker is dead.
OUT_OF_SERVICE_ANNOTATION = "fleetqueue.io/out-of-service"
# On a MultiKueueCluster: the answer to a paused sweep.
CONFIRM_SWEEP_ANNOTATION = "fleetqueue.io/confirm-sweep"

# On a ResourceFlavor: Fixed or Autoscaled. On the derived ClusterQueue: that of its new flavors.
NODES_ANNOTATION = "fleetqueue.io/nodes"
# On what is derived from a worker's nodes: a digest, by which an edit by hand is noticed.
DERIVED_ANNOTATION = "fleetqueue.io/derived"
# On a StrictFIFO ClusterQueue: later jobs may start if they do not delay the first.
BACKFILL_ANNOTATION = "fleetqueue.io/backfill"
# On a ClusterQueue, and on the copies that its jobs have on workers: a duration.
MIN_RUN_TIME_ANNOTATION = "fleetqueue.io/min-run-time"
DERIVED_QUEUE = "all-nodes"

# On a Node or a MultiKueueCluster: what is asked for, and the answer.
DRAIN_ANNOTATION = "fleetqueue.io/drain"
DRAIN_STATE_ANNOTATION = "fleetqueue.io/drain-state"

# On a TrainJob: the spec of its runtime as JSON, as it was when the job was queued.
RUNTIME_ANNOTATION = "fleetqueue.io/runtime"

# On a Workload: its job is managed by MultiKueue, and so cannot run on this cluster.
DELEGATED_ANNOTATION = "fleetqueue.io/delegated"
# On a Workload: its job's creation time and resource version, which order jobs within a second.
SUBMITTED_ANNOTATION = "fleetqueue.io/submitted"
# On a job, and from there on its Workload: the user who queued it. The webhooks keep it true.
SUBMITTER_ANNOTATION = "fleetqueue.io/submitter"
# On a Workload: the value that its WorkloadPriorityClass had when its priority was last set.
CLASS_VALUE_ANNOTATION = "fleetqueue.io/priority-class-value"
# On a prebuilt Workload: which of its annotations came from its job or its queue.
INHERITED_ANNOTATION = "fleetqueue.io/inherited"
# On a Workload: its job's labels as JSON, for other jobs' `avoid`, arrays and the history.
JOB_LABELS_ANNOTATION = "fleetqueue.io/job-labels"
# On a Workload: the workers on which its pods could not start, as "worker=Reason", with spaces.
FAILED_ON_ANNOTATION = "fleetqueue.io/failed-on"
# On a Workload, its copies and the remote job: a hash of the pod sets that they stand for.
SPEC_HASH_ANNOTATION = "fleetqueue.io/spec-hash"
# The activeDeadlineSeconds of its job.
DEADLINE_ANNOTATION = "fleetqueue.io/active-deadline-seconds"
# On remote objects: the MultiKueueCluster they were sent to, and for which reservation.
WORKER_ANNOTATION = "fleetqueue.io/worker"
ATTEMPT_ANNOTATION = "fleetqueue.io/attempt"
# On a copy that was made before its reservation was stored: a digest of that.
RESERVATION_ANNOTATION = "fleetqueue.io/reservation"
# On a copy: its job on the manager, as "KIND/NAME".
JOB_ANNOTATION = "fleetqueue.io/job"
# On remote objects: the manager that sent them, by the UID of its namespace kube-system.
MANAGER_ANNOTATION = "fleetqueue.io/manager"
# On a manager's Lease, before its UID: the other managers that it has seen on that worker.
SEEN_BY_PREFIX = "seen-by.fleetqueue.io/"
# On a remote job: the UID of the copy that it was sent for.
COPY_UID_ANNOTATION = "fleetqueue.io/copy-uid"
# On a copy: the Workload on the manager that has adopted it. On a remote Pod: the local one's UID.
STANDS_FOR_ANNOTATION = "fleetqueue.io/stands-for"
# On a remote Pod: when the local one was created.
POD_CREATED_ANNOTATION = "fleetqueue.io/pod-created"
# On an adopted copy of a pod group: the pods that it came with, and which local pod has each.
ADOPTED_PODS_ANNOTATION = "fleetqueue.io/adopted-pods"
# On a copy of a pod group: the latest pods that count for nothing, as they were deleted locally.
DISOWNED_PODS_ANNOTATION = "fleetqueue.io/disowned-pods"
# On a copy of a pod group: the successes that the manager has recorded, as "pod-set=count".
RECLAIMABLE_PODS_ANNOTATION = "fleetqueue.io/reclaimable-pods"
# On a copy: its run is not that of the manager's job as it is now, so its result does not count.
OUTDATED_RUN_ANNOTATION = "fleetqueue.io/outdated-run"
# On a copy, and on its Workload on the manager once it has won: the duration of its fence.
FENCE_ANNOTATION = "fleetqueue.io/fence-seconds"
# On a manager's Lease: the worker's operator watches it.
FENCING_ANNOTATION = "fleetqueue.io/fencing"
# On a MultiKueueCluster: when its outage began, and how much of it a manager has watched.
OUTAGE_ANNOTATION = "fleetqueue.io/outage"
# On a MultiKueueCluster: the Workloads that were deleted or moved, and may still run there.
WITHDRAWN_ANNOTATION = "fleetqueue.io/withdrawn"
# On a manager's Lease: the results of the latest jobs that finished on that worker.
FINISHED_ANNOTATION = "fleetqueue.io/finished"
# On a manager's Lease, before its UID: the time up to which it has dropped results from that.
FORGOTTEN_PREFIX = "forgotten-until.fleetqueue.io/"
# On a MultiKueueCluster: a time that a restore may have undone, until the worker has told of it.
RESTORED_ANNOTATION = "fleetqueue.io/possibly-restored"
# On a job for a worker, and on its Workload: an identity that outlasts a restore with new UIDs.
SUBMISSION_ANNOTATION = "fleetqueue.io/submission"
RESTORED = "restored"
VELERO_RESTORE_LABEL = "velero.io/restore-name"

MAX_LABEL_VALUE = 63


def workload_name(resource: Resource, job_name: str, job_uid: str, *generation: str) -> str:
    """The name Kueue gives a job's Workload. That of an elastic job depends on its generation."""
    identity = "\n".join((resource.kind, resource.group, job_name, job_uid, *generation))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{f'{resource.kind.lower()}-{job_name}'[:247]}-{digest[:5]}"
