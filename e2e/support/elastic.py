"""An elastic Job, and ways to resize it and to see that it was never stopped."""

from e2e.support.manifests import GPU, job_spec
from e2e.support.waiting import eventually
from fleetqueue.api import conditions, names
from fleetqueue.api.objects import is_deleting
from fleetqueue.api.resources import WORKLOAD

ELASTIC = {names.ELASTIC_ANNOTATION: "true"}


class ElasticJob:
    """It is submitted to `on`, or the manager, and runs on `worker` with one GPU for each pod."""

    def __init__(self, team, worker, pods, name="elastic", on=None, queue="q"):
        self._team, self._worker, self._queue = team, worker, queue
        spec = job_spec(pods=pods, completions=100)
        self.job = team.submit(name, on=on, queue=queue, spec=spec, annotations=ELASTIC)
        self._uid = eventually(lambda: self.job.uid(worker))
        eventually(lambda: len(self.pods()), pods)

    def pods(self):
        running = self.job.running_pods(self._worker)
        return {pod["metadata"]["name"] for pod in running if not is_deleting(pod)}

    def slices(self, on=None):
        """The pod counts of its unfinished Workloads, and whether each is admitted."""
        prefix = f"job-{self.job.created['metadata']['name']}-"
        return sorted(
            (each["spec"]["podSets"][0]["count"], conditions.is_true(each, "Admitted"))
            for each in (on or self.job.submitted_to).list(WORKLOAD, self._team.name)
            if each["metadata"]["name"].startswith(prefix)
            and not conditions.is_true(each, "Finished")
        )

    def ask_for(self, pods):
        self.job.submitted_to.patch(self.job.kind, self.job.key, {"spec": {"parallelism": pods}})

    def resize(self, pods):
        """Waits until it has that many pods and that much quota, and has kept the others."""
        before = self.pods()
        self.ask_for(pods)
        self.settles_at(pods)
        assert len(before & self.pods()) == min(len(before), pods)

    def settles_at(self, pods):
        eventually(lambda: len(self.pods()), pods)
        for cluster in (self.job.submitted_to, self._worker):
            eventually(lambda: self.slices(cluster), [(pods, True)])  # noqa: B023
        eventually(lambda: self.job.status("ready"), pods)
        assert self.job.uid(self._worker) == self._uid

    def reserved(self, on=None):
        return self._team.reserved(on, self._queue).get(GPU)
