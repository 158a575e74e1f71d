"""The objects of one job, as an API server would hold them."""

from fleetqueue.api.actions import Create, Delete, Update, Write
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.times import format_time
from fleetqueue.integrations import templates
from fleetqueue.integrations.interface import PodGroups
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import submission
from tests.builders import NOW, a_queue_config, a_workload
from tests.integrations.samples import SAMPLES


class Stored:
    def __init__(self, kind, objects=(), for_fleet=False, cluster="local"):
        self.kind, self.for_fleet, self.cluster = kind, for_fleet, cluster
        self.objects = {}
        self._created = 0
        self._is_pods = isinstance(kind, PodGroups)
        for obj in objects:
            self.submit(obj)

    @classmethod
    def of(cls, name, **options):
        return cls(SAMPLES[name].kind, SAMPLES[name].objects, **options)

    def submit(self, obj):
        """Through what the webhook does."""
        self._created += 1
        obj = clone(obj)
        obj["metadata"] = {"name": "train", **obj["metadata"], "namespace": "ml"}
        job = Job.of(self.kind, obj)
        assert submission.job_fault(job) is None
        wanted = submission.defaulted(job, self.for_fleet, None, a_queue_config())
        stored = submission.stored_object(obj, wanted)
        stored["metadata"] |= {
            "uid": f"{self.cluster}-{self._created}",
            "resourceVersion": "1",
            "creationTimestamp": format_time(NOW - 3600 + self._created),
        }
        self.objects[key_of(stored)] = stored

    def __getitem__(self, name):
        return self.objects[f"ml/{name}"]

    def job(self, workload=None):
        found = self._all()
        if self._is_pods:
            found = self.kind.assemble(found, workload, self.for_fleet)
        return Job(self.kind, found[0]) if found else None

    def as_remote(self):
        found = self.kind.assemble_remote(self._all()) if self._is_pods else self._all()
        return Job(self.kind, found[0])

    def admitted(self):
        return a_workload(self.job()).admitted().build()

    def start(self, workload):
        self.apply(
            Update(templates.started(self.job(workload), workload, a_queue_config().flavors).obj)
        )

    def show(self, status):
        for obj in self.objects.values():
            obj["status"] = clone(status)
        return self

    def upkeep(self, workload, now=NOW):
        job = self.job(workload)
        return list(self.kind.upkeep(self._all(), job and job.obj, workload, now))

    def apply(self, *actions):
        for action in (each for each in actions if isinstance(each, Write)):
            for write in self.kind.writes(action) if self._is_pods else [action]:
                if isinstance(write, Create):
                    self.submit(write.obj)
                elif isinstance(write, Delete):
                    self.objects[key_of(write.obj)]["metadata"]["deletionTimestamp"] = "now"
                else:
                    self.objects[key_of(write.obj)] = clone(write.obj)

    def _all(self):
        return [clone(obj) for obj in self.objects.values()]
