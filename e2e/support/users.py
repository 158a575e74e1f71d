"""Users with a built-in role in one namespace, whom the administrator's client impersonates."""

import json

from e2e.support.cluster import Cluster, Refused
from e2e.support.manifests import JOB
from e2e.support.waiting import eventually
from fleetqueue.api.objects import Resource

RBAC = "rbac.authorization.k8s.io"
ROLE_BINDING = Resource(f"{RBAC}/v1", "RoleBinding", "rolebindings")


class Editor(Cluster):
    """The manager, as a new user with the role `edit` in the team's namespace sees it."""

    def __init__(self, team, name):
        super().__init__(team.manager._provider, team.manager.name)
        self.user = f"{name}@{team.name}.example.com"
        binding = ROLE_BINDING.new(
            team.key(name),
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"},
            subjects=[{"apiGroup": RBAC, "kind": "User", "name": self.user}],
        )
        team.make(team.manager, ROLE_BINDING, binding)
        eventually(lambda: self.refusal(JOB.collection(team.name)) is None)

    def refusal(self, path):
        """The status code with which a GET fails, or None."""
        try:
            self.request("GET", path)
        except Refused as error:
            return error.code
        return None

    def _send(self, connection, method, path, body=None, content_type="application/json"):
        headers = {"Content-Type": content_type, "Impersonate-User": self.user}
        if self.endpoint.token:
            headers["Authorization"] = f"Bearer {self.endpoint.token}"
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        return connection.getresponse()
