"""The names in the fleet view, which its server and its clients share."""

from enum import StrEnum

from fleetqueue.api.objects import Resource

RUN = Resource("view.fleetqueue.io/v1alpha1", "Run", "runs")
WORKER = Resource(RUN.api_version, "Worker", "workers")
GPU_USAGE = Resource(RUN.api_version, "GPUUsage", "gpuusages")
QUEUE_USAGE = Resource(RUN.api_version, "QueueUsage", "queueusages")
RUN_QUOTA = "RunQuota"
"""The kind of `runs/NAME/quota`."""
START_ESTIMATE = Resource(RUN.api_version, "StartEstimate", "startestimates")
HISTORY = Resource(RUN.api_version, "Attempt", "attempts")
GPU_HOURS = Resource(RUN.api_version, "GPUHours", "gpuhours")
THIS_CLUSTER = "this-cluster"
"""The name of the GPUUsage of the cluster that serves the view."""
EXEC, PORT_FORWARD = CONNECTIONS = ("exec", "portforward")
"""The subresources of a Run that lead into a pod. The API server puts no time limit on these."""

# On a log: whose it is, and how many pods there were to choose from.
POD_HEADER = "X-Fleetqueue-Pod"
POD_COUNT_HEADER = "X-Fleetqueue-Pod-Count"
CLUSTER_HEADER = "X-Fleetqueue-Cluster"
# On the log of a pod that has gone, and if its beginning has not been kept.
KEPT_HEADER = "X-Fleetqueue-Kept"
TRUNCATED_HEADER = "X-Fleetqueue-Truncated"
# The reason of a refused log that may exist in a moment.
NO_LOG_YET = "NoLogYet"
# The reasons for which there is no history.
NO_DATABASE, DATABASE_UNAVAILABLE = "NoDatabase", "DatabaseUnavailable"


class RunState(StrEnum):
    PENDING = "Pending"
    HELD = "Held"
    PLACING = "Placing"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINAL_STATES = (RunState.SUCCEEDED, RunState.FAILED)


class Fit(StrEnum):
    """When a queue's quota could hold a request."""

    NOW = "Now"
    LATER = "Later"
    NEVER = "Never"


class Certainty(StrEnum):
    """How far an estimated start can be relied on."""

    RESERVED = "Reserved"
    LIKELY = "Likely"
    UNKNOWN = "Unknown"
