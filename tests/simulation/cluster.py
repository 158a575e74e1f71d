"""A cluster's stored objects: resource versions, preconditions, finalizers, and a log to watch."""

from fleetqueue.api.actions import Create, Delete, Update, UpdateStatus
from fleetqueue.api.objects import clone, finalizers_of, is_deleting, key_of, with_metadata
from fleetqueue.api.times import format_time
from fleetqueue.integrations.batch import BatchJob

BATCH = BatchJob()
KINDS = ("Workload", "Job")
FOREGROUND = "foregroundDeletion"


class Conflict(Exception):
    """The object exists, is missing, or has changed since it was read."""


class Cluster:
    """Stored objects are never changed in place, so the log can share them."""

    def __init__(self, name, queue_config, clock):
        self.name, self.queue_config, self.clock = name, queue_config, clock
        self.objects = {kind: {} for kind in KINDS}
        self.log = {kind: [] for kind in KINDS}
        self.version = 0
        self.webhook = lambda job: job

    @property
    def jobs(self):
        return self.objects["Job"]

    @property
    def workloads(self):
        return self.objects["Workload"]

    def stored(self, obj):
        return self.objects[obj["kind"]].get(key_of(obj))

    def apply(self, action):
        """Returns the object as it is now stored, or None if it is gone."""
        obj, old = clone(action.obj), self.stored(action.obj)
        if isinstance(action, Create):
            if old:
                raise Conflict
            return self._create(obj)
        if old is None and isinstance(action, Delete):
            return None
        by_uid = isinstance(action, Delete) and not action.unchanged
        guard = "uid" if by_uid else "resourceVersion"
        if old is None or old["metadata"][guard] != obj["metadata"][guard]:
            raise Conflict
        match action:
            case UpdateStatus():
                return self._put(old | {"status": obj["status"]})
            case Update():
                obj["metadata"]["generation"] += obj["spec"] != old["spec"]
                return self._put(obj | {"status": old["status"]})
        return self._delete(old, action.propagation)

    def _create(self, obj):
        obj = self.webhook(obj) if obj["kind"] == "Job" else obj
        uid, now = f"{self.name}-{self.version}", format_time(self.clock.now)
        obj = with_metadata(obj, uid=uid, generation=1, creationTimestamp=now)
        return self._put(obj | {"status": {}})

    def _delete(self, obj, propagation):
        if is_deleting(obj):
            return obj
        finalizers = finalizers_of(obj) + [FOREGROUND] * (propagation == "Foreground")
        now = format_time(self.clock.now)
        return self._put(with_metadata(obj, deletionTimestamp=now, finalizers=finalizers))

    def _put(self, obj):
        self.version += 1
        obj = with_metadata(obj, resourceVersion=str(self.version))
        kind, key = obj["kind"], key_of(obj)
        if is_deleting(obj) and not finalizers_of(obj):
            del self.objects[kind][key]
            self.log[kind].append(("DELETED", obj))
            return None
        self.objects[kind][key] = obj
        self.log[kind].append(("MODIFIED", obj))
        return obj
