"""The fleet view's kinds, for its OpenAPI document. The view builds its answers without them."""

from fleetqueue.api.models.common import Model
from fleetqueue.api.models.view import gpus, history, quota, runs, workers

KINDS: dict[str, type[Model]] = {
    model.__name__: model
    for model in (
        runs.Run,
        runs.StartEstimate,
        workers.Worker,
        gpus.GPUUsage,
        quota.QueueUsage,
        quota.RunQuota,
        history.Attempt,
        history.GPUHours,
    )
}
