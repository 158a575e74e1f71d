"""Which workers a job may go to, for every dispatcher. Best-fit also asks for their quota."""

from collections.abc import Mapping

from fleetqueue.scheduler import flavor_binding
from fleetqueue.scheduler.framework import first_refusal, implementing
from fleetqueue.scheduler.registry import PLUGINS
from fleetqueue.scheduler.requests import Constraints
from fleetqueue.scheduler.status import Status
from fleetqueue.scheduler.summary import constraints_of
from fleetqueue.scheduler.workers import WorkerStatus
from fleetqueue.workload.binding import Binding
from fleetqueue.workload.model import Workload

_FILTERS = implementing(PLUGINS, "filter")


def refusal(job: Constraints, worker: WorkerStatus) -> Status | None:
    return first_refusal(_FILTERS, job, worker)


def refusals(
    workload: Workload, workers: Mapping[str, WorkerStatus], binding: Binding = ()
) -> dict[str, Status]:
    job = constraints_of(workload)
    found = {
        name: refusal(job, status) or flavor_binding.refusal(binding, status)
        for name, status in workers.items()
    }
    return {name: status for name, status in found.items() if status}
