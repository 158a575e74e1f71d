"""A worker whose nodes come through ProvisioningRequests. The test speaks for the autoscaler."""

from fleetqueue.api import conditions, names
from fleetqueue.api.objects import clone
from fleetqueue.api.resources import (
    ADMISSION_CHECK,
    CLUSTER_QUEUE,
    PROVISIONING_REQUEST,
    PROVISIONING_REQUEST_CONFIG,
)
from tests.apiserver.kinds import Kind
from tests.scenarios.lab import merge

CHECK, CLASS = "nodes", "queued.example.com"


class Autoscaler:
    def __init__(self, lab, worker, *, on_flavors=None, installed=True, **config):
        self._lab, self.cluster = lab, lab[worker]
        if installed:
            self.install()
        parameters = {
            "apiGroup": names.KUEUE_GROUP,
            "kind": PROVISIONING_REQUEST_CONFIG.kind,
            "name": CHECK,
        }
        spec = {"controllerName": names.PROVISIONING_CONTROLLER, "parameters": parameters}
        self.cluster.create(
            PROVISIONING_REQUEST_CONFIG.new(CHECK, spec={"provisioningClassName": CLASS, **config}),
            ADMISSION_CHECK.new(CHECK, spec=spec),
        )
        rule = {"name": CHECK, "onFlavors": on_flavors}
        strategy = {"admissionChecks": [rule]}
        merge(self.cluster, CLUSTER_QUEUE, "gpus", admissionChecksStrategy=strategy)

    def install(self):
        kind = Kind(PROVISIONING_REQUEST, has_status=True, has_generation=True, is_custom=True)
        self.cluster.server.kinds[PROVISIONING_REQUEST] = kind

    @property
    def requests(self):
        return self.cluster.list(PROVISIONING_REQUEST)

    @property
    def request(self):
        """Of an elastic job's requests, the one that is not answered yet."""
        open_ones = [each for each in self.requests if not conditions.is_true(each, "Provisioned")]
        [only] = open_ones or self.requests
        return only

    @property
    def created(self):
        """The name of each request that there has been."""
        changes = self.cluster.server.storage.history[PROVISIONING_REQUEST]
        return [change.new["metadata"]["name"] for change in changes if change.old is None]

    def say(self, kind, message="", *, holds=True, details=None):
        request = clone(self.request)
        state = conditions.State(holds, kind, message)
        conditions.set_state(request, kind, state, self.cluster.clock.now())
        if details:
            request["status"]["provisioningClassDetails"] = details
        self.cluster.server.update(PROVISIONING_REQUEST, request, "/status")
        self._lab.settle()

    def provide(self, *nodes, labels=None, details=None):
        self.cluster.add_nodes(*nodes, labels=labels or {"gpu": "a100"})
        self.say("Provisioned", "The nodes are there", details=details)
