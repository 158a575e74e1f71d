"""The objects of one job, as an API server would hold them."""

from fleetqueue.api.actions import Create, Delete, Update, Write
from fleetqueue.api.objects import clone, key_of
from fleetqueue.api.times import format_time
from fleetqueue.integrations import templates
from fleetqueue.integrations.job import Job
from fleetqueue.webhooks import submission
from tests.builders import NOW, a_queue_config, a_workload
from tests.integrations.samples import SAMPLES


class Stored:
    def __init__(self, kind, objects=(), for_fleet=False, cluster="home"):
        self.kind, self.for_fleet, self.cluster = kind, for_fleet, cluster
        self.objects = {}
        self._created = 0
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
        job = Job(self.kind, self.kind.alone(obj))
        assert submission.job_fault(job) is None
        wanted = submission.defaulted(job, self.for_fleet, None, a_queue_config())
        stored = self.kind.held(obj) or wanted.obj
        stored["metadata"] |= {
            "uid": f"{self.cluster}-{self._created}",
            "resourceVersion": "1",
            "creationTimestamp": format_time(NOW - 3600 + self._created),
        }
        self.objects[key_of(stored)] = stored

    def __getitem__(self, name):
        return self.objects[f"ml/{name}"]

    def job(self, workload=None):
        found = self.kind.assemble(self._all(), workload, self.for_fleet)
        return Job(self.kind, found[0]) if found else None

    def as_remote(self):
        return Job(self.kind, self.kind.assemble_remote(self._all())[0])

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
            for write in self.kind.writes(action):
                if isinstance(write, Create):
                    self.submit(write.obj)
                elif isinstance(write, Delete):
                    self.objects[key_of(write.obj)]["metadata"]["deletionTimestamp"] = "now"
                else:
                    self.objects[key_of(write.obj)] = clone(write.obj)

    def _all(self):
        return [clone(obj) for obj in self.objects.values()]
